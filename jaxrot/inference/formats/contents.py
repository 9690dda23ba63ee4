"""Which files each format has, and what an image's detections put into them."""

import functools
import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_pipeline.areas import outside, veil
from data_pipeline.errors import InputError
from jaxrot.inference.areas import Aoi, area_geojson
from jaxrot.inference.cuts import MinScore
from jaxrot.inference.dota_files import result_texts
from jaxrot.inference.drawing import annotate
from jaxrot.inference.formats import DEFAULT_FORMATS, ImageNames, cvat, geopackage, labels, tables
from jaxrot.inference.geojson import geojson_text, to_lonlat
from jaxrot.inference.image_predictions import ImagePredictions
from jaxrot.inference.names import file_safe
from jaxrot.inference.png import encode_png
from jaxrot.outputs.encoding import from_file_name, to_file_name

logger = logging.getLogger(__name__)


class Joint(NamedTuple):
    """Files that all images share."""

    files: tuple[str, ...]
    join: Callable[[Mapping[str, Any], Sequence[str]], Sequence[str | bytes]]  # (parts by place, classes) -> contents


def _area_file(folder: str, image: ImageNames) -> str:
    return to_file_name(f"{folder}/{image.label}.aoi.geojson")


OWN_FILES: dict[str, Callable[[ImageNames], str]] = {  # the formats with a file for each image, and its name
    "png": lambda image: f"{file_safe(image.name)}.png",
    "geojson": lambda image: f"{file_safe(image.name)}.geojson",
    "dota-labels": lambda image: to_file_name(f"dota-labels/labelTxt/{image.label}.txt"),
    "yolo": lambda image: to_file_name(f"yolo/labels/{image.label}.txt"),
    "labelme": lambda image: to_file_name(f"labelme/{image.label}.json"),
}
# Labels of a part of an image say which part, or training would take the rest for background.
AREA_KINDS = {f"{kind}-area": kind for kind in ("dota-labels", "yolo", "cvat", "labelme")}
OWN_FILES |= {kind: functools.partial(_area_file, folder) for kind, folder in AREA_KINDS.items()}
JOINT_FILES = {
    "counts": Joint(("counts.csv", "label-next.csv"), lambda parts, _: tables.count_tables(parts)),
    "csv": Joint(("detections.csv",), lambda parts, _: [tables.columns_csv(parts)]),
    "gpkg": Joint(("detections.gpkg",), lambda parts, _: [geopackage.geopackage(parts)]),
    "cvat": Joint(("cvat/annotations.xml",), lambda parts, classes: [cvat.annotations(parts, classes)]),
    "yolo": Joint(("yolo/data.yaml", "yolo/classes.txt"), lambda _, classes: labels.yolo_names(classes)),
}


class Contents(NamedTuple):
    """One image's results."""

    files: dict[str, str | bytes]  # by format: its own files
    parts: dict[str, Any]  # by format: what JSON can hold of it for the joint files
    lines: dict[str, str]  # by Task file


class Request(NamedTuple):
    """What is to be written."""

    asked: Collection[str] = ()  # as `--format` gave them; none for the default ones
    min_score: MinScore | None = None  # None: "best", but DOTA's result files and GeoJSON keep every detection
    picture_score: float | None = None  # in place of `min_score`, for pictures
    aoi: Aoi = None

    @property
    def formats(self) -> set[str]:
        areas = (kind for kind, beside in AREA_KINDS.items() if beside in self.asked)
        return {*(self.asked or DEFAULT_FORMATS), *["counts"] * ("csv" in self.asked), *areas}

    @property
    def cut(self) -> MinScore:
        return "best" if self.min_score is None else self.min_score

    def contents(
        self, found: ImagePredictions, image: Path, names: ImageNames, out: Path, horizontal: bool
    ) -> Contents:
        """What the detections in an `image` add to the folder `out`, counts aside."""
        formats, confident = self.formats, found.confident(self.cut)
        scored = found if self.min_score is None else confident
        if not found.georeference and {"geojson", "gpkg"} & {*self.asked}:
            logger.warning("%s is not georeferenced, so its features have only positions in pixels.", image)
        if not found.georeference and not self.asked:
            formats.discard("geojson")
        located = _locate(confident, image) if {"csv", "gpkg"} & formats else None
        files: dict[str, Callable[[], str | bytes]] = {
            "png": lambda: _picture(found.confident(self.cut if self.picture_score is None else self.picture_score)),
            "geojson": lambda: _map(scored, image),
            "dota-labels": lambda: labels.dota_labels(confident),
            "yolo": lambda: labels.yolo_labels(confident),
            "labelme": lambda: labels.labelme_labels(confident, _seen_from(out / OWN_FILES["labelme"](names), image)),
        }
        if found.area is not None:
            files |= dict.fromkeys(AREA_KINDS, lambda: area_geojson(found.area, found.georeference))
        parts: dict[str, Callable[[], Any]] = {
            "csv": lambda: tables.detection_columns(confident, located),
            "gpkg": lambda: geopackage.image_part(confident, located),
            "cvat": lambda: cvat.image_part(confident),
            "yolo": dict,
        }
        return Contents(
            {kind: make() for kind, make in files.items() if kind in formats},
            {kind: make() for kind, make in parts.items() if kind in formats},
            result_texts({names.name: scored}, found.classes, horizontal) if "dota" in formats else {},
        )


def _picture(found: ImagePredictions) -> bytes:
    assert found.preview
    picture, factors = found.preview
    veil(picture, outside(found.area), factors)
    annotate(picture, factors, found, found.classes)
    return encode_png(picture)


def _map(found: ImagePredictions, image: Path) -> str:
    try:
        return geojson_text(found, found.classes)
    except InputError as error:
        raise InputError(f"{image}: no GeoJSON, as {error}. Correct it, or use --format=dota,png.") from error


def _locate(found: ImagePredictions, image: Path) -> np.ndarray | None:
    """The corners in degrees, if they have any: the grid of a site has none, and is of use in a table all the same."""
    try:
        return to_lonlat(found.quads, found.georeference) if found.georeference else None
    except InputError as error:
        logger.warning("%s has no measures on the ground, as %s.", image, error)
        return None


def _seen_from(file: Path, image: Path) -> str:
    return from_file_name(Path(os.path.relpath(image.parent.resolve() / image.name, file.parent.resolve())).as_posix())
