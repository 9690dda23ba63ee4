"""Independent float64 references for the geometry and loss tests."""

import numpy as np
import shapely


def corners(boxes):
    boxes = np.asarray(boxes, np.float64)
    x, y, w, h, angle = np.moveaxis(boxes, -1, 0)[..., None]
    points = x + 1j * y + (w * [-1, 1, 1, -1] + 1j * h * [-1, -1, 1, 1]) / 2 * np.exp(1j * angle)
    return np.stack([points.real, points.imag], axis=-1)


def polygon_iou(a, b):
    a, b = shapely.polygons(corners(a)), shapely.polygons(corners(b))
    shared = shapely.area(shapely.intersection(a, b, grid_size=1e-9))  # on a grid, coincident edges are safe
    return shared / (shapely.area(a) + shapely.area(b) - shared)


def random_boxes(rng, count, spread=60.0, sides=(4.0, 60.0)):
    parts = rng.uniform(0, spread, (count, 2)), rng.uniform(*sides, (count, 2)), rng.uniform(-7, 7, (count, 1))
    return np.concatenate(parts, axis=1).astype(np.float32)


def central_differences(function, points, step=1e-6):
    """The gradient [N, K] of a row-wise function [N, K] -> [N]."""
    moves = step * np.eye(points.shape[1])
    return np.stack([np.asarray(function(points + d)) - np.asarray(function(points - d)) for d in moves], 1) / (
        2 * step
    )
