"""Label Studio's JSON and JSON-MIN. Positions are percentages of the image's sides, and turns are made in pixels."""

import math
import re
from collections import defaultdict
from functools import partial
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from data_pipeline import limits
from data_pipeline.images import IMAGE_SUFFIXES
from data_pipeline.labels.entries import Entry
from data_pipeline.labels.objects import BadLabel, LabelFile, as_name, in_form_of, lines_of, parse_json, parse_numbers
from data_pipeline.labels.shapes import turned_box

_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]+$)")
_SIZE = ("original_width", "original_height")
_PLACES = {"x", "points", "rle"}  # A region has one of these; a choice or a note on the whole image has none.


def read_label_studio(file: LabelFile) -> list[Entry]:
    """The tasks that a person has annotated, and not skipped. Predictions are not labels."""
    text = file.read_text(limits.CATALOGUE_BYTES)
    document = parse_json(text)
    tasks = document if isinstance(document, list) else [document]
    entries = []
    with in_form_of("Label Studio"):
        for task, line in zip(tasks, lines_of(r'"data"\s*:', text, len(tasks)), strict=True):
            regions = _regions(task, line, file) if "data" in task else _minimal_regions(task)
            if regions is not None:
                size = tuple(regions[0].get(key) if regions else None for key in _SIZE)
                names = _image_names(task.get("data", task))
                entries.append(Entry(file.path, names, (size[0], size[1]), partial(_add_objects, regions, line, names)))
    return entries


def _regions(task: dict[str, Any], line: int, file: LabelFile) -> list[dict[str, Any]] | None:
    """The fields of each region, gathered from the results that share its id. None if the task is still to be done."""
    done = [each for each in task.get("annotations") or task.get("completions") or () if not each.get("was_cancelled")]
    if not done:
        return None
    chosen = max(reversed(done), key=lambda each: (bool(each.get("ground_truth")), each.get("updated_at") or ""))
    if len(done) > 1 and not chosen.get("ground_truth"):
        message = f"task {task.get('id')} has {len(done)} annotations, and the latest is read. Delete the others."
        file.problems.warning("task annotated twice", file.path, line, message)
    regions: dict[object, dict[str, Any]] = defaultdict(dict)
    for number, result in enumerate(chosen["result"]):
        if _PLACES & result.get("value", {}).keys():
            regions[result.get("id") or number] |= result | result["value"]
    return list(regions.values())


def _minimal_regions(row: dict[str, Any]) -> list[dict[str, Any]] | None:
    listed = [each for value in row.values() if isinstance(value, list) for each in value if isinstance(each, dict)]
    regions = [each for each in listed if _PLACES & each.keys()]
    return regions if regions or row.get("annotation_id") else None


def _image_names(data: dict[str, Any]) -> tuple[str, str]:
    """The path in a task's address, which is never fetched; and that path without what uploading adds to a name."""
    for address in (value for value in (data.get("image"), *data.values()) if isinstance(value, str)):
        parts = urlsplit(address)
        for path in (*parse_qs(parts.query).get("d", ()), unquote(parts.path), address):
            if path.lower().endswith(IMAGE_SUFFIXES):
                return path, _UPLOAD_PREFIX.sub("", path)
    raise BadLabel("a task's data names no image file. Export a project of images.")


def _add_objects(regions: list[dict[str, Any]], line: int, names: tuple[str, ...], file: LabelFile) -> None:
    for number, region in enumerate(regions, start=1):
        with file.entry(line, f"region {number} of {names[0][-60:]}"), in_form_of("Label Studio"):
            listed = [region[key] for key in region if key.endswith("labels")]
            listed += [region["choices"]] if "choices" in region else []
            labels = listed[0] if listed else [region.get("from_name", "")]  # A bare <Rectangle> has only its name.
            if len(labels) != 1:
                raise BadLabel(f"it has {len(labels)} labels. Give it one.")
            name = as_name(labels[0])
            across, down = (side / 100 for side in parse_numbers([region[key] for key in _SIZE]))
            angle = math.radians(float(region.get("rotation") or 0) % 360)
            if "points" in region:
                file.add_outline(np.array(region["points"], np.float64) * (across, down), name)
            elif "radiusx" in region:  # turned about its centre
                x, y, rx, ry = parse_numbers([region[key] for key in ("x", "y", "radiusx", "radiusy")])
                file.add(turned_box(x * across, y * down, 2 * rx * across, 2 * ry * down, angle), name)
            elif "rle" in region or "keypointlabels" in region or str(region.get("type")).startswith("keypoint"):
                file.refuse_shape("brush mask" if "rle" in region else "key point", name)
            else:  # turned about its first corner, which is (x, y)
                x, y, width, height = parse_numbers([region[key] for key in ("x", "y", "width", "height")])
                corners = np.reshape(turned_box(0, 0, width * across, height * down, angle), (4, 2))
                file.add_outline(corners - corners[0] + (x * across, y * down), name)
