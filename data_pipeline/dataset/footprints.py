"""Where georeferenced scenes lie, and which of them cover some of the same ground."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from data_pipeline.images import Georeference, read_georeference
from data_pipeline.scene import Scene

_MARGIN = 1.0  # pixels: chips that only adjoin often share a row or a column, by rounding
_POINTS_PER_SIDE = 8  # a straight side bends in another coordinate system


class Footprints(NamedTuple):
    """N scenes on the ground."""

    centres: np.ndarray  # [N, 2], comparable between scenes that overlap; NaN without a georeference
    overlaps: np.ndarray  # [P, 2]: the indices of each pair that overlaps, in both orders


def find_footprints(scenes: Sequence[Scene]) -> Footprints:
    """Scenes in different coordinate systems are compared in longitude and latitude."""
    places = {index: place for index, scene in enumerate(scenes) if (place := read_georeference(scene.image))}
    is_mixed = len({str(place.crs) for place in places.values()}) > 1
    frames: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for index, place in places.items():
        outline = _outline(scenes[index], place)
        if is_mixed and (degrees := _to_degrees(outline, place)) is not None:
            frames["degrees"][index] = degrees
        else:
            frames[str(place.crs)][index] = outline

    centres, overlaps = np.full((len(scenes), 2), np.nan), [np.zeros((0, 2), int)]
    for frame, outlines in frames.items():
        indices, rings = np.array(list(outlines)), np.stack(list(outlines.values()))
        if frame == "degrees":  # so that the antimeridian parts neither a scene nor its neighbours
            for reference in (rings[:1, :1, 0], rings[:, :1, 0]):
                rings[..., 0] -= 360 * np.round((rings[..., 0] - reference) / 360)
        centres[indices] = rings.mean(axis=1)
        shapes = shapely.convex_hull(shapely.multipoints(rings))
        pairs = indices[shapely.STRtree(shapes).query(shapes, "intersects").T]
        overlaps.append(pairs[pairs[:, 0] != pairs[:, 1]])
    return Footprints(centres, np.concatenate(overlaps))


def _outline(scene: Scene, place: Georeference) -> np.ndarray:
    """[K, 2] in the scene's coordinate system."""
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    shares = np.linspace(corners, np.roll(corners, -1, axis=0), _POINTS_PER_SIDE, endpoint=False, axis=1).reshape(-1, 2)
    return place.to_crs(_MARGIN + shares * (np.array([scene.width, scene.height]) - 2 * _MARGIN))


def _to_degrees(outline: np.ndarray, place: Georeference) -> np.ndarray | None:
    """None for a local coordinate system, or a place that is off the Earth."""
    from rasterio import warp
    from rasterio._err import CPLE_BaseError

    try:
        degrees = np.column_stack(warp.transform(place.crs, "EPSG:4326", *outline.T))
    except (CPLE_BaseError, ValueError):
        return None
    return degrees if np.isfinite(degrees).all() else None
