"""Between boxes (cx, cy, w, h, θ) and their corners, by the convention of `jaxrot.geometry`.

Labels and detections are NumPy arrays in float64, and are handled without importing JAX. The functions of an `Array`
compute with the library of the array that they are given, so `jaxrot.geometry` compiles them too.

Where objects have headings, the edge from a quad's first corner to its second is the front. Any affine map keeps that.
"""

from typing import Any

import numpy as np

Array = Any  # of NumPy or of JAX


def box_corners(boxes: Array) -> Array:
    """[..., 5] -> corners [..., 4, 2], clockwise on screen from the one that is top left when θ = 0."""
    xp = boxes.__array_namespace__()
    x, y, w, h, angle = (boxes[..., k, None] for k in range(5))
    u, v = w * xp.asarray([-0.5, 0.5, 0.5, -0.5]), h * xp.asarray([-0.5, -0.5, 0.5, 0.5])
    cos, sin = xp.cos(angle), xp.sin(angle)
    return xp.stack([x + u * cos - v * sin, y + u * sin + v * cos], axis=-1)


def least_rectangles(quads: Array) -> Array:
    """Four points [..., 4, 2], in any order -> the box of least area around them [..., 5], with either side as w."""
    # The least rectangle lies along an edge of the convex hull, and each of those joins one of the six pairs.
    xp = quads.__array_namespace__()
    origin = quads[..., 0, :]
    offsets = quads - origin[..., None, :]
    x, y = offsets[..., 0], offsets[..., 1]
    start, end = np.triu_indices(4, 1)
    angle = xp.arctan2(y[..., end] - y[..., start], x[..., end] - x[..., start])  # [..., 6]
    u, v = turn_vector(x[..., None, :], y[..., None, :], -angle[..., None])  # [..., 6, 4]
    w, h = xp.ptp(u, axis=-1), xp.ptp(v, axis=-1)
    dx, dy = turn_vector(u.min(-1) + w / 2, v.min(-1) + h / 2, angle)
    boxes = xp.stack([origin[..., :1] + dx, origin[..., 1:] + dy, w, h, angle], axis=-1)
    return xp.take_along_axis(boxes, xp.argmin(w * h, axis=-1)[..., None, None], axis=-2)[..., 0, :]


def turn_vector(x: Array, y: Array, angle: Array) -> tuple[Array, Array]:
    """(x, y) turned clockwise on screen by `angle`."""
    xp = angle.__array_namespace__()
    cos, sin = xp.cos(angle), xp.sin(angle)
    return x * cos - y * sin, x * sin + y * cos


def le90_boxes(quads: np.ndarray) -> np.ndarray:
    """Four points [N, 4, 2] -> their least rectangles [N, 5], with w ≥ h and θ in [−π/2, π/2)."""
    x, y, w, h, angle = least_rectangles(quads).T
    angle = (angle + (w < h) * np.pi / 2) % np.pi
    return np.column_stack([x, y, np.maximum(w, h), np.minimum(w, h), angle - np.pi * (angle >= np.pi / 2)])


def quad_headings(quads: Array) -> Array:
    """[..., 4, 2] -> the direction [...] from the centre to the middle of the first edge, as θ is, in [−π, π)."""
    xp = quads.__array_namespace__()
    ahead = (quads[..., 0, :] - quads[..., 3, :]) + (quads[..., 1, :] - quads[..., 2, :])
    angle = xp.arctan2(ahead[..., 1], ahead[..., 0])
    return xp.where(angle >= np.pi, -angle, angle)


def front_first(quads: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """Renumbers the corners of quads [N, 4, 2], so that the edge that best faces each of `headings` [N] is first."""
    options = quads[:, (np.arange(4)[:, None] + np.arange(4)) % 4]  # [N, 4, 4, 2]
    return options[np.arange(len(quads)), np.cos(quad_headings(options) - headings[:, None]).argmax(1)]
