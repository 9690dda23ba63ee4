"""Settles IoUs that equal a threshold but for floating-point error.

Corners with one decimal can overlap by exactly 0.75, and one such pair moves a class's AP in the fourth decimal.
Rounding then decides the hit in any program. To give DOTA's official figures, these few pairs are computed again in
DOTA_devkit's order of operations: each outline is a fan of signed triangles about the image's origin.
"""

from collections.abc import Sequence

import numpy as np

from jaxrot.evaluation.protocols import IOU_THRESHOLDS

Point = Sequence[float]
NEAR = 1e-10
_ZERO = 1e-8  # the devkit's tolerance
_ORIGIN = (0.0, 0.0)


def settle_ties(ious: np.ndarray, truths: np.ndarray, quads: np.ndarray, as_devkit: bool) -> np.ndarray:
    """The `ious` [P] of two sets of corners [P, 4, 2], with near ties made exact or, if `as_devkit`, rounded its way.

    A tie that the arithmetic met exactly, as with whole pixels, stays one: the protocol's own rule decides it.
    """
    ious = ious.copy()
    for threshold in IOU_THRESHOLDS:
        for p in np.flatnonzero((np.abs(ious - threshold) < NEAR) & (ious != threshold)):
            ious[p] = fan_iou(truths[p].tolist(), quads[p].tolist()) if as_devkit else threshold
    return ious


def fan_iou(first: list[Point], second: list[Point]) -> float:
    """The IoU of two simple polygons."""
    first, second = (outline[::-1] if _area(outline) < 0 else outline for outline in (first, second))
    shared = 0.0
    for edge in _edges(first):
        for other in _edges(second):
            shared += _shared_by_triangles(edge, other)
    return shared / (abs(_area(first)) + abs(_area(second)) - shared)


def _shared_by_triangles(edge: tuple[Point, Point], other: tuple[Point, Point]) -> float:
    """The area common to the triangles that two edges make with the origin: negative if they turn opposite ways."""
    turn, other_turn = _sign(_side(_ORIGIN, *edge)), _sign(_side(_ORIGIN, *other))
    if not turn * other_turn:
        return 0.0
    outline = [_ORIGIN, *edge[::turn]]
    for start, end in _edges([_ORIGIN, *other[::other_turn]]):
        outline = _clip(outline, start, end)
    return turn * other_turn * abs(_area(outline))


def _clip(outline: list[Point], start: Point, end: Point) -> list[Point]:
    """The part of an outline on the positive side of a line, without repeated points."""
    points: list[Point] = []
    for p, q in _edges(outline):
        s, t = _side(start, end, p), _side(start, end, q)
        if _sign(s) > 0:
            points.append(p)
        if _sign(s) != _sign(t):
            points.append([(u * t - v * s) / (t - s) for u, v in zip(p, q, strict=True)])
    points = [p for k, p in enumerate(points) if not k or _differ(p, points[k - 1])]
    while len(points) > 1 and not _differ(points[-1], points[0]):
        points.pop()
    return points


def _edges(outline: list[Point]) -> list[tuple[Point, Point]]:
    return list(zip(outline, outline[1:] + outline[:1], strict=True))


def _area(outline: list[Point]) -> float:
    twice = 0.0
    for p, q in _edges(outline):  # not `sum`, which from Python 3.12 on compensates for rounding
        twice += p[0] * q[1] - p[1] * q[0]
    return twice / 2


def _side(start: Point, end: Point, p: Point) -> float:
    return (end[0] - start[0]) * (p[1] - start[1]) - (p[0] - start[0]) * (end[1] - start[1])


def _sign(value: float) -> int:
    return (value > _ZERO) - (value < -_ZERO)


def _differ(p: Point, q: Point) -> bool:
    return bool(_sign(p[0] - q[0]) or _sign(p[1] - q[1]))
