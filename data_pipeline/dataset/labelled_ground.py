"""A cautious guess at where a mosaic has been labelled, for when no area of interest says so."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import shapely

from data_pipeline.areas import confine
from data_pipeline.images import Georeference, read_georeference
from data_pipeline.images.georeference import Spline
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene
from data_pipeline.tiling import spans

GUESSED = "area of interest guessed"
DRAW_IT = "To say what has been searched, draw it as polygons in a layer or a file named `aoi`."

_MOSAIC_PIXELS = 2048**2  # less is a chip, which people label whole
_LEAST_CELL = 128  # pixels
_WHOLE = 0.9  # of a mosaic: labels that spread over this much cover it


def confine_to_labels(scenes: Sequence[Scene], is_alone: bool, problems: Problems) -> dict[Scene, Scene]:
    """For each scene of a mosaic whose labels leave much of it empty: itself within the ground around them.

    A mosaic is the rasters under one label file, if they are large or if the one scene `is_alone` in its dataset.
    """
    mosaics = defaultdict(list)
    places = {scene: read_georeference(scene.image) for scene in scenes}
    for scene, place in places.items():
        has_grid = place and not isinstance(place.transform, Spline)  # so it reaches beyond its own image
        mosaics[scene.label_file, str(place.crs) if place and has_grid else scene].append(scene)

    confined: dict[Scene, Scene] = {}
    for (label_file, _), members in mosaics.items():
        pixels = sum(scene.width * scene.height for scene in members)
        if not (label_file and any(scene.objects for scene in members) and (is_alone or pixels > _MOSAIC_PIXELS)):
            continue
        frame = places[members[0]]
        quads = [_move(scene.objects.quads, places[scene], frame) for scene in members if scene.objects]
        ground = ground_around(np.concatenate(quads))
        areas = {scene: _part_on(scene, ground, frame, places[scene]) for scene in members}
        if (share := sum(area.area for area in areas.values()) / pixels) < _WHOLE:
            confined |= {scene: confine(scene, area) for scene, area in areas.items()}
            message = (
                f"its labels lie on {share:.0%} of the imagery, so only that ground is trained on and scored. "
                f"{DRAW_IT} If all has, set --config.data.aoi=all."
            )
            problems.warning(GUESSED, label_file, None, message)
    return confined


def ground_around(quads: np.ndarray) -> shapely.Geometry:
    """The convex hull of objects [N, 4, 2] with a margin, less the cells of a grid that have no object next to them."""
    length = float(np.median(spans(quads)))
    side = max(_LEAST_CELL, 2 * length)
    x, y = side * np.unique(quads.mean(axis=1) // side, axis=0).T
    near = shapely.union_all(shapely.box(x - side, y - side, x + 2 * side, y + 2 * side)).simplify(0)
    return near & shapely.linestrings(quads.reshape(-1, 2)).convex_hull.buffer(length / 2, quad_segs=1)


def _part_on(
    scene: Scene, ground: shapely.Geometry, frame: Georeference | None, place: Georeference | None
) -> shapely.Geometry:
    moved = shapely.make_valid(shapely.transform(ground, lambda points: _move(points, frame, place)))
    return moved & shapely.box(0, 0, scene.width, scene.height)


def _move(points: np.ndarray, source: Georeference | None, target: Georeference | None) -> np.ndarray:
    """Points [..., 2] from one image's pixels to those of another in the same coordinate system."""
    if source is None or target is None or source is target:
        return points
    return target.to_pixels(source.to_crs(points.reshape(-1, 2))).reshape(points.shape)
