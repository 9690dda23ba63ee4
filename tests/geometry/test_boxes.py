import math

import jax
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from jaxrot import geometry
from jaxrot.geometry import BoxCoder, RectCoder
from tests.geometry.oracles import corners, polygon_iou, random_boxes

QUARTER = np.float32(math.pi / 2)


@pytest.fixture
def boxes():
    """Random boxes, and some on and beside every convention's boundaries."""
    boxes = random_boxes(np.random.default_rng(0), 200)
    edges = np.float32(np.arange(-8, 9) * math.pi / 4)
    boxes[:102, 4] = np.tile(np.r_[edges, np.nextafter(edges, 99), np.nextafter(edges, -99)], 2)
    return boxes


def test_a_positive_angle_is_clockwise_on_screen():
    quad = geometry.box_to_quad([10, 20, 4, 2, math.pi / 2])
    np.testing.assert_allclose(quad, [[11, 18], [11, 22], [9, 22], [9, 18]], atol=1e-5)


@pytest.mark.parametrize(
    ("convert", "back", "holds"),
    [
        (geometry.to_le90, geometry.to_le90, lambda w, h, a: (w >= h) & (a >= -QUARTER) & (a < QUARTER)),
        (geometry.to_le135, geometry.from_le135, lambda w, h, a: (w >= h) & (a >= -QUARTER / 2) & (a < 0.75 * math.pi)),
        (geometry.to_opencv, geometry.from_opencv, lambda w, h, a: (a > 0) & (a <= QUARTER)),
    ],
)
def test_conventions_keep_the_rectangle_and_their_range(boxes, convert, back, holds):
    converted = np.asarray(jax.jit(convert)(boxes))
    assert holds(*converted[:, 2:].T).all()
    assert polygon_iou(converted, boxes).min() > 0.9999
    np.testing.assert_array_equal(jax.jit(convert)(converted), converted)
    returned = np.asarray(jax.jit(back)(converted))
    assert (returned[:, 2] >= returned[:, 3]).all() and polygon_iou(returned, boxes).min() > 0.9999


@given(st.floats(-100, 100, width=32))
def test_wrapping_moves_by_whole_half_turns(angle):
    wrapped = float(jax.jit(geometry.wrap_angle)(angle))
    assert -QUARTER <= wrapped < QUARTER
    assert math.sin(wrapped - angle) == pytest.approx(0, abs=2e-5)


def test_quads_become_their_boxes_in_any_order_of_corners(boxes):
    quads = np.asarray(geometry.box_to_quad(boxes))
    np.testing.assert_allclose(quads, corners(boxes), atol=1e-4)
    for order in ([0, 1, 2, 3], [3, 2, 1, 0], [0, 2, 1, 3]):
        assert polygon_iou(geometry.quad_to_box(quads[:, order]), boxes).min() > 0.9999


def test_any_four_points_get_shapelys_least_rectangle():
    quads = np.random.default_rng(1).uniform(0, 100, (200, 4, 2))
    quads[0], quads[1, 1], quads[2] = 7.0, quads[1, 0], [[0, 0], [3, 4], [6, 8], [3, 4]]
    found = np.asarray(geometry.quad_to_box(quads))
    points = shapely.multipoints(quads)
    np.testing.assert_allclose(found[:, 2] * found[:, 3], shapely.area(shapely.oriented_envelope(points)), atol=0.01)
    assert shapely.contains(shapely.polygons(corners(found + np.array([0, 0, 1e-3, 1e-3, 0]))), points).all()
    np.testing.assert_allclose(found[2], [3, 4, 10, 0, math.atan2(4, 3)], atol=1e-5)


def test_enclosing_rectangles(boxes):
    rects = jax.jit(geometry.enclosing_rect)(boxes)
    np.testing.assert_allclose(rects, np.c_[corners(boxes).min(1), corners(boxes).max(1)], atol=1e-4)
    np.testing.assert_allclose(jax.jit(geometry.rect_to_box)(np.array([1, 2, 3, 8])), [2, 5, 2, 6, 0])
    assert geometry.quad_to_box([]).shape == (0, 5) and geometry.box_to_quad([]).shape == (0, 4, 2)


CODERS = [
    BoxCoder(),
    BoxCoder(stds=(0.1, 0.1, 0.2, 0.2, 0.5), angle_divisor=2 * math.pi, project=False),
    BoxCoder(edge_swap=False),
    BoxCoder(edge_swap=False, convention="opencv", project=False),
]


@pytest.mark.parametrize("coder", CODERS)
def test_decoding_undoes_encoding_and_a_match_codes_to_zero(coder, boxes):
    priors = boxes[::-1]
    encode = jax.jit(coder.encode)
    deltas = encode(priors, boxes)
    decoded = np.asarray(jax.jit(coder.decode)(priors, deltas))
    assert polygon_iou(decoded, boxes).min() > 0.999 and (decoded[:, 2] >= decoded[:, 3]).all()
    limit = math.pi / 4 if coder.edge_swap else math.pi / 2
    assert np.abs(deltas[:, 4] * coder.units[4]).max() <= limit + 1e-5
    assert np.abs(encode(boxes, boxes)).max() < 1e-5
    assert np.isfinite(encode(priors * np.float32([1, 1, 0, 1, 1]), boxes * np.float32([1, 1, 0, 0, 1]))).all()


def test_an_upright_anchor_codes_its_own_object_to_zero_in_every_convention():
    tall, as_le90 = np.float32([5, 5, 2, 6, 0]), np.float32([5, 5, 6, 2, -math.pi / 2])
    assert np.abs(jax.jit(lambda: [coder.encode(tall, as_le90) for coder in CODERS])()).max() < 1e-6


def test_mmrotates_conventions_rename_the_objects_sides_and_never_the_priors():
    prior, box = np.float32([0, 0, 2, 4, 0]), np.float32([1, 0, 8, 2, -1])
    le135, oc = (BoxCoder(edge_swap=False, convention=name) for name in ("le135", "oc"))
    encoded = jax.jit(lambda: [coder.encode(prior, box) for coder in (le135, oc)])()
    np.testing.assert_allclose(encoded[0], [0.5, 0, math.log(4), -math.log(2), math.pi - 1], atol=1e-6)
    np.testing.assert_allclose(encoded[1], [0.5, 0, 0, math.log(2), math.pi / 2 - 1], atol=1e-6)
    decoded = jax.jit(lambda: [le135.decode(prior, encoded[0]), oc.decode(prior, encoded[1])])()
    np.testing.assert_allclose(decoded, [box, box], atol=1e-5)


def test_deltas_worked_out_by_hand():
    # The prior's w axis points down. The box is 3 further down, and nearer to it with its sides swapped.
    prior, box = np.float32([10, 10, 6, 2, math.pi / 2]), np.float32([9, 13, 4, 3, 0.1])
    deltas = jax.jit(BoxCoder(stds=(0.1, 0.1, 0.2, 0.2, 0.5)).encode)(prior, box)
    np.testing.assert_allclose(deltas, [5, 5, math.log(0.5) / 0.2, math.log(2) / 0.2, 0.2], rtol=1e-5)
    prior, rect = np.float32([0, 0, 4, 8]), np.float32([0, 0, 8, 4])
    deltas = jax.jit(RectCoder().encode)(prior, rect)
    np.testing.assert_allclose(deltas, [0.5, -0.25, math.log(2), -math.log(2)], rtol=1e-5)
    decode = jax.jit(RectCoder().decode)
    np.testing.assert_allclose(decode(prior, deltas), rect, atol=1e-5)
    np.testing.assert_allclose(decode(prior, np.float32([0, 0, 99, 0])), [2 - 125, 0, 2 + 125, 8], rtol=1e-5)
