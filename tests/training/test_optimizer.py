import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrot.config.train import defaults
from jaxrot.models.layers.basis import steerable_basis
from jaxrot.training.muon import orthogonalise
from jaxrot.training.optimizer import Optimizer
from jaxrot.training.schedule import Schedule

SHAPES = {"conv/kernel": (3, 4), "backbone/weights": (5,), "conv/bias": (4,), "norm/scale": (4,)}
RATES = (0.1, 0.3, 0.05, 0.2)
GRADIENT_SIZES = (0.1, 30.0, 0.2, 5.0)  # The second and the last are clipped.


def by_the_book(optimizer, params, gradients):
    """The update rules in PyTorch's documentation, after clip_grad_norm_, in float64."""
    params = {name: value.astype(float) for name, value in params.items()}
    first, second = dict.fromkeys(params, 0.0), dict.fromkeys(params, 0.0)
    for t, (full_rate, step) in enumerate(zip(RATES, gradients, strict=True), 1):
        step = {name: g * (optimizer.bias_gradient_factor if name == "conv/bias" else 1) for name, g in step.items()}
        norm = math.sqrt(sum((g.astype(float) ** 2).sum() for g in step.values()))
        for name, p in params.items():
            g = step[name] * min(1, optimizer.clip_norm / (norm + 1e-6))
            rate = full_rate * (optimizer.plain_rate_factor if name == "conv/kernel" else 1)
            if optimizer.kind == "sgd":
                first[name] = 0.9 * first[name] + g + optimizer.weight_decay * p
                p -= rate * first[name]
            else:
                if name in ("conv/kernel", "backbone/weights"):
                    p *= 1 - rate * optimizer.weight_decay
                first[name] = 0.9 * first[name] + 0.1 * g
                second[name] = 0.999 * second[name] + 0.001 * g**2
                p -= rate * first[name] / (1 - 0.9**t) / (np.sqrt(second[name] / (1 - 0.999**t)) + 1e-8)
    return params, norm


@pytest.mark.parametrize("kind, factor", [("sgd", 1.0), ("sgd", 2.0), ("adamw", 1.0), ("adamw", 0.5)])
def test_updates_follow_pytorch(kind, factor):
    draw = np.random.default_rng(0)

    def arrays(size):
        return {name: (size * draw.normal(size=shape)).astype(np.float32) for name, shape in SHAPES.items()}

    optimizer = Optimizer(kind, weight_decay=0.1, clip_norm=3.0, bias_gradient_factor=factor, plain_rate_factor=factor)
    params, gradients = arrays(1.0), [arrays(size) for size in GRADIENT_SIZES]
    expected, expected_norm = by_the_book(optimizer, params, gradients)

    state, update = optimizer.init(params), jax.jit(optimizer.update)
    for step, (rate, gradient) in enumerate(zip(RATES, gradients, strict=True)):
        params, state, norm = update(params, gradient, state, step, rate)
    assert norm == pytest.approx(expected_norm, rel=1e-5)
    for name in SHAPES:
        np.testing.assert_allclose(params[name], expected[name], atol=2e-5)


def schedule(tiles=4000, **settings):
    train = defaults()
    train.update(settings)
    return Schedule.from_config(train, tiles)


def test_a_cosine_can_start_late_and_end_above_zero():
    run = schedule(schedule="cosine", steps=100, warmup_share=0.0, learning_rate=2.0, cosine_from=0.5, cosine_end=0.05)
    assert [run.learning_rate(step) for step in (0, 50, 75, 100)] == pytest.approx([2.0, 2.0, 1.05, 0.1])


def test_the_default_is_mmrotates_1x_schedule():
    run = schedule()  # 1,000 steps an epoch
    assert run.steps == 12_000
    expected = {0: 1 / 3, 250: 2 / 3, 500: 1, 7999: 1, 8000: 0.1, 10_999: 0.1, 11_000: 0.01, 11_999: 0.01}
    assert {step: run.learning_rate(step) / 0.01 for step in expected} == pytest.approx(expected)


@given(st.sampled_from(["steps", "cosine"]), st.integers(0, 1199))
def test_the_whole_schedule_scales_with_the_steps(kind, step):
    short, full = schedule(schedule=kind, steps=1200), schedule(schedule=kind)
    assert short.learning_rate(step) == pytest.approx(full.learning_rate(10 * step))


def test_cosine_falls_from_the_peak_to_zero():
    run = schedule(schedule="cosine", steps=100, warmup_share=0.0, learning_rate=2.0)
    assert [run.learning_rate(step) for step in (0, 50, 100)] == pytest.approx([2, 1, 0])


def test_the_rate_follows_the_batch_size_unless_it_is_set():
    assert schedule(batch_size=16).peak == pytest.approx(0.04)
    assert schedule(batch_size=16, optimizer="adamw").peak == pytest.approx(0.02)
    assert schedule(batch_size=16, learning_rate=0.005).peak == 0.005


def test_muon_equalises_a_hidden_kernels_singular_values_and_leaves_the_rest_to_adamw():
    others = ("backbone/conv1/kernel", "head/stages_0/boxes/kernel", "pyramid/output3/weights", "head/fc1/bias")
    draw = np.random.default_rng(0)
    left, _, right = np.linalg.svd(draw.normal(size=(72, 16)), full_matrices=False)
    gradient = np.float32(left * np.geomspace(1, 0.02, 16) @ right).reshape(3, 3, 8, 16)
    gradients = dict.fromkeys(("pyramid/output3/kernel", *others), gradient)
    params = jax.tree.map(np.zeros_like, gradients)

    def moved(kind):
        optimizer = Optimizer(kind, plain_rate_factor=0.5, output_layers=("boxes",))
        return jax.jit(optimizer.update)(params, gradients, optimizer.init(params), 0, 1.0)[0]

    muon, adamw = moved("muon"), moved("adamw")
    in_own_basis = -left.T @ np.reshape(muon["pyramid/output3/kernel"], (72, 16)) @ right.T / (0.2 * 72**0.5)
    np.testing.assert_allclose(in_own_basis, np.eye(16), atol=0.35)
    for name in others:
        np.testing.assert_array_equal(muon[name], adamw[name])


@pytest.mark.parametrize("shape", [(300, 24), (48, 24), (30, 24), (12, 24)])
@pytest.mark.parametrize(("rank", "least"), [(12, 0.1), (12, 1e-6), (2, 0.1), (0, 1.0)])
def test_muon_maps_each_singular_value_by_five_quintic_rounds(shape, rank, least):
    """Tall kernels take another route, through their Gram matrices, which a low rank must not upset."""
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    left, values, right = left[:, :rank], np.geomspace(1, least, rank), right[:rank]
    found = jax.jit(orthogonalise)({"head/fc1/kernel": np.float32(left * values @ right)})["head/fc1/kernel"]
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    np.testing.assert_allclose(found / (0.2 * max(shape) ** 0.5), left * values @ right, atol=2e-3)


def test_steerable_muon_takes_plain_hidden_kernels_at_their_own_rate_if_given_one():
    gradient = np.random.default_rng(0).normal(size=(40, 8)).astype(np.float32)
    gradients = dict.fromkeys(("head/fc1/kernel", "head/classes/kernel", "backbone/conv1/kernel"), gradient)
    params = jax.tree.map(np.ones_like, gradients)

    def moved(kind, factor=0.0):
        optimizer = Optimizer(
            kind, 0.9, 0.1, plain_rate_factor=0.5, plain_muon_factor=factor, output_layers=("classes",)
        )
        new = jax.jit(optimizer.update)(params, gradients, optimizer.init(params), 0, 1.0)[0]
        return {name: np.asarray(value) - 1 for name, value in new.items()}

    adamw, muon, without, both = moved("adamw"), moved("muon"), moved("steerable_muon"), moved("steerable_muon", 0.25)
    for name in gradients:
        np.testing.assert_array_equal(without[name], adamw[name])
        np.testing.assert_allclose(both[name], 0.25 * muon[name] if "fc1" in name else adamw[name], atol=1e-6)


@pytest.mark.parametrize(("size", "regular"), [(3, True), (1, True), (7, False)])
def test_steerable_muon_orthogonalises_the_expanded_filter(size, regular):
    """The first step's direction, against the polar factor of the gradient's whole filter, by SVD."""
    filters = steerable_basis(size, regular).filters
    gradient = np.random.default_rng(0).normal(size=(3, 6, len(filters))).astype(np.float32)
    gradient[1] = 0.9 * np.roll(gradient[0], 1, axis=-1) + 0.3 * gradient[1]
    gradient[2] = 0.9 * gradient[0] + 0.3 * gradient[2]  # Nearly dependent outputs are what it evens out.
    names = "backbone/conv/weights", "head/outputs4/weights"
    params, optimizer = dict.fromkeys(names, 0 * gradient), Optimizer("steerable_muon", output_layers=("outputs*",))
    moved, *_ = jax.jit(optimizer.update)(params, dict.fromkeys(names, gradient), optimizer.init(params), 0, 1.0)

    def expanded(weights):
        return np.einsum("oib,byxqp->opiyxq", weights, filters).reshape(24, -1)

    def likeness(a, b):
        return np.sum(a * b) / np.linalg.norm(a) / np.linalg.norm(b)

    left, _, right = np.linalg.svd(expanded(gradient), full_matrices=False)
    assert likeness(expanded(gradient), left @ right) < 0.9 < 0.97 < likeness(expanded(-moved[names[0]]), left @ right)
    np.testing.assert_allclose(moved[names[1]], -np.sign(gradient), atol=1e-2)  # Adam's first step
