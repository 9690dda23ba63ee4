"""Bilinear reads and line convolutions, against SciPy. Both are linear, so a gradient is checked as their adjoint."""

import jax
import numpy as np
import pytest
from scipy import ndimage

from jaxrot.ops.bilinear import read_bilinear
from jaxrot.ops.line_convolution import convolve_line


def draws(*shapes):
    rng = np.random.default_rng(0)
    return [np.float32(rng.normal(size=shape)) for shape in shapes]


def test_bilinear_reads_fade_to_zero_outside_the_map(target):
    maps, x, y, weights, change = draws((2, 4, 6, 3), (2, 8, 9), (2, 8, 9), (2, 8, 9, 3), (2, 4, 6, 3))
    x, y = 3 * x + 2, 2 * y + 1
    x[0, 0, :4], y[0, 0, :4] = (0, 5, 6, 1e12), 3

    def plain(maps):
        def read(image, channel):
            points = np.clip([y[image], x[image]], -9, 99)
            return ndimage.map_coordinates(maps[image, ..., channel], points, order=1, mode="grid-constant")

        return np.stack([np.stack([read(image, channel) for channel in range(3)], -1) for image in range(2)])

    @jax.jit
    def run(maps, x):
        found, pull = jax.vjp(lambda maps: read_bilinear(maps, x, y), maps)
        return found, pull(weights)[0]

    found, gradient = run(maps, x)
    np.testing.assert_allclose(found, plain(maps), atol=1e-5)
    assert np.vdot(gradient, change) == pytest.approx(np.vdot(weights, plain(change)), rel=1e-4)
    assert not np.any(run(maps, x * np.nan)[0])


@pytest.mark.parametrize(("size", "sides"), [((5, 1), (7, 3)), ((1, 5), (2, 8)), ((1, 5), (1, 1))])
def test_line_convolutions_are_scipys(target, size, sides):
    x, kernel, weights, change = draws((2, *sides, 3), (*size, 3, 2), (2, *sides, 2), (*size, 3, 2))

    def plain(kernel):
        outputs = [
            sum(ndimage.correlate(x[..., i], kernel[None, ..., i, o], mode="constant") for i in range(3))
            for o in (0, 1)
        ]
        return np.stack(outputs, -1)

    @jax.jit
    def run(kernel):
        found, pull = jax.vjp(lambda kernel: convolve_line(x, kernel), kernel)
        return found, pull(weights)[0]

    found, gradient = run(kernel)
    np.testing.assert_allclose(found, plain(kernel), atol=1e-4)
    assert np.vdot(gradient, change) == pytest.approx(np.vdot(weights, plain(change)), rel=1e-3)
