import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrot import geometry
from tests.geometry.oracles import central_differences, polygon_iou, random_boxes

COUNT = 2000
gradients = jax.jit(jax.grad(lambda a, b: geometry.iou(a, b).sum(), argnums=(0, 1)))


def pairs(kind):
    rng = np.random.default_rng(0)
    a, b = random_boxes(rng, COUNT), random_boxes(rng, COUNT)
    if kind == "slivers":
        a[:, 2], a[:, 3] = rng.uniform(200, 1000, COUNT), rng.uniform(1, 3, COUNT)
        b = a + rng.normal(size=a.shape) * [0.5, 0.5, 20, 0.1, 0.003]
    elif kind == "nearly identical":
        b = a + rng.normal(size=a.shape) * 10.0 ** rng.integers(-7, -1, (COUNT, 1))
    elif kind == "sides swapped":
        b = a[:, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, math.pi / 2]
    elif kind == "parallel":
        b[:, 4] = a[:, 4]
    elif kind == "shared edges":
        a, b = (np.c_[rng.integers(1, 5, (COUNT, 4)), rng.integers(-2, 3, COUNT) * math.pi / 2] for _ in range(2))
    elif kind == "far from the origin":
        a[:, :2] += 30_000
        b[:, :2] += 30_000
    return np.float32(a), np.float32(b)


KINDS = ["random", "slivers", "nearly identical", "sides swapped", "parallel", "shared edges", "far from the origin"]


@pytest.mark.parametrize("kind", KINDS)
def test_iou_is_that_of_shapely_either_way_round(kind):
    a, b = pairs(kind)
    expected = polygon_iou(a, b)
    for found in (geometry.iou(a, b), geometry.iou(b, a)):
        np.testing.assert_allclose(found, expected, atol=1e-4)
        assert found.min() >= 0 and found.max() <= 1
    assert np.abs(gradients(a, b)).max() < 2000  # no spike, however parallel the edges


LONG = (339.15, 230.95, 308.218364151133, 33.12346705650146, 1.5331517813945545)
LARGE = (151.008, 436.2173, 302.0159, 313.7347, 3.1184)
REPORTED = [  # inputs that broke the rotated IoU of mmcv, detectron2 or Rotated_IoU
    ((0, 0, 180.6422271729, 136.3633728027, 0.9559648633), (0, 0, 180.6422271729, 136.3633728027, 0.9559648633), 1),
    *[(LONG, (*LONG[:2], LONG[2] + d, *LONG[3:]), 1 - abs(d) / max(LONG[2], LONG[2] + d)) for d in range(-20, 21)],
    *[
        (
            (296.6620178222656, 458.73883056640625, 23.515729904174805, 47.677001953125, sign * 0.00153504608),
            (296.66201, 458.73882, 23.51573, 47.67702, math.radians(sign * 0.087951)),
            1,
        )
        for sign in (1, -1)
    ],
    ((135.07, 406.72, 7.9445e-7, 1971.1, 1.7708), LARGE, 0),
    ((135.07, 406.72, 7.9445e-7, 1.9711e10, 1.7708), LARGE, 0),
    ((0, 0, 5, 10, math.pi / 6), (0, 0, 10, 5, math.pi / 3), 0.4058),
    ((0, 0, 2, 2, 0), (0, 2, 2, 2, 0), 0),
    ((0, 0, 2, 2, math.pi / 4), (0, 0, 2, 2, math.pi / 4), 1),
    ((160, 153, 230, 23, math.radians(37)), (190, 127, 80, 21, math.radians(46)), 0),
    ((160, 153, 230, 23, math.radians(-37)), (190, 127, 80, 21, math.radians(-46)), 0.2655),
]


def test_inputs_that_broke_other_libraries():
    a, b, expected = map(np.float32, zip(*REPORTED, strict=True))
    np.testing.assert_allclose(geometry.iou(a, b), expected, atol=1e-4)
    np.testing.assert_allclose(geometry.iou(b, a), expected, atol=1e-4)
    assert np.isfinite(gradients(a, b)).all()


def test_the_gradient_is_that_of_shapely_by_finite_differences():
    a, b = pairs("random")
    by_a, by_b = (np.asarray(gradient)[:200] for gradient in gradients(a, b))
    a, b = np.float64(a[:200]), np.float64(b[:200])
    assert (np.abs(by_a) > 1e-3).any(axis=1).sum() > 100
    np.testing.assert_allclose(by_a, central_differences(lambda a: polygon_iou(a, b), a, 1e-4), atol=1e-4)
    np.testing.assert_allclose(by_b, central_differences(lambda b: polygon_iou(a, b), b, 1e-4), atol=1e-4)


def test_empty_boxes_have_no_overlap_and_finite_gradients():
    a, b = pairs("nearly identical")
    a[::2, 2], a[1::2, 2:4], b[::3, 2:4], b[1::3, 2:4] = 0, 0, 0, 1e-12
    assert not geometry.iou(a, b).any()
    assert np.isfinite(gradients(a, b)).all()


def test_disjoint_boxes_give_exactly_zero_and_enclosed_ones_tie_exactly():
    a, b = pairs("random")
    assert not np.asarray(geometry.iou(a, b))[polygon_iou(a, b) == 0].any()
    a[:, 2:4], b[:, 2:4] = (3.3, 1.7), (250.1, 260.7)
    assert len(np.unique(geometry.iou(a, b))) == 1


box = st.tuples(*[st.floats(-20, 20)] * 2, *[st.floats(1, 50)] * 2, st.floats(-4, 4))


@given(box, box, st.floats(-3, 3), st.floats(0.01, 100))
def test_iou_is_unchanged_when_the_scene_turns_and_scales(a, b, turn, scale):
    def moved(x, y, w, h, angle):
        centre = complex(x, y) * scale * np.exp(1j * turn)
        return np.array([centre.real, centre.imag, w * scale, h * scale, angle + turn])

    assert geometry.iou(moved(*a), moved(*b)) == pytest.approx(polygon_iou(a, b), abs=1e-4)


def test_pairwise_and_upright_iou():
    a, b = (boxes[:count] for boxes, count in zip(pairs("random"), (7, 9), strict=True))
    np.testing.assert_allclose(geometry.pairwise_iou(a, b), polygon_iou(a[:, None], b), atol=1e-5)
    a[:, 4] = b[:, 4] = 0
    rects_a, rects_b = (np.c_[x[:, :2] - x[:, 2:4] / 2, x[:, :2] + x[:, 2:4] / 2] for x in (a, b))
    np.testing.assert_allclose(geometry.rect_iou(rects_a[:, None], rects_b), polygon_iou(a[:, None], b), atol=1e-5)


def test_lists_integers_and_empty_inputs():
    assert geometry.iou([0, 0, 4, 2, 0], [1, 0, 4, 2, 0]) == pytest.approx(0.6)
    assert geometry.pairwise_iou([], [[0, 0, 4, 2, 0]]).shape == (0, 1)
    with pytest.raises(ValueError, match=r"\[\.\.\., 5\], got \[3, 4\]"):
        geometry.iou(np.ones((3, 4)), np.ones((3, 5)))
