"""3 × 3 convolution of few channels on large maps, where a CPU's usual forms are slow, above all in the gradient."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrot.ops.cpu.convolution import convolve_by_shape
from jaxrot.ops.cpu.winograd import winograd_convolve
from jaxrot.target import current_target

_LEAST_CHANNELS = 16  # that XLA gives to its fast kernels
_WINOGRAD_CHANNELS = 48
_LEAST_CELLS = 64 * 64  # on smaller maps, these forms save less time than they take to compile
_STRIP = 2**17  # values that the kernel's gradient copies at a time, which then stay in the cache


def convolve_narrow(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """`convolve_by_shape`, at a stride of 1 or 2."""
    _, height, width, inputs = x.shape
    in_float32 = x.dtype == jnp.float32 and not (current_target().bfloat16 and stride == 1)
    if len(kernel) != 3 or not in_float32 or height * width < _LEAST_CELLS or height % 4 or width % 4:
        return convolve_by_shape(x, kernel, stride)
    if stride == 1 and inputs >= _WINOGRAD_CHANNELS:
        return winograd_convolve(x, kernel)
    return _convolve(x, kernel, stride)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """With too few channels, pairs of outputs side by side count as one cell of twice as many."""
    batch, height, width, inputs = x.shape
    if kernel.shape[-1] >= _LEAST_CHANNELS:
        return convolve_by_shape(x, kernel, stride)
    cells, taps = 2 * stride, 4 - stride
    reads = np.arange(taps * cells)[:, None, None] - cells == stride * np.arange(2)[:, None] + np.arange(-1, 2)
    banded = jnp.einsum("cpx,yxio->ycipo", np.float32(reads), kernel, precision="highest")
    y = lax.conv_general_dilated(
        x.reshape(batch, height, width // cells, cells * inputs),
        banded.reshape(3, taps, cells * inputs, -1),
        (stride, 1),
        [(1, 1), (1, taps - 2)],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    return y.reshape(batch, height // stride, width // stride, -1)


def _backward(stride: int, saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    if stride == 1:
        to_input = _convolve(gradient, kernel[::-1, ::-1].swapaxes(2, 3), 1)
    else:
        (to_input,) = jax.vjp(lambda x: convolve_by_shape(x, kernel, stride), x)[1](gradient)
    return to_input, _kernel_gradient(x, gradient, stride)


def _kernel_gradient(x: jax.Array, gradient: jax.Array, stride: int) -> jax.Array:
    """A matrix product for each strip of rows: the nine shifts of the input's planes, times the output's gradient."""
    (batch, height, width, outputs), inputs = gradient.shape, x.shape[-1]
    rows = math.gcd(height, 2 ** max(_STRIP // (9 * inputs * width), 1).bit_length() // 2)
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    strips, zero = gradient.reshape(-1, rows * width, outputs), jnp.int32(0)

    def add_strip(total: jax.Array, number: jax.Array) -> tuple[jax.Array, None]:
        image, row = jnp.divmod(number * rows, height)
        part = lax.dynamic_slice(padded, (image, stride * row, zero, zero), (1, stride * rows + 2, *padded.shape[2:]))
        planes = lax.optimization_barrier(part[0].transpose(2, 0, 1))
        shifts = [
            planes[:, i : i + stride * rows : stride, j : j + stride * width : stride] for i, j in np.ndindex(3, 3)
        ]
        return total + jnp.concatenate(shifts).reshape(9 * inputs, -1) @ strips[number], None

    total, _ = lax.scan(add_strip, jnp.zeros((9 * inputs, outputs), x.dtype), jnp.arange(batch * height // rows))
    return total.reshape(3, 3, inputs, outputs)


_convolve.defvjp(lambda x, kernel, stride: (_convolve(x, kernel, stride), (x, kernel)), _backward)
