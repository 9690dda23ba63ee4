"""GeoJSON polygons over a georeferenced image, in any coordinate system."""

import bisect
import functools
import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import rasterio
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS

from data_pipeline import limits
from data_pipeline.images.georeference import parse_crs
from data_pipeline.images.pictures import Image
from data_pipeline.labels.objects import SCORE_FIELDS, BadLabel, LabelFile, parse_score
from data_pipeline.polygons import outline_to_quad

CLASS_PROPERTIES = ("class", "class_name", "label", "category", "type", "name")  # the first that the file uses
_SINGLE_CLASS = "object"  # for a file whose features have no properties but these
_PLAIN_PROPERTIES = {"id", "fid", "difficult", *SCORE_FIELDS}
_DISTINCT_NAMES = 10  # so many features with a `name` each are individuals, and not classes
_FEATURE = re.compile(r'"type"\s*:\s*"Feature"', re.IGNORECASE)
_NO_CRS = (
    "the file names no CRS, its numbers are not degrees, and {}. Add the CRS that it was drawn in at its top, as in "
    '"crs": {{"type": "name", "properties": {{"name": "EPSG:32633"}}}}.'
)


class _Layer(NamedTuple):
    """A parsed file. Each part of a MultiPolygon is an object of its own."""

    crs: CRS | None  # None: not named, and not degrees. It is then that of the images, if they bear this out.
    points: np.ndarray  # [P, 2]: the outer rings, end to end, each without its closing point
    bounds: np.ndarray  # [N + 1]: where each ring starts in `points`, and where the last ends
    objects: list[tuple[int, str, bool, float | None]]  # [N]: line, class, difficult, score
    faults: list[tuple[int, str]]


def parse_geojson(file: LabelFile, image: Image, shared: bool) -> None:
    """Four corners are kept as they are; another polygon becomes its smallest rectangle, in the image's pixels.

    A `shared` file covers several images, and gives each the objects that touch it.
    """
    with rasterio.Env():
        layer = _parse_layer(file.read_text())
        for line, message in layer.faults:
            file.problems.error("broken label", file.path, line, message)
        if not layer.objects:
            return
        kept = _kept(layer, file)
        pixels = _to_pixels(layer, image)
    touching = _touching(layer, pixels, image)
    if layer.crs is None and not (shared or touching.all()):
        missing = f"{(~touching).sum():,} of its {len(touching):,} polygons miss {image.name} in that image's CRS"
        raise BadLabel(_NO_CRS.format(missing))
    if not (shared or touching.any()):
        raise BadLabel(f"no polygon lies on {image.name}. Check the file's CRS, and that longitude comes first.")
    for index in np.flatnonzero(kept & (touching | (not shared))):
        line, name, difficult, _ = layer.objects[index]
        with file.entry(line):
            quad = outline_to_quad(pixels[layer.bounds[index] : layer.bounds[index + 1]])
            file.add(quad.ravel().tolist(), name, difficult)


def report_strays(file: LabelFile, images: Iterable[Image]) -> None:
    """Warns of the objects of a shared file that lie on none of its images. Raises if its CRS cannot be known."""
    with rasterio.Env():
        layer = _parse_layer(file.read_text())
        placed, systems = np.zeros(len(layer.objects), bool), list[CRS]()
        for image in images if layer.objects else ():
            placed |= _touching(layer, _to_pixels(layer, image), image)
            if layer.crs is None and image.georeference and image.georeference.crs not in systems:
                systems.append(image.georeference.crs)
    if len(systems) > 1:
        raise BadLabel(_NO_CRS.format(f"its images have several: {', '.join(str(crs)[:40] for crs in systems[:4])}"))
    for index in np.flatnonzero(_kept(layer, file) & ~placed):
        message = "the polygon lies on none of the images, so it is not used. Add its image, or check the file's CRS."
        file.problems.warning("box off every image", file.path, layer.objects[index][0], message)


def _kept(layer: _Layer, file: LabelFile) -> np.ndarray:
    """[N] bool: whose score makes it a label."""
    return np.array([file.keeps(score) for *_, score in layer.objects], bool)


def _touching(layer: _Layer, pixels: np.ndarray, image: Image) -> np.ndarray:
    """[N] bool: whose upright envelope meets the image."""
    lows, highs = (extreme.reduceat(pixels, layer.bounds[:-1]) for extreme in (np.minimum, np.maximum))
    return np.all((highs > 0) & (lows < (image.width, image.height)), axis=1)


def _to_pixels(layer: _Layer, image: Image) -> np.ndarray:
    if image.georeference is None:
        raise BadLabel(f"{image.name} has no georeference to place these labels by. Save it as a GeoTIFF.")
    crs = image.georeference.crs
    source = layer.crs or crs
    x, y = layer.points.T
    if source != crs:
        try:
            x, y = map(np.array, warp.transform(source, crs, x, y))
        except CPLE_BaseError as error:
            message = f"the polygons cannot be placed on {image.name} ({error}). Check the file's CRS."
            raise BadLabel(message) from None
    return image.georeference.to_pixels(np.column_stack([x, y]))


@functools.lru_cache(maxsize=1)  # a shared file is asked for once per image
def _parse_layer(text: str) -> _Layer:
    try:
        document = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        message = f"this is not valid JSON ({getattr(error, 'msg', error)}). Mend it, or export it again."
        raise BadLabel(message, getattr(error, "lineno", None)) from None
    features = [document] if _member(document, "geometry") else _member(document, "features")
    if not isinstance(features, list):
        raise BadLabel("this is not a GeoJSON FeatureCollection. Export the labels as one.", 1)
    if len(features) > limits.OBJECTS_PER_SCENE:
        raise BadLabel(f"the limit is {limits.OBJECTS_PER_SCENE:,} objects in a file. Cut the scene into parts.")

    properties = [_lower_keys(_member(feature, "properties")) for feature in features]
    class_property = _class_property(properties)

    rings, objects, faults = [], [], []
    lines = _feature_lines(text, len(features))
    for number, (feature, row, line) in enumerate(zip(features, properties, lines, strict=True), start=1):
        name = row.get(class_property) if class_property else _SINGLE_CLASS
        difficult = str(row.get("difficult")).lower() not in ("none", "", "0", "0.0", "false", "no")
        try:
            if not isinstance(name, str | int | float):
                raise BadLabel(f"has no `{class_property}`. Give it a class, or delete it.")
            for ring in _outer_rings(_member(feature, "geometry")):
                rings.append(ring)
                objects.append((line, str(name), difficult, parse_score(map(row.get, SCORE_FIELDS))))
        except BadLabel as error:
            faults.append((line, f"feature {number} {error}"))
    points = np.concatenate([np.zeros((0, 2)), *rings])
    crs = _parse_crs(_member(document, "crs"))
    if crs is None and (np.abs(points) <= (360, 90)).all():
        crs = CRS.from_epsg(4326)  # by RFC 7946
    return _Layer(crs, points, np.cumsum([0, *map(len, rings)]), objects, faults)


def _class_property(properties: list[dict[str, Any]]) -> str | None:
    """The property that holds the features' classes, or None if they are all of one class."""
    used = {key for row in properties for key, value in row.items() if value is not None}
    key = next((key for key in CLASS_PROPERTIES if key in used), None)
    if key is None and used - _PLAIN_PROPERTIES:
        others = ", ".join(sorted(used))[:200]
        raise BadLabel(f"no property names the class; the features have {others}. Rename the right one to `class`.")
    if key == "name":
        names = ["" if row.get(key) is None else str(row[key]).strip() for row in properties]
        if "" in names or len(set(names)) == len(names) >= _DISTINCT_NAMES:
            fault = "is empty on some features" if "" in names else "differs on every feature"
            raise BadLabel(
                f"`name` would be taken for the class, but it {fault}, as a remark or a proper name would. "
                "Put each feature's class in a property called `class`."
            )
    return key


def _lower_keys(value: Any) -> dict[str, Any]:
    return {key.strip().lower(): item for key, item in value.items()} if isinstance(value, dict) else {}


def _member(value: Any, key: str) -> Any:
    return _lower_keys(value).get(key)


def _feature_lines(text: str, count: int) -> list[int]:
    """The line of each feature's `type`. The JSON parser keeps no positions; line 1 stands in where this fails."""
    breaks = [match.start() for match in re.finditer("\n", text)]
    lines = [bisect.bisect(breaks, match.start()) + 1 for match in _FEATURE.finditer(text)]
    return lines if len(lines) == count else [1] * count


def _outer_rings(geometry: Any) -> list[np.ndarray]:
    kind, coordinates = str(_member(geometry, "type")), _member(geometry, "coordinates")
    if kind.lower() not in ("polygon", "multipolygon"):
        raise BadLabel(f"has the geometry {kind[:30]}, not Polygon. Draw it as a polygon, or delete it.")
    try:
        polygons = [coordinates] if kind.lower() == "polygon" else coordinates
        rings = [np.array(polygon[0], np.float64)[:, [0, 1]] for polygon in polygons]
    except (TypeError, ValueError, LookupError, OverflowError):
        rings = []
    if not rings or not all(ring.ndim == 2 and len(ring) >= 3 and np.isfinite(ring).all() for ring in rings):
        raise BadLabel("has no ring of three or more [x, y] points. Draw it again, or delete it.")
    return [ring[:-1] if (ring[0] == ring[-1]).all() else ring for ring in rings]


def _parse_crs(member: Any) -> CRS | None:
    """The CRS that a file's `crs` member names, if it has one."""
    if member is None:
        return None
    properties = _member(member, "properties")
    name = str(_member(properties, "name") or f"EPSG:{_member(properties, 'code')}" if properties else member).strip()
    try:
        return parse_crs(name)
    except ValueError:
        raise BadLabel(f"the CRS {name[:80]!r} is not known. Name it by its code, as in EPSG:32633.") from None
