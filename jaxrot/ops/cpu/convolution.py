"""Convolution on a CPU, where XLA's own is slow for many shapes, above all in its gradients."""

import jax
import jax.numpy as jnp

from jaxrot.ops.cpu.bfloat16 import bfloat16_convolve, bfloat16_convolve_pairs, is_rounded
from jaxrot.ops.cpu.winograd import winograd_convolve
from jaxrot.ops.direct_convolution import direct_convolve

# Below these sizes, Winograd's transforms cost more than the multiplications that they save.
_WINOGRAD_CHANNEL_PAIRS = 10_000
_WINOGRAD_CELLS = 32 * 32
# The direct form's kernel gradient takes twice its arithmetic's time, so in training Winograd pays sooner.
_TRAINED_CHANNEL_PAIRS = 2048
_TRAINED_CELLS = 2048  # in the batch


def convolve_by_shape(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """`jaxrot.ops.convolution.convolve` on a CPU."""
    size, _, inputs, outputs = kernel.shape
    if size == 1:
        return (_widen if inputs < outputs else jnp.matmul)(x[:, ::stride, ::stride], kernel[0, 0])
    if (size, stride) == (3, 1) and is_rounded(x):
        return bfloat16_convolve(x, kernel)
    if (size, stride) == (3, 1) and x.dtype == jnp.float32:
        if inputs * outputs >= _WINOGRAD_CHANNEL_PAIRS and x.shape[1] * x.shape[2] >= _WINOGRAD_CELLS:
            return winograd_convolve(x, kernel)
        if inputs * outputs >= _TRAINED_CHANNEL_PAIRS and x.size // inputs >= _TRAINED_CELLS:
            return _winograd_if_trained(x, kernel)
    if stride == 2 and x.shape[1] % 2 == x.shape[2] % 2 == 0:
        # On the stem's three channels, the direct form is five times slower than the folded one on twelve.
        return _folded(x, kernel) if size == 7 else _halve(x, kernel)
    return direct_convolve(x, kernel, stride, (size // 2, size // 2))


def convolve_blocks(x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]) -> jax.Array:
    """A strided convolution, as one at stride 1 over blocks moved into the channels. `padding` counts blocks."""

    def fold(x: jax.Array) -> jax.Array:
        blocks = (len(x), x.shape[1] // stride, x.shape[2] // stride)
        return x.reshape(*blocks[:2], stride, blocks[2], -1).swapaxes(2, 3).reshape(*blocks, -1)

    size = len(kernel) // stride
    taps = fold(kernel.reshape(1, *kernel.shape[:2], -1)).reshape(size, size, -1, kernel.shape[-1])
    if (size, padding) == (2, (0, 0)) and is_rounded(x):
        return bfloat16_convolve_pairs(fold(x), taps)
    return direct_convolve(fold(x), taps, 1, padding)


def _folded(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A 3 × 3 or 7 × 7 convolution at stride 2."""
    reach = (len(kernel) + 1) // 4
    return convolve_blocks(x, jnp.pad(kernel, ((1, 0), (1, 0), (0, 0), (0, 0))), 2, (reach, reach - 1))


@jax.custom_vjp
def _winograd_if_trained(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A 3 × 3 convolution at stride 1: the direct form, but Winograd's where it is differentiated."""
    return direct_convolve(x, kernel, 1, (1, 1))


@jax.custom_vjp
def _halve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A 3 × 3 convolution at stride 2. Its input's gradient is the folded form's, as a CPU's dilated one is slow."""
    return direct_convolve(x, kernel, 2, (1, 1))


def _halve_backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jax.vjp(_folded, *saved)[1](gradient)[0], jax.vjp(_halve.fun, *saved)[1](gradient)[1]


@jax.custom_vjp
def _widen(x: jax.Array, matrix: jax.Array) -> jax.Array:
    """`x @ matrix`. A CPU transposes one factor of the matrix's gradient, and this makes it the narrower, `x`."""
    return x @ matrix


def _widen_backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, matrix = saved
    return gradient @ matrix.T, x.reshape(-1, x.shape[-1]).T @ gradient.reshape(-1, gradient.shape[-1])


_winograd_if_trained.defvjp(lambda *inputs: jax.vjp(winograd_convolve, *inputs), lambda backward, y: backward(y))
_halve.defvjp(lambda *inputs: (_halve(*inputs), inputs), _halve_backward)
_widen.defvjp(lambda *inputs: (_widen(*inputs), inputs), _widen_backward)
