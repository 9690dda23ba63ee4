"""Which of a scene's quadrilaterals overlap, in time that follows their number and not its square."""

from collections.abc import Callable

import numpy as np
import shapely

from jaxrot.inference.convex import areas, clipped
from jaxrot.inference.predictions import quad_bounds

QUERIES_AT_ONCE = 8192


def polygons(quads: np.ndarray) -> np.ndarray:
    """Corners [N, 4, 2] -> valid shapely geometries [N]. A self-crossing outline becomes its two triangles."""
    shapes = shapely.polygons(quads)
    edges = np.roll(quads, -1, 1) - quads
    turns = edges[..., 0] * np.roll(edges[..., 1], -1, 1) - edges[..., 1] * np.roll(edges[..., 0], -1, 1)
    not_convex = ~((turns > 0).all(1) | (turns < 0).all(1))
    shapes[not_convex] = shapely.make_valid(shapes[not_convex], method="structure", keep_collapsed=False)
    return shapes


def neighbours(
    a: np.ndarray, b: np.ndarray, test: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
) -> np.ndarray:
    """The index pairs [2, P] of the geometries in `a` and `b` whose horizontal bounds meet, by rising first index.

    `test(i, j)` keeps some of them. It sees a part at a time, so that memory follows the pairs kept.
    """
    tree, parts = shapely.STRtree(b), [np.zeros((2, 0), int)]
    for start in range(0, len(a), QUERIES_AT_ONCE):
        pairs = tree.query(a[start : start + QUERIES_AT_ONCE]) + np.array([[start], [0]])
        parts.append(pairs[:, test(*pairs)] if test else pairs)
    return np.concatenate(parts, axis=1)


def intersect(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The common part [P, 4] of horizontal rectangles a[p] and b[p]. If there is none, a side is negative."""
    return np.concatenate([np.maximum(a[:, :2], b[:, :2]), np.minimum(a[:, 2:], b[:, 2:])], 1)


def shared_area(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The area [P] of that part."""
    left, top, right, bottom = intersect(a, b).T
    return np.maximum(right - left, 0) * np.maximum(bottom - top, 0)


def paired_iou(a: np.ndarray, b: np.ndarray, floor: float = 0.0) -> np.ndarray:
    """The exact IoU [P] of geometries a[p] and b[p]. A pair that cannot reach `floor` may be given 0 instead."""
    area_a, area_b = shapely.area(a), shapely.area(b)
    at_most = np.minimum(shared_area(shapely.bounds(a), shapely.bounds(b)), np.minimum(area_a, area_b))
    rows = (at_most > 0) & (at_most * (1 + 1e-9) >= floor * (area_a + area_b - at_most))
    shared = shapely.area(shapely.intersection(a[rows], b[rows]))
    ious = np.zeros(len(a))
    ious[rows] = shared / (area_a[rows] + area_b[rows] - shared)
    return ious


def envelopes(bounds: np.ndarray) -> np.ndarray:
    """Horizontal rectangles [N, 4] -> the cheapest geometries [N] that have those bounds."""
    return shapely.linestrings(bounds.reshape(-1, 2, 2))


def greedy_groups(quads: np.ndarray, threshold: float | np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
    """Greedy NMS over convex quads [N, 4, 2] that come best first. Those of different `labels` [N] never meet.

    Returns [N]: for each quad the kept one that suppresses it at IoU > threshold, which is itself if it is kept.
    `threshold` is a number, or one for each quad.
    """
    bounds, sizes, thresholds = quad_bounds(quads), areas(quads), np.broadcast_to(threshold, len(quads))
    shapes = envelopes(bounds)

    def exceeds(shared: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return shared > thresholds[j] * (sizes[i] + sizes[j] - shared)

    def suppresses(i: np.ndarray, j: np.ndarray) -> np.ndarray:
        rows = (i < j) & (True if labels is None else labels[i] == labels[j])
        a, b = i[rows], j[rows]
        rows[rows] = exceeds(np.minimum(shared_area(bounds[a], bounds[b]), np.minimum(sizes[a], sizes[b])), a, b)
        a, b = i[rows], j[rows]
        rows[rows] = exceeds(areas(clipped(quads[a], quads[b])), a, b)
        return rows

    leaders = list(range(len(quads)))
    for better, worse in zip(*neighbours(shapes, shapes, suppresses).tolist(), strict=True):
        if leaders[better] == better and leaders[worse] == worse:
            leaders[worse] = better
    return np.array(leaders, int)


def one_vote_each(leaders: np.ndarray, source: np.ndarray) -> np.ndarray:
    """The indices of each `source`'s best box in each group. Both are [N], for boxes that come best first."""
    return np.unique(leaders * (source.max(initial=0) + 1) + source, return_index=True)[1]
