"""The overlap of pairs of convex polygons, all pairs at once. Shapely takes ten times as long, pair by pair.

A polygon [n, 2] may repeat a vertex, which is how those with fewer fill their rows.
"""

import numpy as np


def areas(polygons: np.ndarray) -> np.ndarray:
    """[P, n, 2] -> [P]."""
    return np.abs(_signed_areas(polygons))


def clipped(polygons: np.ndarray, by: np.ndarray) -> np.ndarray:
    """The parts [P, k, 2] of `polygons` [P, n, 2] that lie in the quads `by` [P, 4, 2]."""
    origin = by[:, :1]  # from which a large scene's coordinates keep their precision
    points, corners = _as_complex(polygons - origin), _as_complex(by - origin)
    inwards = np.sign(_signed_areas(by))[:, None] * np.conj(np.roll(corners, -1, 1) - corners)
    for side in range(4):
        points = _cut(points, ((points - corners[:, side, None]) * inwards[:, side, None]).imag)
    return np.stack([points.real, points.imag], -1) + origin


def _cut(points: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """What is left of polygons [P, n] where `depths` [P, n], which are linear in position, are not negative."""
    next_points, next_depths = np.roll(points, -1, 1), np.roll(depths, -1, 1)
    crosses = depths * next_depths < 0
    crossings = points + (next_points - points) * (depths / np.where(crosses, depths - next_depths, np.inf))
    kept = np.stack([(depths >= 0) & (points != next_points), crosses], -1).reshape(len(points), 2 * points.shape[1])
    counts = kept.sum(1, keepdims=True)
    slots = np.cumsum(counts)[:, None] - counts + np.minimum(np.arange(counts.max(initial=1)), counts - 1)
    return np.append(np.stack([points, crossings], -1).reshape(kept.shape)[kept], 0)[slots]


def _as_complex(points: np.ndarray) -> np.ndarray:
    return points[..., 0] + 1j * points[..., 1]


def _signed_areas(polygons: np.ndarray) -> np.ndarray:
    x, y = np.moveaxis(polygons - polygons[:, :1], -1, 0)
    return (x[:, :-1] * y[:, 1:] - x[:, 1:] * y[:, :-1]).sum(1) / 2
