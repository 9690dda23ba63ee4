import functools
import math

import jax
import numpy as np
import pytest

from jaxrot import geometry, losses
from jaxrot.geometry import BoxCoder
from tests.geometry.oracles import polygon_iou

SHIP = np.float32([100, 100, 60, 10, 0.25])
constraint_loss = jax.jit(losses.constraint_loss, static_argnames="form")


def test_the_gates_close_exactly_at_alpha_and_beta():
    pred = SHIP + np.float32([3, 4, 6, -8, 0.5])  # the centre is 5 off, and the size 10
    under_5, under_10 = np.nextafter(np.float32([5, 10]), 0)
    for alpha, beta, expected in [(under_5, under_10, 21.5), (5, under_10, 14.5), (under_5, 10, 7.5), (5, 10, 0.5)]:
        assert constraint_loss(pred, SHIP, np.float32(alpha), np.float32(beta)) == pytest.approx(expected)
    gradient = jax.jit(jax.grad(losses.constraint_loss))
    np.testing.assert_array_equal(gradient(pred, SHIP, 5.0, 9.0), [0, 0, 1, -1, 1])
    np.testing.assert_array_equal(gradient(SHIP, SHIP, 0.0, 0.0), 0)


def test_the_90_degree_form_is_blind_to_a_quarter_turn_and_the_others_are_not():
    wrong = np.float32([[100, 100, 10, 60, 0.25], [100, 100, 60, 10, 0.25 + math.pi / 2]])
    np.testing.assert_allclose(polygon_iou(wrong, SHIP), 1 / 11, atol=1e-6)
    np.testing.assert_allclose(constraint_loss(wrong, SHIP, form="decoupled_90"), 0, atol=1e-6)
    assert constraint_loss(wrong, SHIP, form="decoupled_180").min() > 1.5
    assert constraint_loss(wrong, SHIP, 2.0, 3.0, form="coupled").min() > 1.5


@pytest.mark.parametrize(("form", "period"), [("decoupled_90", math.pi / 2), ("decoupled_180", math.pi)])
def test_the_angle_term_is_the_printed_one_and_never_negative(form, period):
    turns = np.linspace(-8, 8, 101)
    found = np.asarray(constraint_loss(SHIP + turns[:, None] * [0, 0, 0, 0, 1], SHIP, form=form))
    printed = np.minimum(np.abs(turns), period - np.abs(turns))
    np.testing.assert_allclose(found[printed >= 0], printed[printed >= 0], atol=1e-5)
    assert found.min() >= 0 and printed.min() < -1


def run(settings, priors, deltas, boxes, progress=0.0):
    loss = losses.build_box_loss(**settings)
    call = functools.partial(loss, loss.coder(BoxCoder()))
    return jax.jit(call)(*map(np.float32, (priors, deltas, boxes)), np.ones(len(boxes), bool), progress)


@pytest.mark.parametrize(
    ("settings", "convention"),
    [
        ({"name": "constraint"}, "le90"),
        ({"name": "constraint", "constraint": {"form": "decoupled_90"}}, "opencv"),
        ({"name": "constraint", "constraint": {"form": "coupled"}}, "opencv"),
        ({"name": "rsdet"}, "opencv"),
    ],
)
def test_modulated_losses_are_continuous_where_smooth_l1_jumps(settings, convention):
    boxes = np.tile(SHIP, (2000, 1))
    boxes[:, 4] = np.linspace(-math.pi, math.pi, len(boxes))  # the target turns full circle past a fixed prediction

    def largest_step(settings):
        return np.abs(np.diff(run(settings, SHIP, [0, 0, 0, 0, 1.2], boxes)[0])).max()

    assert largest_step(settings) < 0.01
    assert largest_step({"name": "smooth_l1", "beta": 1 / 9, "coder": convention}) > 1


def shifted(pixels):
    """Targets whose centre and width are each so many pixels from SHIP's."""
    return SHIP + np.outer(pixels, [1, 0, 1, 0, 0])


@pytest.mark.parametrize(
    ("gates", "radii"),
    [
        ({}, [5, 4, 3, 2, 1, 0]),
        ({"schedule": "G0"}, [1, 1, 1, 1, 1, 1]),
        ({"schedule": "G1"}, [2, 2, 2, 1, 1, 1]),
        ({"schedule": "G2", "scale": 2.0}, [6, 6, 4, 4, 2, 2]),
        ({"schedule": "G3"}, [4, 4, 3, 3, 2, 1]),
    ],
)
def test_schedules_follow_a_traced_step(gates, radii):
    loss, boxes = losses.build_box_loss(name="constraint", gates=gates), shifted(np.arange(8) + 0.5)

    def closed(step):
        flags = loss(loss.coder(BoxCoder()), SHIP, np.zeros(5), boxes, np.ones(8, bool), step / 42)[1]
        return flags["centre_gate_closed"].sum(), flags["size_gate_closed"].sum()

    for counts in jax.jit(jax.vmap(closed))(np.arange(43)):
        np.testing.assert_array_equal(counts, [*np.repeat(radii, 7), radii[-1]])


@pytest.mark.parametrize("name", ["constraint", "smooth_l1", "iou_smooth_l1", "rsdet"])
def test_fixed_gates_work_on_the_baselines_too(name):
    values, flags = run({"name": name, "gates": {"alpha": 2.0, "beta": 3.0}}, SHIP, np.zeros(5), shifted([2, 3, 4]))
    assert flags["centre_gate_closed"].tolist() == [1, 0, 0] and flags["size_gate_closed"].tolist() == [1, 1, 0]
    assert values[0] == 0 < values[1] < values[2]


def test_either_gate_works_alone():
    for gates, expected in [
        ({"alpha": 0.0}, (math.cos(0.25) + 6 * math.sin(0.25)) / 60),
        ({"beta": 0.0}, math.log(61 / 60)),
    ]:
        values, _ = run({"name": "constraint", "gates": gates}, SHIP, np.zeros(5), shifted([1]))
        assert values[0] == pytest.approx(expected, rel=1e-4)


def test_the_overlap_threshold_rises_from_a_half_to_three_quarters():
    overlaps = np.arange(0.475, 0.8, 0.05)
    boxes = np.array([[0, 0, 40 * overlap, 10, 0] for overlap in overlaps])
    loss = losses.build_box_loss(name="giou", gates={"schedule": "overlap"})
    call = jax.jit(functools.partial(loss, BoxCoder(), [0, 0, 40, 10, 0], np.zeros(5), boxes, np.ones(7, bool)))
    for part in range(6):
        values, flags = call((part + 0.5) / 6)
        np.testing.assert_allclose(values, np.where(np.arange(7) <= part, 1 - overlaps, 0), atol=1e-6)
        assert flags["overlap_gate_closed"].sum() == 6 - part


@pytest.mark.parametrize(
    ("form", "low", "high"), [("decoupled_90", 0.4, 0.6), ("coupled", 0, 0), ("decoupled_180", 0, 0)]
)
def test_the_rate_of_quarter_turn_errors_after_descent_from_square_anchors(form, low, high):
    """Each 6:1 box has deltas of its own to descend on, so an error that is left is the loss's and not a network's."""
    rng = np.random.default_rng(0)
    boxes = np.tile(SHIP, (1000, 1))
    boxes[:, 4] = rng.uniform(-math.pi / 2, math.pi / 2, len(boxes))
    loss = losses.build_box_loss(name="constraint", constraint={"form": form})
    coder, anchor = loss.coder(BoxCoder()), np.float32([100, 100, 25, 25, 0])

    def total(deltas):
        values, flags = loss(coder, anchor, deltas, boxes, np.ones(len(boxes), bool), 1.0)
        return values.sum(), flags["quarter_turn_errors"]

    @jax.jit
    def descend(deltas):
        deltas = jax.lax.fori_loop(0, 400, lambda _, d: d - 0.005 * jax.grad(total, has_aux=True)(d)[0], deltas)
        return total(deltas)[1], geometry.iou(coder.decode(anchor, deltas), boxes)

    wrong, overlap = map(np.asarray, descend(np.float32(rng.normal(0, 0.01, boxes.shape))))
    print(f"{form}: {wrong.mean():.1%} of the boxes end a quarter turn off")
    assert low <= wrong.mean() <= high
    np.testing.assert_array_equal(wrong, overlap < 0.5)
