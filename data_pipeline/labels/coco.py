"""COCO JSON, with the turn of a box in any of the places that tools have found for it."""

import math
from functools import partial
from typing import Any

import numpy as np

from data_pipeline import limits
from data_pipeline.labels.entries import Entry
from data_pipeline.labels.objects import (
    CROWD,
    SCORE_FIELDS,
    BadLabel,
    LabelFile,
    as_name,
    in_form_of,
    is_set,
    lines_of,
    parse_json,
    parse_numbers,
    parse_score,
)
from data_pipeline.labels.options import BOX_FORMS
from data_pipeline.labels.shapes import SHAPE_WORD, TURN_WORD, turned_box, turned_rect

_HIT_UAV, _DETECTRON2 = "centre-radians-clockwise", "centre-degrees-anticlockwise"
_XYWHA_ABS = 4  # Detectron2's `bbox_mode` for turned boxes
_KNOWN = {"id", "image_id", "category_id", "area", "iscrowd", "bbox", "bbox_mode", "segmentation", "keypoints"}


def read_coco(file: LabelFile) -> list[Entry]:
    """Every image that the file lists. One without annotations is empty."""
    text = file.read_text(limits.CATALOGUE_BYTES)
    document = parse_json(text)
    with in_form_of("COCO"):
        annotations = document["annotation" if "annotation" in document else "annotations"]
        classes = {str(each["id"]): as_name(each["name"]) for each in document["categories"]}
        own: dict[str, list[tuple[int, Any]]] = {str(image["id"]): [] for image in document["images"]}
        if len(own) < len(document["images"]):
            raise BadLabel("two images have one id, so their annotations cannot be told apart. Export it again.")
        for line, each in zip(lines_of(r'"image_id"\s*:', text, len(annotations)), annotations, strict=True):
            if (key := str(each["image_id"])) in own:
                own[key].append((line, each))
            else:
                message = f"no image has the id {key[:60]}. List the image, or delete its annotations."
                file.problems.error("broken label", file.path, line, message)
        return [
            Entry(
                file.path,
                (str(image["filename"] if "filename" in image else image["file_name"]),),
                (image.get("width"), image.get("height")),
                partial(_add_objects, own[str(image["id"])], classes, _HIT_UAV if "filename" in image else ""),
            )
            for image in document["images"]
        ]


def _add_objects(annotations: list[tuple[int, Any]], classes: dict[str, str], form: str, file: LabelFile) -> None:
    for line, each in annotations:
        if not file.keeps(parse_score(map(each.get, SCORE_FIELDS))):
            continue
        with file.entry(line, f"annotation {str(each.get('id', ''))[:40]}"), in_form_of("COCO"):
            if (name := classes.get(str(each["category_id"]))) is None:
                raise BadLabel(f"no category has the id {str(each['category_id'])[:40]}. Correct it, or list it.")
            _add_shape(file, each, name, file.options.coco_boxes or form)


def _add_shape(file: LabelFile, each: dict[str, Any], name: str, form: str) -> None:
    """From an outline, or else a turned box, or else the upright one."""
    attributes = each["attributes"] if isinstance(each.get("attributes"), dict) else {}
    others = {key: value for key, value in (each | attributes).items() if key not in _KNOWN}
    difficult = is_set(others.get("difficult")) or is_set(others.get("ignore"))
    name = CROWD if is_set(each.get("iscrowd")) else name
    shapes = [np.ravel(value) for key, value in others.items() if isinstance(value, list) and SHAPE_WORD.search(key)]
    shapes = [shape for shape in shapes if len(shape) > 4]  # such as `rbbox` or `poly`
    box = parse_numbers(shapes[0].tolist() if shapes else each.get("bbox") or ())
    (degrees,) = parse_numbers([attributes.get("rotation") or 0])
    angle = parse_score(value for key, value in others.items() if TURN_WORD.search(key))
    if len(box) == 4 and "rotation" not in attributes and angle is not None and (angle or file.options.coco_boxes):
        box = [*box, angle]
    if shapes or len(box) != len(each.get("bbox") or ()):  # A file's tool shows only what `bbox` itself means.
        form = file.options.coco_boxes

    segmentation = each.get("segmentation")
    if isinstance(segmentation, list) and any(segmentation):
        ring = np.concatenate([np.ravel(part) for part in segmentation]).astype(np.float64).reshape(-1, 2)
        is_turned = degrees or len(box) > 5 or (len(box) == 5 and box[4])
        # Some converters fill it with the upright box, whatever the turn.
        if not (is_turned and len(set(ring[:, 0])) == len(set(ring[:, 1])) == 2):
            return file.add_outline(ring, name, difficult)
    elif segmentation and isinstance(segmentation, dict) and name != CROWD and len(box) <= 4 and not degrees:
        return file.refuse_shape("run-length mask", name)

    if len(box) == 4:
        left, top, width, height = box
        box = turned_rect(left, top, left + width, top + height, degrees)
    elif len(box) == 5:
        box = _five_numbers(box, _DETECTRON2 if each.get("bbox_mode") == _XYWHA_ABS else form)
    elif len(box) != 8:
        raise BadLabel(f"it has no polygon, and its box has {len(box)} numbers. Give it 4, 5 or 8, or delete it.")
    return file.add(box, name, difficult)


def _five_numbers(box: list[float], form: str) -> list[float]:
    if form not in BOX_FORMS:
        raise BadLabel(
            "a box with an angle means different things to different tools. Say what its numbers are, as in "
            f"--config.data.coco_boxes={_DETECTRON2} (Detectron2's): `centre` or `corner`, `radians` or `degrees`, "
            "and `clockwise` or `anticlockwise` on screen. Then check the pictures of `inspect`."
        )
    origin, unit, way = form.split("-")
    x, y, width, height, angle = box
    x, y = (x + width / 2, y + height / 2) if origin == "corner" else (x, y)
    angle = math.radians(angle % 360) if unit == "degrees" else angle
    return turned_box(x, y, width, height, angle if way == "clockwise" else -angle)
