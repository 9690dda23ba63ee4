"""COCO, CVAT, LabelMe, Label Studio, and YOLO without a list of names in data.yaml."""

import json
import math
from functools import partial

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.dataset import LabelOptions, open_dataset, survey_dataset
from data_pipeline.errors import InputError
from tests.data_pipeline import tool_writers as t
from tests.data_pipeline import writers as w

FORMATS = {
    **{f"coco {name}": ("all.json", partial(t.coco, shape=shape)) for name, shape in t.COCO_SHAPES.items()},
    "hit-uav": ("all.json", partial(t.coco, shape=lambda box: {"bbox": box}, key="filename")),
    "cvat": ("annotations.xml", t.cvat),
    "label studio": ("project.json", t.label_studio),
    "label studio min": ("project.json", t.label_studio_min),
    "x-anylabeling": ("a.json", lambda images: t.labelme(images["a.png"])),
    "labelme": ("a.json", lambda images: t.labelme(images["a.png"], "oriented_rectangle")),
}
BOX = w.BOXES[0][1]
QUAD = w.corners(BOX)


def read(root, name, text, **options):
    if not (root / "a.png").exists():
        w.picture(root / "a.png")
    w.put(root / name, text)
    (scene,) = open_dataset(root, ["all"], options=LabelOptions(("all",), **options)).splits["all"]
    return scene


def one_annotation(**fields):
    return t.coco({"a.png": w.BOXES[:1]}, lambda box: fields)


@pytest.mark.parametrize("form", FORMATS)
def test_every_tool_gives_the_corners_in_their_order_however_the_file_is_saved(tmp_path, form):
    name, write = FORMATS[form]
    text = write({"a.png": w.BOXES})
    for saved in (text, "\ufeff\n" + text.replace("\n", " \r\n\r\n"), text.replace("\n ", "\n\t")):
        objects = read(tmp_path, name, saved).objects
        np.testing.assert_allclose(objects.quads, [w.corners(box) for _, box in w.BOXES], atol=1e-6)
        assert objects.names == ("car", "storage tank", "car")


@pytest.mark.parametrize("form", ["coco cvat", "cvat", "label studio", "labelme"])
@given(start=st.floats(0, 1), length=st.integers(0, 30), insert=st.text('0e-.,"<>[]{}\n ', max_size=3))
def test_damage_anywhere_is_reported_and_never_crashes(tmp_path, form, start, length, insert):
    name, write = FORMATS[form]
    text = write({"a.png": w.BOXES})
    at = int(start * len(text))
    try:
        assert len(read(tmp_path, name, text[:at] + insert + text[at + length :]).objects) >= 2
    except InputError as error:
        assert str(tmp_path) in str(error)


@pytest.mark.parametrize("form", ["coco polygon", "cvat", "label studio", "labelme"])
def test_labels_for_another_size_are_refused(tmp_path, form):
    w.picture(tmp_path / "a.png", 60, 45)
    with pytest.raises(InputError, match=r"for 120 × 90 pixels, but .* has 60 × 45"):
        read(tmp_path, FORMATS[form][0], FORMATS[form][1]({"a.png": w.BOXES}))


@pytest.mark.parametrize(
    ("fields", "meaning"),
    [
        ({"bbox": BOX}, "centre-radians-clockwise"),
        ({"bbox": [*t.unturned(BOX)[:4], -BOX[4]]}, "corner-radians-anticlockwise"),
        ({"bbox": t.unturned(BOX)[:4], "angle": str(math.degrees(BOX[4]))}, "corner-degrees-clockwise"),
        ({"bbox": t.hull(BOX), "rbbox": BOX}, "centre-radians-clockwise"),
        ({"bbox": BOX, "segmentation": [[0, 0, 9, 0, 9, 9, 0, 9]]}, "centre-radians-clockwise"),
    ],
)
def test_an_angle_that_could_mean_several_things_must_be_explained(tmp_path, fields, meaning):
    with pytest.raises(InputError, match=r"all\.json:\d+: annotation 0: .*data\.coco_boxes"):
        read(tmp_path, "all.json", one_annotation(**fields))
    scene = read(tmp_path, "all.json", one_annotation(**fields), coco_boxes=meaning)
    np.testing.assert_allclose(scene.objects.quads, [QUAD], atol=1e-6)


def test_a_coco_object_in_pieces_is_one_and_a_crowd_is_a_region(tmp_path):
    pieces = [[*QUAD[0], *QUAD[1], *QUAD.mean(0)], [*QUAD[2], *QUAD[3], *QUAD.mean(0)]]
    (quad,) = read(tmp_path, "all.json", one_annotation(segmentation=pieces)).objects.quads
    assert shapely.hausdorff_distance(shapely.Polygon(quad), shapely.Polygon(QUAD)) < 1e-6
    mask = {"bbox": [1, 2, 30, 40], "segmentation": {"counts": [4, 5], "size": [90, 120]}}
    scene = read(tmp_path, "all.json", one_annotation(iscrowd=1, **mask))
    assert not scene.objects and scene.ignored[0].equals(shapely.box(1, 2, 31, 42))
    with pytest.raises(InputError, match="mask gives no box"):
        read(tmp_path, "all.json", one_annotation(**mask))
    with pytest.raises(InputError, match="have scores"):
        read(tmp_path, "all.json", one_annotation(bbox=[1, 2, 30, 40], score=0.3))


def test_a_null_is_no_class_name(tmp_path):
    for form in ("coco polygon", "label studio", "labelme"):
        with pytest.raises(InputError, match="has no class name"):
            read(tmp_path / form, FORMATS[form][0], FORMATS[form][1]({"a.png": w.BOXES}).replace('"car"', "null"))


def test_cvats_other_shapes(tmp_path):
    points = ";".join(f"{x},{y}" for x, y in QUAD)
    shapes = f"""<tag label="sunny"/><points label="mast" points="1,2"/>
        <polygon label="car" points="{points}"><attribute name="difficult">true</attribute></polygon>
        <ellipse label="car" cx="30" cy="25" rx="12" ry="5" rotation="{math.degrees(0.4)}"/>"""
    text = t.cvat({"a.png": []}).replace("</image>", f"{shapes}</image>")
    with pytest.raises(InputError, match=r"annotations\.xml:4: a <points> gives no box.*drop_classes='mast'"):
        read(tmp_path, "annotations.xml", text)
    objects = read(tmp_path, "annotations.xml", text, drop_classes=("mast",)).objects
    np.testing.assert_allclose(objects.quads, [QUAD, QUAD], atol=1e-6)
    assert objects.difficult.tolist() == [True, False]


def test_a_cvat_track_labels_the_frames_that_it_is_in(tmp_path):
    for frame in range(3):
        w.picture(tmp_path / f"images/frame_00000{frame}.PNG")
    boxes = "".join(t.cvat_box("", BOX, f'frame="{frame}" outside="{int(frame == 2)}"') for frame in range(3))
    w.put(tmp_path / "annotations.xml", f'<annotations><track id="0" label="car">{boxes}</track></annotations>')
    scenes = open_dataset(tmp_path, ["all"]).splits["all"]
    assert [(scene.name[-1], scene.objects.names) for scene in scenes] == [("0", ("car",)), ("1", ("car",))]


def test_labelmes_other_shapes(tmp_path):
    shapes = [
        {"label": "car", "shape_type": "rectangle", "points": [[40, 20], [10, 10]], "difficult": True},
        {"label": "car", "shape_type": "circle", "points": [[50, 50], [53, 54]]},
    ]
    objects = read(tmp_path, "a.json", t.labelme([], shapes=shapes)).objects
    assert objects.quads.reshape(2, 8).tolist() == [[10, 10, 40, 10, 40, 20, 10, 20], [45, 45, 55, 45, 55, 55, 45, 55]]
    assert objects.difficult.tolist() == [True, False]
    with pytest.raises(InputError, match="shape 1: a line gives no box"):
        read(tmp_path, "a.json", t.labelme(w.BOXES, "line"))


def test_label_studios_other_regions_and_its_unfinished_tasks(tmp_path):
    bare = {key: value for key, value in t.studio_value("", BOX).items() if key != "rectanglelabels"}
    ellipse = {"x": 25, "y": 2500 / 90, "radiusX": 10, "radiusY": 500 / 90, "rotation": math.degrees(0.4)}
    results = [
        t.studio_result(bare, "rectangle", id="r"),
        t.studio_result(bare | {"labels": ["a"]}, "labels", id="r"),
        t.studio_result({"points": (QUAD * 100 / (120, 90)).tolist(), "polygonlabels": ["b"]}, "polygonlabels"),
        t.studio_result(ellipse | {"ellipselabels": ["c"]}, "ellipselabels"),
        {"type": "choices", "value": {"choices": ["sunny"]}},
    ]
    tasks = [t.studio_task(name, w.BOXES) for name in ("a.png", "skipped.png", "predicted.png")]
    tasks[0]["annotations"].insert(0, {"result": results, "ground_truth": True})
    tasks[1]["annotations"][0]["was_cancelled"] = True
    tasks[2]["predictions"] = tasks[2].pop("annotations")
    w.picture(tmp_path / "skipped.png")
    objects = read(tmp_path, "project.json", json.dumps(tasks)).objects
    np.testing.assert_allclose(objects.quads, [QUAD] * 3, atol=1e-6)
    assert objects.names == ("a", "b", "c")


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"classes.txt": "\ufeffcar\r\n\r\nstorage tank\r\n"}, ("car", "storage tank")),
        ({"labels/classes.txt": "0: car\n1: storage tank"}, ("car", "storage tank")),
        ({"data.yaml": "nc: 2"}, ("0", "1")),
        ({"data.yaml": "nc: 2\ntrain: images", "classes.txt": "car\ntank"}, ("car", "tank")),
        ({"data.yaml": "names: [x, y]", "labels/classes.txt": "y\nx"}, ("x", "y")),
    ],
)
def test_yolos_class_lists(tmp_path, files, names):
    w.picture(tmp_path / "images/a.png")
    for name, text in {"labels/a.txt": w.yolo(w.BOXES[:2]), **files}.items():
        w.put(tmp_path / name, text)
    dataset = open_dataset(tmp_path, ["all"])
    assert dataset.classes == dataset.splits["all"][0].objects.names == names
    np.testing.assert_allclose(dataset.splits["all"][0].objects.quads[0], QUAD, atol=1e-6)


def test_each_folder_goes_by_its_nearest_class_list_and_dota_text_by_none(tmp_path):
    gapped = json.dumps({"categories": [{"id": 1, "name": "storage tank"}, {"id": 4, "name": "car"}]})
    files = {
        "one/labels/a.txt": w.yolo(w.BOXES),
        "one/classes.txt": "car\nstorage tank",
        "two/labels/b.txt": w.yolo(w.BOXES, [0, "storage tank", 2, 3, "car"]),
        "two/classes.txt": "storage tank\ncar",
        "two/notes.json": gapped,
        "three/labels/c.txt": w.dota(w.BOXES),
        "three/classes.txt": "car",
    }
    for path, text in files.items():
        w.put(tmp_path / path, text)
    for path in ("one/images/a.png", "two/images/b.png", "three/images/c.png"):
        w.picture(tmp_path / path)
    dataset, problems = survey_dataset(tmp_path, expected=["all"], others=False)
    assert [scene.objects.names for scene in dataset.splits["all"]] == [("car", "storage tank", "car")] * 3
    assert not problems.found


def test_rsdd_sar_gives_the_angle_of_its_long_side(tmp_path):
    box = "<robndbox><cx>30</cx><cy>25</cy><h>24</h><w>10</w><angle>0.4</angle></robndbox>"
    scene = read(tmp_path, "a.xml", f"<annotation><object><name>ship</name>{box}</object></annotation>")
    np.testing.assert_allclose(scene.objects.quads, [QUAD], atol=1e-6)
    scene = read(tmp_path, "a.xml", w.rolabelimg([("ship", (30, 25, 10, 24, 0.4))]))
    np.testing.assert_allclose(scene.objects.quads, [w.corners((30, 25, 10, 24, 0.4))], atol=1e-6)
