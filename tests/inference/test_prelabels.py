"""Detections as label files: they train as they are, and are in the form that each labelling program imports."""

import json
import math
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely

from data_pipeline.boxes import box_corners
from data_pipeline.dataset import open_dataset
from data_pipeline.errors import InputError
from jaxrot.inference.files import predict_files
from jaxrot.inference.formats.contents import Request
from jaxrot.inference.image_predictions import ImagePredictions
from jaxrot.outputs import Origin, Outputs
from tests.inference.predicting import SCENE, predict, save, visible

LABEL_FORMATS = ("dota-labels", "yolo", "cvat", "labelme")
CLASSES = ("storage tank", '<b>é & "家"', "737", "no")
SIZE = (290, 200)


class Oracle:
    """A detector that finds what it is told to."""

    classes, horizontal, min_scores = CLASSES, False, dict.fromkeys(CLASSES, 0.5)

    def __init__(self, quads):
        self.quads = quads  # by image

    def predict_each(self, paths, **_):
        for quads in map(self.quads.get, paths):
            scores, labels = np.ones(len(quads)), np.arange(len(quads)) % len(CLASSES)
            yield ImagePredictions(quads, scores, labels, directed=True, classes=CLASSES, size=SIZE)

    def write(self, out, *images):
        outputs = Outputs(out, Origin("predict", out, ("weights",)))
        predict_files(self, images or list(self.quads), outputs, Request(LABEL_FORMATS))


@pytest.mark.parametrize(("squash", "at_once"), [(1, True), (0.7, False)])
def test_each_format_trains_unchanged_with_its_first_edge(tmp_path, squash, at_once):
    root, boxes = tmp_path, np.random.default_rng(0).uniform((0, 0, 4, 4, -math.pi), (*SIZE, 90, 90, math.pi), (40, 5))
    boxes[:4, 4] = np.arange(4) * math.pi / 2
    quads = box_corners(boxes) * (1, squash)  # Pixels that are not square leave no right angle.
    found = {"day 1/DJI.1.png": quads, "day 2/DJI.1.png": quads[:0:-1], "day 2/100% é.png": quads[:0]}
    oracle = Oracle({save(root / "in" / name, SCENE + k): own for k, (name, own) in enumerate(found.items())})
    for run in [[]] if at_once else [[image] for image in oracle.quads]:
        oracle.write(root / "out", *run)

    for kind in LABEL_FORMATS:
        shutil.copytree(root / "in", root / "out" / kind / "images")
        scenes = open_dataset(root / "out" / kind, ["all"]).splits["all"]
        objects = {
            scene.image.relative_to(root / "out" / kind / "images").as_posix(): scene.objects for scene in scenes
        }
        assert objects.keys() == found.keys(), kind
        for name, expected in found.items():
            np.testing.assert_allclose(objects[name].quads, expected, rtol=0, atol=0.02, err_msg=kind)
            assert objects[name].names == (CLASSES * 10)[: len(expected)] and not objects[name].difficult.any()


def test_the_files_are_as_the_labelling_programs_take_them(tmp_path):
    quads = box_corners(np.array([(100, 80, 60, 20, 2.5), (3, 100, 30, 10, 0.3), (150, 100, 400, 20, 0.1)]))
    image, out = save(tmp_path / "in/a.png"), tmp_path / "out"
    Oracle({image: quads, save(tmp_path / "in/sea/b.png"): quads[:0]}).write(out)

    root = ElementTree.parse(out / "cvat/annotations.xml").getroot()
    assert (
        root.findtext("version") == "1.1" and tuple(e.text for e in root.iterfind("meta/task/labels/*/name")) == CLASSES
    )
    assert [(*element.attrib.values(), len(element)) for element in root.iter("image")] == [
        ("0", "a.png", "290", "200", 3),
        ("1", "sea/b.png", "290", "200", 0),
    ]
    for box, quad in zip(root.iter("box"), quads, strict=True):  # CVAT turns it clockwise on screen, about its centre.
        upright = shapely.box(*(float(box.get(key)) for key in ("xtl", "ytl", "xbr", "ybr")))
        turned = shapely.affinity.rotate(upright, float(box.get("rotation")))
        assert 0 <= float(box.get("rotation")) < 360 and turned.hausdorff_distance(shapely.Polygon(quad)) < 0.02

    for name, count in (("a", 3), ("sea/b", 0)):
        file = out / f"labelme/{name}.json"
        content = json.loads(file.read_bytes())
        assert (file.parent / content["imagePath"]).samefile(tmp_path / f"in/{name}.png")
        assert (content["imageData"], content["imageWidth"], content["imageHeight"]) == (None, *SIZE)
        assert [shape["shape_type"] for shape in content["shapes"]] == ["polygon"] * count

    shares = np.loadtxt(out / "yolo/labels/a.txt")[:, 1:].reshape(-1, 4, 2)
    checked = np.r_[(shares.min(1) + shares.max(1)) / 2, np.ptp(shares, axis=1)]  # what Ultralytics wants within 0 to 1
    assert ((checked >= 0) & (checked <= 1)).all()
    np.testing.assert_allclose(shares[:2] * SIZE, quads[:2], atol=0.01)
    assert (out / "yolo/classes.txt").read_text("utf-8").splitlines() == list(CLASSES)


def test_corrected_labels_stay_while_other_images_are_added(tmp_path):
    out, first = tmp_path / "out", save(tmp_path / "in/a.png")
    predict(out, first, formats=[*LABEL_FORMATS, "dota"])
    (out / "dota-labels/labelTxt/a.txt").write_text("corrected")
    before = visible(out)
    with pytest.raises(InputError, match=r"a\.txt: it has been changed"):
        predict(out, first, formats=LABEL_FORMATS)
    predict(out, save(tmp_path / "in/b.png"), save(tmp_path / "in/b.bmp"), formats=[*LABEL_FORMATS, "dota"])
    assert all(visible(out)[name] == content for name, content in before.items() if "/a." in name)
    assert sorted(path.stem for path in out.glob("yolo/labels/*")) == ["a", "b_bmp", "b_png"]
    images = ElementTree.parse(out / "cvat/annotations.xml").iter("image")
    assert [(image.get("name"), len(image)) for image in images] == [("a.png", 3), ("b.bmp", 3), ("b.png", 3)]
