import shutil

import numpy as np
import pytest
import rasterio.shutil
import shapely

from data_pipeline.dataset import fingerprint, open_dataset, survey_dataset
from data_pipeline.errors import InputError
from data_pipeline.labels.dota import DOTA_CLASSES
from tests.data_pipeline import writers as w

ONE = w.BOXES[:1]


def names(dataset):
    return {split: [scene.name for scene in scenes] for split, scenes in dataset.splits.items()}


def build(root, images, files):
    for image in images:
        w.picture(root / image)
    for path, text in files.items():
        w.put(root / path, text)
    return root


LAYOUTS = {
    "dota with upright copies": (
        ["train/images/a.png", "val/images/b.PNG", "preview.png"],
        {
            "train/labelTxt-v1.5/DOTA-v1.5_train/a.txt": w.dota(ONE),
            "train/labelTxt-v1.5/DOTA-v1.5_train_hbb/a.txt": w.dota(w.BOXES),
            "val/labelTxt/B.TXT": w.dota(ONE),
            "val/labelTxt/classes.txt": "car\n",
            "val/images/._b.png": "macOS",
            "README.txt": "Notes",
        },
    ),
    "ultralytics": (
        ["images/train/a.jpg", "images/val/b.jpg"],
        {
            "data.yaml": "path: /gone\ntrain: images/train\nval: /gone/too/images/val\ntest:\nnames:\n  0: car\n",
            "labels/train/a.txt": w.yolo(ONE),
            "labels/train_original/a.txt": w.dota(w.BOXES),
            "labels/val/b.txt": w.yolo(ONE),
        },
    ),
    "roboflow": (
        ["train/images/a.jpg", "valid/images/b.jpg"],
        {
            "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: ['car']",
            "train/labels/a.txt": w.yolo(ONE),
            "valid/labelTxt/b.txt": w.dota(ONE),
        },
    ),
    "yolo lists": (
        ["images/a.jpg", "images/b.jpg"],
        {
            "cars.yml": "train: one.txt\nval: [two.txt]\nnames: [car]",
            "one.txt": "./images/a.jpg\r\n",
            "two.txt": "C:\\data\\images\\b.jpg\r\n",
            "labels/a.txt": w.yolo(ONE),
            "labels/b.txt": w.yolo(ONE),
        },
    ),
    "hrsc2016": (
        [f"{folder}.bmp" for folder in ("FullDataSet/AllImages/a", "FullDataSet/AllImages/b", "Train/AllImages/a")]
        + ["FullDataSet/Segmentations/a.png"],
        {
            "FullDataSet/Annotations/a.xml": w.hrsc(ONE),
            "FullDataSet/Annotations/b.xml": w.hrsc(ONE),
            "Train/Annotations/a.xml": w.hrsc(ONE),
            "ImageSets/train.txt": "",
            "ImageSets/val.txt": "a\n",
            "ImageSets/trainval.txt": "a\n",
            "ImageSets/test.txt": "\ufeffb\r\n",
        },
    ),
    "hrsc2016 without lists": (
        ["Train/AllImages/a.bmp", "Test/AllImages/b.bmp", "FullDataSet/AllImages/a.bmp"],
        {"Train/Annotations/a.xml": w.hrsc(ONE), "Test/Annotations/b.xml": w.hrsc(ONE)},
    ),
    "dior-r": (
        ["JPEGImages-trainval/a.jpg", "JPEGImages-trainval/b.jpg"],
        {
            **{f"Annotations/Oriented Bounding Boxes/{name}.xml": w.dior(ONE) for name in "ab"},
            **{f"Annotations/Horizontal Bounding Boxes/{name}.xml": w.dior(w.BOXES) for name in "ab"},
            "ImageSets/Main/train.txt": "a",
            "ImageSets/Main/val.txt": "b.jpg",
        },
    ),
    "fair1m": (
        ["train/part1/images/a.tif", "validation/images/b.tif"],
        {"train/part1/labelXml/a.xml": w.fair1m(ONE), "validation/labelXml/b.xml": w.fair1m(ONE)},
    ),
    "labels apart": (["train/a.jpg", "val/b.jpg"], {f"xml/{name}.xml": w.rolabelimg(ONE) for name in "ab"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_as_they_ship(tmp_path, layout):
    root = build(tmp_path, *LAYOUTS[layout])
    before = sorted(root.rglob("*"))
    dataset, problems = survey_dataset(root)
    assert not problems.found
    assert names(dataset) == {"train": ["a"], "val": ["b"]}
    for (scene,) in dataset.splits.values():
        np.testing.assert_allclose(scene.objects.quads, [w.corners(ONE[0][1])], atol=1e-6)
    assert sorted(root.rglob("*")) == before


def test_hrsc_answers_to_its_own_split_names(tmp_path):
    dataset = open_dataset(build(tmp_path, *LAYOUTS["hrsc2016"]), ["trainval", "test"])
    assert names(dataset) == {"trainval": ["a"], "test": ["b"]}


def test_unusual_split_names_and_a_split_without_labels(tmp_path):
    w.scene(tmp_path, "north", "a")
    w.picture(tmp_path / "south/images/b.png")
    w.put(tmp_path / "south/meta/b.txt", "imagesource:GF\ngsd:0.8\n")
    dataset = open_dataset(tmp_path, ["north", "south"])
    assert len(dataset.splits["north"][0].objects) == 1 and dataset.splits["south"][0].objects is None
    with pytest.raises(InputError, match="no split `val`, only north, south"):
        open_dataset(tmp_path, ["north", "val"])


def test_a_data_yaml_path_that_exists_is_followed(tmp_path):
    own, other = (build(tmp_path / name, *LAYOUTS["ultralytics"]) for name in ("own", "other"))
    w.put(own / "data.yaml", f"train: images/train\nval: {other}/images/val\nnames: [car]")
    assert open_dataset(own).splits["val"][0].label_file == other / "labels/val/b.txt"


def test_one_name_in_two_parts_of_a_split(tmp_path):
    w.scene(tmp_path, "train/part1", "a", w.dota(ONE))
    w.scene(tmp_path, "train/part2", "a", w.dota(w.BOXES))
    first, second = open_dataset(tmp_path).splits["train"]
    assert (len(first.objects), len(second.objects)) == (1, 3) and first.name != second.name


def test_one_geojson_over_several_rasters(tmp_path):
    for index, split in enumerate(("train", "val")):
        grid = w.Affine(*w.GRID[:2], w.GRID.c + 0.4 * 200 * index, *w.GRID[3:5], w.GRID.f + 0.3 * 200 * index)
        w.raster(tmp_path / split / f"{index}.tif", w.noise(90, 120, index).transpose(2, 0, 1), grid)
    others = [("car", (230, 25, 24, 10, 0.4)), ("car", (900, 25, 24, 10, 0.4))]
    w.put(tmp_path / "labels.geojson", w.geojson(w.BOXES + others))
    dataset, problems = survey_dataset(tmp_path)
    assert len(dataset.splits["train"][0].objects) == 3
    np.testing.assert_allclose(dataset.splits["val"][0].objects.quads, [w.corners(ONE[0][1])], atol=1e-4)
    assert [(problem.kind, problem.line) for problem in problems.found] == [("box off every image", 6)]


@pytest.mark.parametrize(("label", "image"), [("a", "a.tif"), ("mosaic", "mosaic.vrt"), ("layer", "a.tif")])
def test_of_a_vrt_and_its_source_the_labelled_one_is_read(tmp_path, label, image):
    source = w.raster(tmp_path / "train/a.tif", w.noise(w.HEIGHT, w.WIDTH).transpose(2, 0, 1))
    rasterio.shutil.copy(source, tmp_path / "train/mosaic.vrt", driver="VRT")
    w.put(tmp_path / f"train/{label}.geojson", w.geojson(w.BOXES))
    dataset, problems = survey_dataset(tmp_path)
    assert [(scene.image.name, len(scene.objects)) for scene in dataset.splits["train"]] == [(image, 3)]
    assert not problems.found


def test_a_folder_without_splits_is_split_by_scene(tmp_path):
    classes = [f"Class {index:03d}" for index in range(133)]
    for index in range(20):
        for x in (0, 824):
            text = "".join(f"{w.LINE} {name} 0\n" for name in classes[index::20])
            w.scene(tmp_path, "first", f"s{index}__1024__{x}___0", text, width=48, height=24)
    dataset = open_dataset(tmp_path / "first")
    train, val = ({name.split("__")[0] for name in split} for split in names(dataset).values())
    assert (len(train), len(val)) == (16, 4) and not train & val
    assert dataset.classes == tuple(classes)
    moved = shutil.copytree(tmp_path / "first", tmp_path / "moved")
    assert names(open_dataset(moved, ["val"]))["val"] == names(dataset)["val"]
    assert len(open_dataset(moved, ["all"]).splits["all"]) == 40


@pytest.mark.parametrize(
    ("scene", "labels", "classes", "protocol"),
    [
        ("P0001", ["ship"], DOTA_CLASSES["dota-v1.0"], "dota-v1.0"),
        ("P0001__1024__0___0", ["Ship", "container-crane"], DOTA_CLASSES["dota-v1.5"], "dota-v1.5"),
        ("P10001", ["helipad"], DOTA_CLASSES["dota-v2.0"], "dota-v2.0"),
        ("renamed", DOTA_CLASSES["dota-v1.5"], DOTA_CLASSES["dota-v1.5"], "dota-v1.5"),
        ("harbour", ["ship"], ("ship",), "dota-v1.0"),
        ("harbour", ["ship", "container-crane"], ("container-crane", "ship"), "dota-v1.0"),
        ("P0001", ["Tree", "tree", "Tree", "plane"], ("plane", "Tree"), "dota-v1.0"),
        ("a", ["caf\u00e9", "cafe\u0301", "caf\u00e9"], ("caf\u00e9",), "dota-v1.0"),
        ("100000001", ["ship"], ("ship",), "hrsc2016"),
    ],
)
def test_classes_and_protocol_follow_the_data(tmp_path, scene, labels, classes, protocol):
    w.scene(tmp_path, "train", scene, "".join(f"{w.LINE} {name} 0\n" for name in labels))
    dataset = open_dataset(tmp_path)
    assert (dataset.classes, dataset.protocol) == (classes, protocol)
    assert set(dataset.splits["train"][0].objects.names) <= set(classes)


def test_an_unknown_class(tmp_path):
    w.scene(tmp_path, "train", "P0001", f"{w.LINE} plane 0\n{w.LINE} ship 0\n{w.LINE} plnae 0\n")
    with pytest.raises(InputError, match=r"P0001\.txt:3: the class 'plnae'.*data\.classes"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, classes=("ship", "plnae", "plane")).classes == ("ship", "plnae", "plane")


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda val: (val / "images/b.png").unlink(), r"b\.txt: its image is missing"),
        (lambda val: (val / "labelTxt/b.txt").unlink(), r"b\.png: it has no label file"),
        (lambda val: w.put(val / "images/b.png", (val / "images/b.png").read_bytes()[:-900]), r"b\.png: cannot read"),
        (lambda val: (val / "images/d.png").symlink_to("gone.png"), r"d\.png: cannot read"),
        (lambda val: w.picture(val / "images/b.jpg"), "cannot label both"),
        (lambda val: w.put(val / "labelTxt/b.xml", w.dior(ONE)), "Move one set of labels"),
        (lambda val: w.put(val / "labelTxt/b.txt", "0.1 0.1 0.4 0.1 0.4 0.2 0.1 0.2 car"), r"b\.txt:1: .*Write pixels"),
    ],
)
def test_damage_after_a_good_run_is_found_in_its_split_only(tmp_path, damage, expected):
    for split, name in (("train", "a"), ("val", "b"), ("val", "c")):
        w.scene(tmp_path, split, name)
    open_dataset(tmp_path)
    damage(tmp_path / "val")
    with pytest.raises(InputError, match=expected):
        open_dataset(tmp_path, ["train", "val"])
    open_dataset(tmp_path, ["train"])


def test_an_image_without_labels_is_background_only_for_yolo(tmp_path, caplog):
    yolo = build(tmp_path / "yolo", ["train/a.png", "train/b.png"], {"train/a.txt": w.yolo(ONE)})
    w.put(yolo / "data.yaml", "names: {0: no}")
    dataset = open_dataset(yolo)
    assert [scene.objects.names for scene in dataset.splits["train"]] == [("no",), ()]
    xml = build(tmp_path / "xml", ["train/a.png", "train/b.png"], {"train/a.xml": w.rolabelimg(ONE)})
    assert names(open_dataset(xml)) == {"train": ["a"]}
    assert "b.png: it has no label file, so it is left out" in caplog.text


def test_a_bow_tie_is_put_in_order_and_winding_changes_nothing(tmp_path):
    w.scene(tmp_path, "train", "a", "10 10 40 20 40 10 10 20 car\n10 20 40 20 40 10 10 10 car\n")
    for quad in open_dataset(tmp_path).splits["train"][0].objects.quads:
        assert shapely.Polygon(quad).equals(shapely.box(10, 10, 40, 20))


def test_a_fingerprint_follows_the_content(tmp_path):
    for split, name in (("train", "a"), ("train", "b"), ("val", "c")):
        w.scene(tmp_path, split, name)
    shutil.copy(tmp_path / "train/images/a.png", tmp_path / "val/images/c.png")
    a, b, c = (fingerprint(scene) for scenes in open_dataset(tmp_path).splits.values() for scene in scenes)
    assert a == c != b


def test_folders_that_are_not_datasets(tmp_path, monkeypatch):
    for root, expected in ((tmp_path / "gone", "no such folder"), (tmp_path, "found no images")):
        with pytest.raises(InputError, match=expected):
            open_dataset(root)
    w.picture(tmp_path / "a.png")
    (tmp_path / "loop").symlink_to(tmp_path)
    with pytest.raises(InputError, match="found no labels"):
        open_dataset(tmp_path)
    monkeypatch.setenv("JAXROT_CACHE", str(tmp_path / "cache"))
    with pytest.raises(InputError, match="JAXROT_CACHE"):
        open_dataset(tmp_path)
    assert not (tmp_path / "cache").exists()
