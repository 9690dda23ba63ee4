from functools import cache, partial

import jax
import numpy as np
import pytest

from data_pipeline.errors import InputError
from jaxrot.devices.mesh import check_batch_size, data_mesh, replicate, to_host
from jaxrot.models.backbones.resnet.network import ResNet
from jaxrot.models.layers import LayerFactory
from jaxrot.training.optimizer import Optimizer
from jaxrot.training.step import Clock, TrainStep
from tests.training import stand_in


@cache
def compiled(coupled, accumulate):
    step = TrainStep(
        stand_in.StandIn(coupled), stand_in.augment, Optimizer(weight_decay=0.1), stand_in.trainable, accumulate
    )
    return step.initial_state(stand_in.initial_variables()), step.jit(data_mesh())


def take_step(*, coupled=True, accumulate=1, seed=0, step=0, corner=None):
    before, function = compiled(coupled, accumulate)
    clock = Clock(np.uint32(seed), np.int32(step), np.float32(0.25), np.float32(0.1))
    batch = stand_in.batch_at(0, 8, corner)
    return before, *to_host(function(replicate(before, data_mesh()), batch, clock, np.zeros(8, np.int32)))


def test_frozen_parameters_are_neither_moved_nor_decayed():
    before, after, outcome = take_step()
    moved = jax.tree.map(lambda a, b: bool((a != b).any()), before, after)
    assert moved["params"].pop("frozen") == {"kernel": False, "bias": False}
    assert all(jax.tree.leaves(moved))
    assert not any(path.startswith("frozen") for path in after["optimizer"]["momentum"])
    assert outcome.metrics["loss"] == pytest.approx(outcome.metrics["fit"] + outcome.metrics["root"])
    assert outcome.metrics["progress"] == 0.25


def test_randomness_follows_from_the_seed_and_the_step():
    draws = [
        take_step(seed=seed, step=step)[2].metrics["train_draw"] for seed, step in [(0, 1), (0, 1), (0, 2), (1, 0)]
    ]
    assert draws[0] == draws[1]
    assert len({float(draw) for draw in draws}) == 3


@pytest.mark.parametrize("corner, loss_is_finite", [(stand_in.BAD_LOSS, False), (stand_in.BAD_GRADIENT, True)])
def test_a_non_finite_step_changes_nothing(corner, loss_is_finite):
    before, after, outcome = take_step(corner=corner)
    assert not outcome.finite
    assert np.isfinite(outcome.metrics["loss"]) == loss_is_finite
    jax.tree.map(np.testing.assert_array_equal, after, before)


def test_accumulation_gives_the_whole_batchs_update():
    _, whole, whole_outcome = take_step(coupled=False)
    _, parts, parts_outcome = take_step(coupled=False, accumulate=4)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), parts, whole)
    assert parts_outcome.metrics["loss"] == pytest.approx(whole_outcome.metrics["loss"], rel=1e-5)


def test_running_statistics_move_once_per_micro_batch():
    before, after, _ = take_step(accumulate=2)
    params, expected = before["params"], before["batch_stats"]["norm"]["mean"]
    images = stand_in.batch_at(0, 8).images.reshape(8, -1) / 255
    features = (images @ params["frozen"]["kernel"] + params["frozen"]["bias"]) @ params["hidden"]["kernel"]
    for first in range(2):
        expected = 0.9 * expected + 0.1 * features[first::2].mean(0)
    np.testing.assert_allclose(after["batch_stats"]["norm"]["mean"], expected, atol=2e-3)  # The pixels have noise.


@pytest.mark.parametrize("size, accumulate, devices, advice", [(6, 1, 4, "to 4 or 8."), (4, 2, 4, "to 8.")])
def test_a_batch_that_does_not_divide_is_refused_with_the_nearest_that_do(size, accumulate, devices, advice):
    with pytest.raises(InputError, match=advice):
        check_batch_size(size, accumulate, devices)


def test_rematerialisation_keeps_the_variables_and_stores_less_for_the_backward_pass():
    def shapes(remat):
        backbone, images = (
            ResNet(LayerFactory(False, np.float32), 18, 8, remat=remat),
            np.zeros((2, 256, 256, 3), np.float32),
        )
        variables = jax.eval_shape(backbone.init, jax.random.key(0), images)
        forward = partial(backbone.apply, x=images, train=True, mutable=["batch_stats"])
        stored = jax.eval_shape(lambda variables: jax.vjp(forward, variables)[1], variables)
        return variables, sum(value.size for value in jax.tree.leaves(stored))

    (plain, stored_plain), (remat, stored_remat) = shapes(False), shapes(True)
    assert remat == plain
    assert stored_remat < 0.6 * stored_plain
