import jax
import numpy as np
import pytest

from jaxrot.models.backbones.resnet.network import ResNet
from jaxrot.models.layers import BatchNorm, LayerFactory, SteerableConv
from jaxrot.models.layers.basis import steerable_basis
from jaxrot.models.necks.fpn.network import Pyramid


@pytest.fixture(autouse=True)
def _full_precision():
    with jax.default_matmul_precision("highest"):
        yield


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def turn(x, regular=True):
    """A quarter turn, counter-clockwise on screen, which moves each field on by two orientations."""
    x = np.rot90(x, axes=(1, 2))
    return np.roll(x.reshape(*x.shape[:3], -1, 8), 2, axis=-1).reshape(x.shape) if regular else x


def perturbed(module, *inputs):
    """Variables in which nothing is at its initial value, so no symmetry comes from zeros and ones."""
    rng = np.random.default_rng(0)

    def fill(path, leaf):
        if path[-1].key in ("scale", "var"):
            return rng.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        return rng.normal(0, 1.5 / np.sqrt(np.prod(leaf.shape[1:]) + 30), leaf.shape).astype(np.float32)

    return jax.tree.map_with_path(fill, jax.eval_shape(module.init, jax.random.key(0), *inputs))


def turn_error(after, before):
    return max(np.abs(a - turn(b)).max() / np.abs(b).max() for a, b in zip(after, before, strict=True))


@pytest.mark.parametrize(
    ("size", "regular", "count", "wanted"),
    [
        (1, True, 8, (0.1971, 0.093006, -0.117817, 7.384357)),
        (3, True, 64, (0.5687, 0.084116, -0.720585, 56.593496)),
        (7, False, 40, (-0.0004, 0.328153, 0.000675, 39.425262)),
    ],
)
def test_filters_match_e2cnns(size, regular, count, wanted):
    filters = steerable_basis(size, regular).filters
    assert len(filters) == np.linalg.matrix_rank(filters.reshape(len(filters), -1)) == count
    kernel = np.tensordot(np.sin(np.arange(count) + 1.0), filters, 1)  # row, column, input, output
    assert kernel[0, 0, 0, 0] == pytest.approx(wanted[0], abs=5e-5)
    got = kernel[size // 2, size // 2, 0, 1], kernel[-1, -1, -1, 3], np.sum(kernel**2)
    np.testing.assert_allclose(got, wanted[1:], atol=2e-6, rtol=1e-6)


@pytest.mark.parametrize("size", [1, 3])
def test_initial_filters_keep_the_variance(size):
    y, _ = jax.jit(SteerableConv(128, size).init_with_output)(jax.random.key(0), normal(1, 16, 16, 128))
    assert np.var(np.asarray(y)[:, 1:-1, 1:-1]) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("depth", "train"), [(18, True), (50, False)])
def test_the_whole_backbone_commutes_with_a_quarter_turn(depth, train):
    backbone, images = ResNet(LayerFactory(steerable=True), depth, width=8), normal(2, 65, 65, 3)
    variables = perturbed(backbone, images)
    run = jax.jit(lambda variables, images: backbone.apply(variables, images, train, mutable=["batch_stats"])[0])
    assert turn_error(run(variables, turn(images, regular=False)), run(variables, images)) < 1e-4


@pytest.mark.parametrize("upsample", ["nearest", "bilinear"])
def test_refpn_commutes_with_a_quarter_turn(upsample):
    pyramid = Pyramid(LayerFactory(steerable=True), 16, upsample=upsample)
    stages = [normal(1, side, side, 16) for side in (8, 4, 2, 1)]
    variables, run = perturbed(pyramid, stages), jax.jit(pyramid.apply)
    assert turn_error(run(variables, [turn(x) for x in stages]), run(variables, stages)) < 1e-4


@pytest.mark.parametrize("steerable", [True, False])
def test_a_strided_layer_with_a_bias_commutes_with_a_quarter_turn_only_if_steerable(steerable):
    """The bottom-up pass and the extra levels. An even side has no central cell to stride from, so this one is odd."""
    layer, x = LayerFactory(steerable).conv(16, 3, 2, name="down", linear=True), normal(1, 9, 9, 16)
    variables, run = perturbed(layer, x), jax.jit(layer.apply)
    error = turn_error([run(variables, turn(x))], [run(variables, x)])
    assert error < 1e-5 if steerable else error > 0.1


def test_mixing_fields_commutes_with_an_eighth_of_a_turn():
    """A quarter turn cannot tell C8 from C4. Within one cell, 45° is exact too: each field moves on by one."""
    layer, x = SteerableConv(16, 1), normal(1, 1, 1, 24)
    variables, run = perturbed(layer, x), jax.jit(layer.apply)
    moved = run(variables, np.roll(x.reshape(3, 8), 1, axis=1).reshape(x.shape)).reshape(2, 8)
    np.testing.assert_allclose(moved, np.roll(run(variables, x).reshape(2, 8), 1, axis=1), atol=1e-6)
    assert np.ptp(moved, axis=1).min() > 0.01


def test_only_the_bottom_up_pass_carries_fine_features_to_coarse_levels():
    stages = [normal(1, side, side, 8) for side in (16, 8, 4, 2)]
    for passes in (0, 1):
        pyramid = Pyramid(LayerFactory(steerable=True), 8, passes)
        variables, run = perturbed(pyramid, stages), jax.jit(pyramid.apply)
        before, after = run(variables, stages), run(variables, [stages[0] + 1, *stages[1:]])
        assert [x.shape[1] for x in before] == [16, 8, 4, 2, 1]
        assert [not np.allclose(a, b) for a, b in zip(after, before, strict=True)] == [True] + [passes == 1] * 4


def test_batch_norm_takes_one_statistic_per_field():
    x, norm = normal(2, 3, 3, 16) + np.arange(16, dtype=np.float32) / 4, BatchNorm(group=8)
    y, updates = norm.apply(norm.init(jax.random.key(0), x, False), x, True, mutable=["batch_stats"])
    for field, channels in enumerate([slice(0, 8), slice(8, 16)]):
        values = x[..., channels]
        np.testing.assert_allclose(y[..., channels], (values - values.mean()) / values.std(), atol=1e-4)
        assert updates["batch_stats"]["mean"][field] == pytest.approx(0.1 * values.mean(), rel=1e-4)
        assert updates["batch_stats"]["var"][field] == pytest.approx(0.9 + 0.1 * values.var(ddof=1), rel=1e-5)
