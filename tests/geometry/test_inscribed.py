import math

import jax
import numpy as np
import pytest
import shapely
from hypothesis import example, given
from hypothesis import strategies as st

from jaxrot.geometry import GlidingCoder, MidpointCoder
from tests.geometry.oracles import corners, polygon_iou, random_boxes

ANCHOR = np.float32([0, 0, 64, 64])
NEARLY_UPRIGHT = np.float32([32, 32, 60, 20, 0.003])  # its short sides are level within 0.1 pixels, its long ones not

_PLACE, _SIDE = st.floats(-200, 1200), st.floats(2, 900)
_TILT = st.floats(-7, 7) | st.builds(lambda k, d: k * math.pi / 2 + d, st.integers(-2, 2), st.floats(-0.02, 0.02))
BOXES = st.tuples(_PLACE, _PLACE, _SIDE, _SIDE, _TILT).map(np.float32)


def rects_around(boxes):
    return shapely.bounds(shapely.polygons(corners(boxes)))


def corner_distance(a, b):
    return shapely.hausdorff_distance(shapely.multipoints(corners(a)), shapely.multipoints(corners(b)))


@jax.jit
def through_midpoints(box):
    return MidpointCoder().decode(ANCHOR, MidpointCoder().encode(ANCHOR, box))


@jax.jit
def through_glides(rect, box):
    return GlidingCoder(upright_ratio=1.0).decode(rect, GlidingCoder().encode(box))


@pytest.mark.parametrize(
    ("box", "deltas", "encodes"),
    [
        ([40, 30, 60, 20, 0.5], [0.125, -0.03125, -0.02783, -0.32337, -0.69190, 0.24211], True),
        ([32, 32, 60, 20, 0], [0, 0, -0.06454, -1.16315, 1, 1], True),
        ([32, 32, 60, 20, 0], [0, 0, -0.06454, -1.16315, 3, 9], False),  # no corner leaves its side
        ([38.4, 19.2, 87.42592, 21.96976, -0.53577], [0.1, -0.2, 0.3, -0.4, 0.5, -0.6], False),  # a parallelogram
    ],
)
def test_midpoint_offsets_of_worked_examples(box, deltas, encodes):
    np.testing.assert_allclose(jax.jit(MidpointCoder().decode)(ANCHOR, np.float32(deltas)), box, atol=1e-3)
    if encodes:
        np.testing.assert_allclose(jax.jit(MidpointCoder().encode)(ANCHOR, np.float32(box)), deltas, atol=1e-5)


@given(BOXES)
@example(NEARLY_UPRIGHT)
def test_midpoint_offsets_give_the_box_back(box):
    found = np.asarray(through_midpoints(box))
    assert found[2] >= found[3] and abs(found[4]) <= np.float32(math.pi / 2)
    assert corner_distance(found, box) < 0.15  # a box within 0.1 pixels of upright becomes its enclosing rect


def test_mmrotates_ties_are_its_rule_for_each_corner_and_can_make_a_line():
    boxes = random_boxes(np.random.default_rng(0), 300)
    boxes[:200, 4] = np.tile([0, -math.pi / 2], 100) + np.linspace(-0.03, 0.03, 200)
    boxes[0] = NEARLY_UPRIGHT
    coder = MidpointCoder(stds=(1.0,) * 6, mmrotate_ties=True)
    deltas = np.asarray(jax.jit(coder.encode)(ANCHOR, boxes))
    for box, (*_, top, right) in zip(boxes, deltas, strict=True):
        x, y = (corners(box) - box[:2]).T
        wanted = x[y <= y.min() + 0.1].max() / np.ptp(x), y[x >= x.max() - 0.1].max() / np.ptp(y)
        np.testing.assert_allclose((top, right), wanted, atol=1e-5)
    assert polygon_iou(jax.jit(coder.decode)(ANCHOR, deltas[0]), NEARLY_UPRIGHT) < 0.01


def test_glides_and_ratios_are_those_of_the_corners():
    boxes = random_boxes(np.random.default_rng(1), 100)
    boxes[:4, 4] = np.arange(-2, 2) * math.pi / 2
    shares = np.asarray(jax.jit(GlidingCoder().encode)(boxes))
    np.testing.assert_allclose(shares[:4], 1, atol=1e-6)
    for box, found in zip(boxes[4:], shares[4:], strict=True):
        x, y = ((corners(box) - corners(box).min(axis=0)) / np.ptp(corners(box), axis=0)).T
        glides = x[y.argmin()], y[x.argmax()], 1 - x[y.argmax()], 1 - y[x.argmin()]
        np.testing.assert_allclose(found, [*glides, shapely.polygons(np.c_[x, y]).area], atol=2e-5)


@given(BOXES)
def test_glides_give_the_box_back(box):
    assert corner_distance(through_glides(np.float32(rects_around(box)), box), box) < 0.01


def test_the_least_area_is_shapelys_for_corners_that_make_no_rectangle():
    found = jax.jit(GlidingCoder(least_area=True).decode)(np.float32([10, 0, 30, 40]), [0.25, 0.8, 0.1, 0.9, 0.4])
    wanted = shapely.oriented_envelope(shapely.polygons([[15, 0], [30, 32], [28, 40], [10, 4]]))
    assert shapely.hausdorff_distance(shapely.polygons(corners(found)), wanted) < 1e-4


def test_a_high_ratio_or_a_rect_without_area_overrules_the_glides():
    rects = np.float32([[0, 0, 20, 40], [0, 0, 20, 40], [5, 5, 5, 5]])
    shares = np.float32([[0.5] * 4 + [0.81], [0.5] * 4 + [0.79], [0.5] * 5])
    upright, diamond, point = np.asarray(jax.jit(GlidingCoder().decode)(rects, shares))
    assert corner_distance(upright, [10, 20, 20, 40, 0]) < 1e-4
    np.testing.assert_allclose(diamond[:4], [10, 20, 500**0.5, 500**0.5], rtol=1e-6)
    np.testing.assert_allclose(point[:4], [5, 5, 1e-3, 1e-3], rtol=1e-4)
