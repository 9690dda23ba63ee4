import math

import jax
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrot import losses
from jaxrot.losses.sparse import sum_over_positives
from tests.geometry.oracles import central_differences
from tests.losses import references as ref

skew_iou = jax.jit(losses.gaussian_skew_iou)


def test_gaussian_skew_iou_at_known_values():
    turned = np.array([[0, 0, 6, 1, math.radians(angle)] for angle in (0, 5, 10, 45, 90)])
    np.testing.assert_allclose(skew_iou(turned, turned[0]), [1, 0.959320, 0.861134, 0.367279, 0.264706], atol=2e-6)
    assert skew_iou(np.array([0, 0, 7, 2, 0.4]), np.array([9, 9, 5, 3, -0.2])) == pytest.approx(0.796413, abs=2e-6)


box = st.tuples(st.just(0.0), st.just(0.0), st.floats(0.5, 2000), st.floats(0.5, 2000), st.floats(-4, 4)).map(np.array)


@given(box, box)
def test_gaussian_skew_iou_is_the_matrix_form_even_for_slivers(a, b):
    a, b = (np.float64(np.float32(x)) for x in (a, b))
    assert skew_iou(a, b) == pytest.approx(3 * ref.kalman_iou(a, b), rel=1e-3)
    assert skew_iou(a, a[[0, 1, 3, 2, 4]] + [0, 0, 0, 0, math.pi / 2]) == pytest.approx(1, abs=1e-4)


def test_eas_jumps_at_beta_by_half_its_iou_term_unless_continuous():
    residuals, pred, target = (
        np.float32([1 - 1e-6, 1]),
        np.float32([0, 0, 6, 1, math.pi / 4]),
        np.float32([0, 0, 6, 1, 0]),
    )
    eas = jax.jit(losses.eas_loss, static_argnames="continuous")
    assert np.diff(eas(residuals, pred, target))[0] == pytest.approx(-math.log(0.367279) / 18, abs=1e-5)
    assert np.diff(eas(residuals, pred, target, continuous=True))[0] == pytest.approx(0, abs=1e-5)


def test_the_iou_family_on_upright_boxes_worked_out_by_hand():
    # They share 2 of a union of 14, in a rectangle of 5 × 4.
    pred, target = np.float32([2, 1, 4, 2, 0]), np.float32([4, 2, 2, 4, 0])
    family = (losses.iou_loss, losses.giou_loss, losses.diou_loss, losses.ciou_loss)
    aspect = (2 / math.pi * (math.atan(2) - math.atan(0.5))) ** 2
    diou = 6 / 7 + 5 / 41
    expected = [6 / 7, 6 / 7 + 6 / 20, diou, diou + aspect**2 / (6 / 7 + aspect)]
    np.testing.assert_allclose(jax.jit(lambda a, b: [f(a, b) for f in family])(pred, target), expected, rtol=1e-5)


@pytest.mark.parametrize("gamma", [0.0, 0.5, 2.0])
def test_focal_loss_is_optaxs_and_has_the_right_gradient(gamma):
    logits, truth = np.tile([-80.0, -9, -1, 0, 0.3, 7, 80], 2), np.repeat([False, True], 7)

    def plain(logits):
        right = 1 / (1 + np.exp(np.where(truth, -1, 1) * logits[:, 0]))
        return -np.where(truth, 0.25, 0.75) * (1 - right) ** gamma * np.log(right)

    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(lambda x, t: losses.focal_loss(x, t, 0.25, gamma))))(
        logits, truth
    )
    expected = jax.jit(
        lambda: optax.sigmoid_focal_loss(np.float32(logits), np.float32(truth), alpha=0.25, gamma=gamma)
    )()
    np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(gradients, central_differences(plain, logits[:, None])[:, 0], atol=1e-5)


@pytest.mark.parametrize("chunk", [8, 0])
def test_the_sparse_sum_drops_no_positive_however_many_chunks_it_takes(target, chunk):
    rng = np.random.default_rng(0)
    deltas, weights = rng.normal(size=(3, 50, 2)), rng.normal(size=50)

    def loss(index, chosen, real):
        return real * jax.numpy.asarray(weights)[index] * (chosen**3).sum(-1), {"count": 1.0 * real}

    run = jax.jit(jax.value_and_grad(lambda d, p: sum_over_positives(loss, d, p, chunk), has_aux=True))
    for shares in ([0, 0, 0], [0, 0.1, 0.5], [1, 0.3, 1]):
        positive = rng.random((3, 50)) < np.array(shares)[:, None]
        (value, flags), gradient = run(deltas, positive)
        assert value == pytest.approx((positive * weights * (deltas**3).sum(-1)).sum(), rel=1e-5)
        assert flags["count"] == positive.sum()
        np.testing.assert_allclose(gradient, (positive * weights)[..., None] * 3 * deltas**2, rtol=1e-5)
