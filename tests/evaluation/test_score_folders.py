"""`score` on the folders that `train` reads."""

import json

import pytest

from data_pipeline.dataset import open_dataset
from data_pipeline.errors import InputError
from jaxrot.cli import main
from jaxrot.evaluation.score import score_files
from tests.data_pipeline import tool_writers as t
from tests.data_pipeline import writers as w

FORMATS = {
    "coco": lambda folder, name: w.put(folder / "all.json", t.coco({f"{name}.tif": w.BOXES})),
    "cvat": lambda folder, name: w.put(folder / "annotations.xml", t.cvat({f"{name}.tif": w.BOXES})),
    "label studio": lambda folder, name: w.put(folder / "all.json", t.label_studio({f"{name}.tif": w.BOXES})),
    "labelme": lambda folder, name: w.put(folder / f"{name}.json", t.labelme(w.BOXES)),
    "yolo": lambda folder, name: [
        w.put(folder / "classes.txt", "car\nstorage tank"),
        w.put(folder / f"{name}.txt", w.yolo(w.BOXES)),
    ],
    "geopackage": lambda folder, name: t.box_layer(folder / "labels.gpkg", w.BOXES),
}


def detections(folder, images, boxes=w.BOXES):
    for name in {name for name, _ in boxes}:
        rows = (" ".join(map(str, w.corners(box).ravel())) for own, box in boxes if own == name)
        w.put(folder / f"Task1_{name}.txt", "".join(f"{image} 0.9 {row}\n" for row in rows for image in images))
    return folder


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_and_any_split(tmp_path, form):
    root, found = tmp_path / "data", detections(tmp_path / "found", "ab")
    for seed, (split, name) in enumerate({"train": "a", "val": "b"}.items()):
        t.geotiff(root / split / f"{name}.tif", seed)
        FORMATS[form](root / split, name)
    whole, val = score_files(root, found), score_files(root, found, split="val")
    assert (whole["map"], whole["objects"], whole["warnings"]) == (1, 6, [])
    assert (val["map"], val["objects"], val["detections"]) == (1, 3, 3) and val["warnings"][0].endswith("(1): 'a'.")

    for image in root.rglob("*.tif"):
        image.unlink()
    if form in ("yolo", "geopackage"):
        with pytest.raises(InputError, match="images"):
            score_files(root, found)
    else:
        assert (score_files(root, found)["map"], score_files(root, found, split="val")["objects"]) == (1, 3)


def test_a_folder_without_splits_is_scored_whole_or_as_training_divides_it(tmp_path):
    for index in range(5):
        w.scene(tmp_path, "data", f"s{index}", w.dota(w.BOXES))
    (held_out,) = open_dataset(tmp_path / "data").splits["val"]
    found = detections(tmp_path / "found", [held_out.name])
    assert score_files(tmp_path / "data", found)["scenes"] == 5
    assert score_files(tmp_path / "data", found, split="val")["map"] == 1


def test_one_name_in_two_splits_needs_a_split(tmp_path):
    for split in ("train", "val"):
        w.scene(tmp_path / "data", split, "a", w.dota(w.BOXES))
    found = detections(tmp_path / "found", "a")
    with pytest.raises(InputError, match="Choose a --split"):
        score_files(tmp_path / "data", found)
    assert score_files(tmp_path / "data", found, split="val")["map"] == 1


def test_classes_are_mapped_and_dont_care_is_a_class_only_if_it_is_detected(tmp_path):
    region = [("DontCare", (100, 15, 20, 20, 0))]
    w.scene(tmp_path, "data", "a", w.dota([("van", w.BOXES[0][1]), *w.BOXES[1:], *region]))
    flags = [f"--labels={tmp_path / 'data'}", f"--detections={detections(tmp_path / 'found', 'a')}"]
    assert main(["score", *flags, f"--out={tmp_path / 'out'}", "--config.data.rename_classes=van=car"]) == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (list(metrics["per_class"]), metrics["map"]) == (["car", "storage tank"], 1)
    metrics = score_files(tmp_path / "data", detections(tmp_path / "found", "a", region))
    assert metrics["per_class"]["DontCare"]["map"] == 1
