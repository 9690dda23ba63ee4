"""Labels from the polygons of a GIS's layers, over a georeferenced image, in any coordinate system."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from data_pipeline.images import Georeference, read_georeference
from data_pipeline.labels.objects import SCORE_FIELDS, BadLabel, LabelFile, as_name, is_set, parse_score
from data_pipeline.labels.options import LabelOptions
from data_pipeline.labels.vector_files import (
    Layer,
    file_state,
    implied_crs,
    is_area_name,
    polygon_rings,
    read_layers,
    to_pixels,
)
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene

CLASS_PROPERTIES = ("class", "class_name", "label", "category", "type", "name")  # the first that the layer uses
_SINGLE_CLASS = "object"  # for a layer whose features have no properties but these
_PLAIN_PROPERTIES = {"id", "fid", "objectid", "area", "shape_area", "shape_leng", "difficult", *SCORE_FIELDS}
_DISTINCT_NAMES = 10  # so many features with a `name` each are individuals, and not classes
_CHOOSE = (
    "Choose the column with --config.data.class_property=NAME. `layer` names the class after the layer, and `none` "
    "makes all one class."
)
_NO_CRS = (
    "the file names no CRS, its numbers are not degrees, and {}. Save it with the CRS that it was drawn in; in "
    'GeoJSON, as in "crs": {{"type": "name", "properties": {{"name": "EPSG:32633"}}}} at its top.'
)


class _Labels(NamedTuple):
    """A layer's N objects. Each part of a MultiPolygon is one of its own."""

    crs: Any  # None: not named, and not degrees. It is then that of the images, if they bear this out.
    points: np.ndarray  # [P, 2]: the outer rings, end to end
    bounds: np.ndarray  # [N + 1]: where each ring starts in `points`, and where the last ends
    objects: list[tuple[int, str, bool]]  # [N]: line, class, difficult
    kept: np.ndarray  # [N] bool: whose score makes it a label

    def on(self, scene: Scene, place: Georeference | None) -> tuple[np.ndarray, np.ndarray]:
        """`points` in the scene's pixels, and [N] bool: whose upright envelope meets the scene."""
        pixels = to_pixels(self.points, self.crs, place, scene.image.name)
        lows, highs = (extreme.reduceat(pixels, self.bounds[:-1]) for extreme in (np.minimum, np.maximum))
        return pixels, np.all((highs > 0) & (lows < (scene.width, scene.height)), axis=1)


def parse_layers(file: LabelFile, scene: Scene, shared: bool, alone: bool) -> None:
    """A `shared` file covers several scenes, and gives each the objects that touch it. One `alone` has no others."""
    layers, is_met = _labels(file, alone), False
    place = read_georeference(scene.image)
    for layer in layers:
        pixels, touching = layer.on(scene, place)
        is_met |= bool(touching.any())
        if layer.crs is None and not (shared or touching.all()):
            missing = f"{(~touching).sum():,} of its {len(touching):,} polygons miss {scene.image.name} in its CRS"
            raise BadLabel(_NO_CRS.format(missing))
        for index in np.flatnonzero(layer.kept & (touching | (not shared))):
            line, name, difficult = layer.objects[index]
            with file.entry(line):
                file.add_outline(pixels[layer.bounds[index] : layer.bounds[index + 1]], name, difficult)
    if layers and not (shared or is_met):
        raise BadLabel(f"no polygon lies on {scene.image.name}. Check the file's CRS, and that longitude comes first.")


def report_strays(file: LabelFile, scenes: Iterable[Scene], alone: bool) -> None:
    """Warns of the objects of a shared file that lie on none of its scenes. Raises if its CRS must be wrong."""
    places = {scene: place for scene in scenes if (place := read_georeference(scene.image))}
    systems = [str(crs)[:40] for crs in dict.fromkeys(place.crs for place in places.values())]
    layers, is_met = _labels(file, alone) if places else [], False
    for layer in layers:
        if layer.crs is None and len(systems) > 1:
            raise BadLabel(_NO_CRS.format(f"its images have several: {', '.join(systems[:4])}"))
        placed = functools.reduce(np.logical_or, (layer.on(*each)[1] for each in places.items()))
        is_met |= bool(placed.any())
        for index in np.flatnonzero(layer.kept & ~placed):
            message = "the polygon lies on none of the images, so it is not used. Add its image, or check the CRS."
            file.problems.warning("box off every image", file.path, layer.objects[index][0], message)
    if layers and not is_met:
        raise BadLabel("no polygon lies on any image. Add its image, or check the file's CRS, or move the file away.")


def _labels(file: LabelFile, alone: bool) -> list[_Labels]:
    layers, problems = _parse(file.path, file_state(file.path), file.options, alone)
    file.problems.add_once(problems)
    return layers


@functools.lru_cache(maxsize=4)  # a shared file is asked for once per image
def _parse(path: Path, state: object, options: LabelOptions, alone: bool) -> tuple[list[_Labels], Problems]:
    file = LabelFile(path, Problems(), options)
    layers = [layer for layer in read_layers(path) if layer.name == path.stem or not is_area_name(layer.name)]
    if not read_layers(path):
        raise BadLabel("it has no layer of polygons. Draw the objects as polygons, or move the file away.")
    layers = [layer for layer in layers if layer.features]
    parsed = [_parse_layer(layer, file, alone and len(layers) == 1) for layer in layers]
    return [layer for layer in parsed if layer.objects], file.problems


def _parse_layer(layer: Layer, file: LabelFile, alone: bool) -> _Labels:
    column, common = _class_source(layer, file, alone)
    rings, objects, kept = [], [], []
    for number, feature in enumerate(layer.features, start=1):
        row = feature.properties
        name = as_name(row.get(column)) if column else common
        is_kept = file.keeps(parse_score(map(row.get, SCORE_FIELDS)))
        try:
            if not name:
                raise BadLabel(f"has no `{column}`. Give it a class, or delete it.")
            for ring, *_ in polygon_rings(feature):
                rings.append(ring)
                objects.append((feature.line, name, is_set(row.get("difficult"))))
                kept.append(is_kept)
        except BadLabel as error:
            within = f" of `{layer.name}`" * (layer.name != file.path.stem)
            file.problems.error("broken label", file.path, feature.line, f"feature {number}{within} {error}")
    points = np.concatenate([np.zeros((0, 2)), *rings])
    return _Labels(implied_crs(layer.crs, points), points, np.cumsum([0, *map(len, rings)]), objects, np.array(kept))


def _class_source(layer: Layer, file: LabelFile, alone: bool) -> tuple[str, str]:
    """The column that holds the features' classes; or else no column, and the class of them all."""
    used = {key for feature in layer.features for key, value in feature.properties.items() if value is not None}
    wanted = file.options.class_property.strip().lower()
    columns = f"The layer `{layer.name}` has {', '.join(sorted(used))[:200] or 'no columns'}. {_CHOOSE}"
    if wanted in used:
        return wanted, ""
    if wanted in ("layer", "none"):
        return "", layer.name if wanted == "layer" else _SINGLE_CLASS
    # Detections have their classes in `class`, whatever the column of the labels that they were learnt from.
    usual = ("class",) * ("score" in used) if wanted else CLASS_PROPERTIES
    key = next((key for key in usual if key in used), "")
    if not key and (wanted or used - _PLAIN_PROPERTIES or not alone):
        raise BadLabel(f"no property {f'is called `{wanted}`' if wanted else 'names the class'}. {columns}")
    if key == "name":
        names = ["" if (name := f.properties.get(key)) is None else str(name).strip() for f in layer.features]
        if "" in names or len(set(names)) == len(names) >= _DISTINCT_NAMES:
            fault = "is empty on some features" if "" in names else "differs on every feature"
            raise BadLabel(f"`name` would be taken for the class, but it {fault}, as a remark would. {columns}")
    taken = f"Classes are read from the column `{key}`" if key else f"With no column, the class is `{_SINGLE_CLASS}`"
    file.problems.note(f"{taken}. data.class_property chooses another.", file.path)
    return key, _SINGLE_CLASS
