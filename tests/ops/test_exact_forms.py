"""The operations of the exact detector, each against a plain form."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxrot.ops.convolution import centred_convolve, convolve
from jaxrot.ops.live_rows import map_live_rows
from jaxrot.ops.resampling import double, halve
from jaxrot.target import CPU, GPU, targeting


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def plain_convolve(x, kernel):
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def with_gradients(function, *inputs):
    def both(*inputs):
        y, pull = jax.vjp(function, *inputs)
        return y, *pull(normal(*y.shape))

    return jax.jit(both)(*inputs)


def assert_same(function, plain, *inputs, tolerance=1e-5):
    for got, wanted in zip(with_gradients(function, *inputs), with_gradients(plain, *inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=tolerance * np.abs(wanted).max())


def test_halving_and_doubling(target):
    x = normal(2, 4, 6, 3)
    assert_same(halve, lambda x: x.reshape(2, 2, 2, 3, 2, 3).mean((2, 4)), x)
    assert_same(double, lambda x: x.repeat(2, 1).repeat(2, 2), x)


@pytest.mark.parametrize(("size", "stride"), [(1, 2), (3, 2), (7, 2), (7, 4)])
def test_a_centred_stride_is_the_mean_of_the_four_middle_outputs(size, stride, target):
    def plain(x, kernel):
        blocks = plain_convolve(x, kernel).reshape(2, 8 // stride, stride, 12 // stride, stride, -1)
        middle = slice(stride // 2 - 1, stride // 2 + 1)
        return blocks[:, :, middle, :, middle].mean((2, 4))

    assert_same(lambda *inputs: centred_convolve(*inputs, stride), plain, normal(2, 8, 12, 3), normal(size, size, 3, 4))


def test_bfloat16_products_are_the_convolution_to_three_digits():
    inputs = normal(2, 5, 7, 8), normal(3, 3, 8, 16)

    def rounded(x, kernel):
        with targeting(CPU._replace(bfloat16=True)):
            return convolve(x, kernel)

    assert_same(rounded, plain_convolve, *inputs, tolerance=1e-2)
    assert np.abs(rounded(*inputs) - plain_convolve(*inputs)).max() > 1e-3


@pytest.mark.parametrize(("size", "stride", "outputs"), [(3, 2, 4), (7, 4, 64)], ids=["narrowing", "widening"])
def test_so_are_those_of_a_centred_stride(size, stride, outputs):
    inputs = normal(2, 8, 12, 3), normal(size, size, 3, outputs)

    def strided(target, x, kernel):
        with targeting(target):
            return centred_convolve(x, kernel, stride)

    rounded, whole = (functools.partial(strided, target) for target in (CPU._replace(bfloat16=True), GPU))
    assert_same(rounded, whole, *inputs, tolerance=1e-2)
    assert np.abs(rounded(*inputs) - whole(*inputs)).max() > 1e-3


def test_live_rows_get_their_values_wherever_the_chunks_end(target):
    rows = normal(2, 10, 3)
    run = jax.jit(lambda count: map_live_rows(lambda x: (x.sum(-1), jnp.sin(x)), rows, count, 4, axis=1))
    for count in range(11):
        sums, sines = run(count)
        np.testing.assert_allclose(sums[:, :count], rows.sum(-1)[:, :count], atol=1e-6)
        np.testing.assert_allclose(sines[:, :count], np.sin(rows)[:, :count], atol=1e-6)


def test_a_cpu_spends_nothing_on_the_other_chunks():
    with targeting(CPU):
        assert map_live_rows(jnp.exp, jnp.zeros(12), 5, 4).tolist() == [1] * 8 + [0] * 4
