import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxrot.ops.convolution import convolve, depthwise_convolve
from jaxrot.ops.cpu.winograd import winograd_convolve
from jaxrot.ops.max_pool import max_pool, sliding_max
from jaxrot.ops.silu import scaled_silu
from jaxrot.target import CPU, targeting


def plain(x, kernel, stride=1):
    padding = [(len(kernel) // 2,) * 2] * 2
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"), precision="highest"
    )


def assert_same_values_and_gradients(fast, reference, *inputs):
    def with_gradients(function, *inputs):
        y, backward = jax.vjp(function, *inputs)
        return y, *backward(jnp.sin(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape))

    run = jax.jit(with_gradients, static_argnums=0)
    with jax.default_matmul_precision("highest"):
        for got, wanted in zip(run(fast, *inputs), run(reference, *inputs), strict=True):
            np.testing.assert_allclose(got, wanted, atol=5e-5 * np.abs(wanted).max())


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("size", "stride", "sides", "channels"),
    [
        (1, 1, (7, 6), 4),
        (1, 2, (7, 6), 4),
        (3, 2, (8, 7), 4),
        (3, 2, (8, 6), 4),
        (7, 2, (12, 16), 3),
        (7, 2, (13, 16), 3),
        (3, 1, (48, 50), 128),
        (3, 1, (30, 37), 48),
    ],
)
def test_every_form_of_convolution_equals_the_direct_one(target, size, stride, sides, channels):
    inputs = normal(2, *sides, channels), normal(size, size, channels, channels + 1)
    assert_same_values_and_gradients(lambda *a: convolve(*a, stride), lambda *a: plain(*a, stride), *inputs)


def test_a_layer_that_trains_by_winograd_predicts_by_the_direct_form():
    inputs = normal(16, 12, 12, 64), normal(3, 3, 64, 32)
    with targeting(CPU):
        assert "conv_general_dilated" not in str(jax.make_jaxpr(jax.grad(lambda *a: convolve(*a).sum(), 1))(*inputs))
        np.testing.assert_array_equal(jax.jit(convolve)(*inputs), jax.jit(plain)(*inputs))


@pytest.mark.parametrize(("stride", "inputs", "outputs"), [(2, 3, 5), (1, 5, 16), (2, 16, 16)])
def test_the_forms_for_narrow_layers_equal_the_direct_one(stride, inputs, outputs):
    arrays = normal(2, 48, 88, inputs), normal(3, 3, inputs, outputs)
    assert_same_values_and_gradients(lambda *a: convolve(*a, stride, True), lambda *a: plain(*a, stride), *arrays)


def test_scaled_silu_has_the_gradient_of_its_formula():
    inputs = normal(2, 3, 4, 5), normal(5), normal(6)[1:]
    assert_same_values_and_gradients(scaled_silu, lambda x, gain, shift: jax.nn.silu(x * gain + shift), *inputs)


def test_sliding_maxima_equal_a_window_reduction():
    def reference(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, 5, 5, 1), (1, 1, 1, 1), "SAME")

    assert_same_values_and_gradients(lambda x: sliding_max(x, 5), reference, normal(2, 7, 3, 3) - 5)


@pytest.mark.parametrize(("size", "sides"), [(5, (7, 6)), (7, (2, 3))])
def test_depthwise_convolution_equals_one_with_a_diagonal_kernel(target, size, sides):
    inputs = normal(2, *sides, 3), normal(size, size, 1, 3)
    assert_same_values_and_gradients(depthwise_convolve, lambda x, kernel: plain(x, kernel * np.eye(3)), *inputs)


@pytest.mark.parametrize("sides", [(1, 2), (7, 13), (90, 66)])
def test_winograd_takes_any_size(sides):
    assert_same_values_and_gradients(winograd_convolve, plain, normal(2, *sides, 3), normal(3, 3, 3, 5))


@pytest.mark.parametrize("sides", [(8, 6), (7, 9)])
def test_max_pool_equals_a_window_reduction(sides):
    def reference(x):
        return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)])

    assert_same_values_and_gradients(max_pool, reference, normal(2, *sides, 3) - 5)


def test_max_pool_gives_a_tie_to_the_first_cell_alone():
    gradient = jax.jit(jax.grad(lambda x: max_pool(x).sum()))(np.ones((1, 4, 4, 1), np.float32))
    np.testing.assert_array_equal(gradient[0, :, :, 0], [[1, 1, 0, 0], [1, 1, 0, 0], [0] * 4, [0] * 4])
