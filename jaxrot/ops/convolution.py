"""Two-dimensional convolution with PyTorch's padding, in the form that is fastest for its shape and target."""

import jax
import jax.numpy as jnp

from jaxrot.ops.cpu.convolution import convolve_blocks, convolve_by_shape
from jaxrot.ops.cpu.depthwise import convolve_by_shifts
from jaxrot.ops.cpu.narrow_convolution import convolve_narrow
from jaxrot.ops.direct_convolution import direct_convolve
from jaxrot.ops.resampling import halve
from jaxrot.target import current_target


def convolve(x: jax.Array, kernel: jax.Array, stride: int = 1, narrow: bool = False) -> jax.Array:
    """Cross-correlates `x` [B, H, W, I] with `kernel` [k, k, I, O], padded by k // 2 zeros on every side.

    Returns [B, ⌈H / stride⌉, ⌈W / stride⌉, O]. `narrow` takes the forms for few channels on large maps.
    """
    if current_target().xla_cpu:
        return (convolve_narrow if narrow else convolve_by_shape)(x, kernel, stride)
    # Even 1 × 1: as matrix products they are no faster, and fed by a strided slice they abort JAX 0.10's compiler.
    return direct_convolve(x, kernel, stride, (len(kernel) // 2,) * 2)


def depthwise_convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`convolve` at stride 1 for each channel of `x` [B, H, W, C] by itself, with `kernel` [k, k, 1, C] of an odd k."""
    if current_target().xla_cpu:
        return convolve_by_shifts(x, kernel)
    return direct_convolve(x, kernel, 1, (len(kernel) // 2,) * 2)


def centred_convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """`convolve` at an even stride, with each output centred on its block of inputs, as a quarter turn needs.

    The filter is averaged with its shifts by one cell, which gives it an even side, and a centre between cells.
    At stride 2 that equals `convolve` at stride 1, followed by 2 × 2 means. The sides of `x` are multiples of `stride`.
    """
    if (len(kernel), stride) == (1, 2):
        return convolve(halve(x), kernel)
    shifts = [
        jnp.pad(kernel, ((down, 1 - down), (right, 1 - right), (0, 0), (0, 0))) for down in (0, 1) for right in (0, 1)
    ]
    kernel, padding = ((shifts[0] + shifts[3]) + (shifts[1] + shifts[2])) * 0.25, (len(kernel) + 1 - stride) // 2
    if current_target().xla_cpu:
        return convolve_blocks(jnp.pad(x, ((0, 0), (padding,) * 2, (padding,) * 2, (0, 0))), kernel, stride, (0, 0))
    return direct_convolve(x, kernel, stride, (padding, padding))
