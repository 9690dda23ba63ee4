"""Areas of labelled quadrilaterals, however their corners are ordered."""

import numpy as np
import shapely


def to_polygons(quads: np.ndarray) -> np.ndarray:
    """[N, 4, 2] -> [N] shapely geometries. A quadrilateral that crosses itself becomes its convex hull."""
    polygons = shapely.polygons(quads)
    crossed = ~shapely.is_valid(polygons)
    polygons[crossed] = shapely.convex_hull(polygons[crossed])
    return polygons


def untangle(quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N, 4, 2] with the corners of self-crossing quadrilaterals in order round their centres, and [N] which."""
    edges = np.roll(quads, -1, axis=1) - quads
    following = np.roll(edges, -1, axis=1)
    turns = edges[..., 0] * following[..., 1] - edges[..., 1] * following[..., 0]
    crossed = ~((turns > 0).all(axis=1) | (turns < 0).all(axis=1))  # so far, only not convex
    doubtful = shapely.polygons(quads[crossed])
    crossed[crossed] = ~shapely.is_valid(doubtful) & (shapely.area(shapely.convex_hull(doubtful)) > 0)
    offsets = quads[crossed] - quads[crossed].mean(axis=1, keepdims=True)
    order = np.argsort(np.arctan2(offsets[..., 1], offsets[..., 0]), axis=1)
    quads = quads.copy()
    quads[crossed] = np.take_along_axis(quads[crossed], order[..., None], axis=1)
    return quads, crossed


def outline_to_quad(ring: np.ndarray) -> np.ndarray:
    """[K, 2] -> [4, 2]. Four corners are kept as they are; any other outline becomes its smallest rectangle."""
    if len(ring) == 4 or not np.isfinite(ring).all():
        return np.resize(ring, (4, 2))
    return np.resize(shapely.get_coordinates(shapely.oriented_envelope(shapely.multipoints(ring))), (4, 2))


class Coverage:
    """How much of each of a scene's objects lies in a rectangle."""

    def __init__(self, quads: np.ndarray):
        self._polygons = to_polygons(quads)
        self.areas: np.ndarray = shapely.area(self._polygons)  # [N]
        self._bounds = (*quads.min(axis=1).T.copy(), *quads.max(axis=1).T.copy())

    def shares(self, x: float, y: float, width: float, height: float) -> np.ndarray:
        """[N] from 0 to 1. An object without area has the share 0."""
        left, top, right, bottom = self._bounds
        touching = (self.areas > 0) & (right > x) & (bottom > y) & (left < x + width) & (top < y + height)
        cut = touching & ((left < x) | (top < y) | (right > x + width) | (bottom > y + height))
        shares = touching.astype(np.float64)
        if cut.any():
            inside = shapely.intersection(self._polygons[cut], shapely.box(x, y, x + width, y + height))
            shares[cut] = shapely.area(inside) / self.areas[cut]
        return shares
