"""Datasets as they are published: few splits, spare folders, and files that label many images."""

import numpy as np
import pytest

from data_pipeline.dataset import open_dataset, survey_dataset
from data_pipeline.errors import InputError
from tests.data_pipeline import tool_writers as t
from tests.data_pipeline import writers as w
from tests.data_pipeline.test_dataset import ONE, build, names

A, B = ({name: ONE} for name in ("a.png", "b.png"))
LISTS = {"ImageSets/Main/train.txt": "a", "ImageSets/Main/val.txt": "b"}
LAYOUTS = {
    "roboflow": (["train/a.png", "valid/b.png"], {"train/_.coco.json": t.coco(A), "valid/_.coco.json": t.coco(B)}),
    "coco": (
        ["train2017/a.png", "val2017/b.png", "val2017/painted/b.png"],
        {"annotations/instances_train2017.json": t.coco(A), "annotations/instances_val2017.json": t.coco(B)},
    ),
    "one folder": (["images/a.png", "images/b.png"], {"train.json": t.coco(A), "val.json": t.coco({"C:\\B.jpg": ONE})}),
    "one file": (["train/a.png", "val/b.png"], {"export.json": t.label_studio(A | B)}),
    "cvat project": (
        ["images/x/a.png", "images/y/b.png"],
        {"annotations.xml": t.cvat(A | B, {"a.png": "Train", "b.png": "Validation"})},
    ),
    "lists": (["JPEGImages/a.png", "JPEGImages/b.png"], LISTS | {"all.json": t.coco(A | B)}),
    "two tools": (["train/a.png", "val/b.png"], {"train/a.txt": w.dota(ONE), "val/annotations.xml": t.cvat(B)}),
}


def voc(folder, images="JPEGImages", labels="Annotations", boxes=ONE):
    files = {f"{folder}{labels}/{name}.xml": w.rolabelimg(boxes) for name in "ab"}
    return [f"{folder}{images}/{name}.png" for name in "ab"], files | {folder + k: v for k, v in LISTS.items()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_that_label_many_images(tmp_path, layout):
    dataset = open_dataset(build(tmp_path, *LAYOUTS[layout]))
    assert names(dataset) == {"train": ["a"], "val": ["b"]}
    for (scene,) in dataset.splits.values():
        np.testing.assert_allclose(scene.objects.quads, [w.corners(ONE[0][1])], atol=1e-6)
        assert scene.image.parent.name != "painted"


def test_images_of_one_name_are_told_apart_by_their_folders(tmp_path):
    labels = {"north/a.png": w.BOXES[:1], "south/a.png": w.BOXES[:2], "a.png": []}
    build(tmp_path, [f"images/{name}" for name in labels], {"test-project.xml": t.cvat(labels)})
    scenes = open_dataset(tmp_path, ["all"]).splits["all"]
    assert {scene.image.parent.name: len(scene.objects) for scene in scenes} == {"north": 1, "south": 2, "images": 0}


def test_two_exports_of_one_image_must_agree(tmp_path):
    build(tmp_path, ["a.png"], {"first.json": t.coco(A), "second.xml": t.cvat(A)})
    assert len(open_dataset(tmp_path, ["all"]).splits["all"][0].objects) == 1
    w.put(tmp_path / "second.xml", t.cvat({"a.png": w.BOXES[1:]}))
    with pytest.raises(InputError, match="label it, and they differ"):
        open_dataset(tmp_path, ["all"])


def test_a_broken_or_missing_part_stops_only_its_own_split(tmp_path):
    build(tmp_path, *LAYOUTS["one folder"])
    w.put(tmp_path / "test.json", t.coco({"gone.png": ONE}))
    open_dataset(tmp_path, ["train", "val"])
    with pytest.raises(InputError, match=r"test\.json: its image gone\.png is missing"):
        open_dataset(tmp_path)
    w.put(tmp_path / "val.json", t.coco(B)[:-9])
    with pytest.raises(InputError, match=r"val\.json:\d+: this is not valid JSON"):
        open_dataset(tmp_path, ["train", "val"])


@pytest.mark.parametrize(
    "spare",
    [
        ("rotate_xml/", "JPEGImages_with_boxes", "Annotations_backup"),
        ("rotate_xml/", "JPEGImages - Copy", "Annotations (1)"),
        ("rotate_xml/", "JPEGImages/drawn", "Annotations/old"),
        ("rotate_xml/", "images", "ImageSets/Annotations"),
        ("rotate_xml/backup/", "JPEGImages", "Annotations"),
        ("normal_xml/", "JPEGImages", "Annotations"),
    ],
)
def test_spare_copies_lose_to_the_folders_that_image_sets_means(tmp_path, spare):
    build(tmp_path, *voc("rotate_xml/"))
    build(tmp_path, *voc(*spare, boxes=w.BOXES))
    for root in (tmp_path, tmp_path / "rotate_xml"):
        dataset, problems = survey_dataset(root)
        found = [(scene.image.parent, len(scene.objects)) for (scene,) in dataset.splits.values()]
        assert found == [(tmp_path / "rotate_xml/JPEGImages", 1)] * 2 and not problems.found


def test_a_painted_copy_never_stands_in_for_a_missing_image(tmp_path):
    build(tmp_path, [f"JPEGImages{end}/{name}.png" for end in ("", "_drawn") for name in "acd"], voc("")[1])
    w.picture(tmp_path / "JPEGImages_drawn/b.png")
    with pytest.raises(InputError, match="no image is named 'b'"):
        open_dataset(tmp_path)


def test_two_datasets_with_lists_are_not_mixed(tmp_path):
    for folder in ("2007/", "2012/"):
        build(tmp_path, *voc(folder))
    with pytest.raises(InputError, match="Give one as --data"):
        open_dataset(tmp_path)


def test_without_val_a_labelled_test_is_scored_or_else_a_part_of_train(tmp_path):
    for index in range(10):
        w.scene(tmp_path, "train", f"s{index}", width=48, height=24)
    w.picture(tmp_path / "test/images/t.png")
    w.put(tmp_path / "test/image_info.json", t.coco({"t.png": []}))
    train, val = names(open_dataset(tmp_path, ["train", "val"])).values()
    assert (len(train), len(val)) == (8, 2) and names(open_dataset(tmp_path, ["val"])) == {"val": val}
    w.scene(tmp_path, "test", "t")
    splits = names(survey_dataset(tmp_path, expected=["train", "val"])[0])
    assert (len(splits["train"]), splits["val"], len(splits)) == (10, ["t"], 2)
    assert names(open_dataset(tmp_path, ["test"])) == {"test": ["t"]}


def test_thousands_of_like_errors_are_one_message_and_hide_no_other(tmp_path):
    w.scene(tmp_path, "train", "a", f"{w.LINE} van\n" * 2000 + "".join(f"{k} 2 3\n" for k in range(1000)))
    w.scene(tmp_path, "train", "b", f"{w.LINE} bus")
    with pytest.raises(InputError) as error:
        open_dataset(tmp_path, classes=["car"])
    vans, bus, broken, total = str(error.value).splitlines()
    assert "'van'" in vans and "1,999 more" in vans and "'bus'" in bus and "999 more" in broken and "3,001" in total
