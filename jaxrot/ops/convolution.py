"""Two-dimensional convolution with PyTorch's padding, in the form that is fastest for its shape and target."""

import jax

from jaxrot.ops.cpu.convolution import convolve_by_shape
from jaxrot.ops.direct_convolution import direct_convolve
from jaxrot.target import current_target


def convolve(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    """Cross-correlates `x` [B, H, W, I] with `kernel` [k, k, I, O], padded by k // 2 zeros on every side.

    Returns [B, ⌈H / stride⌉, ⌈W / stride⌉, O].
    """
    if not (current_target().accelerator or current_target().portable):
        return convolve_by_shape(x, kernel, stride)
    # Even 1 × 1: as matrix products they are no faster, and fed by a strided slice they abort JAX 0.10's compiler.
    return direct_convolve(x, kernel, stride, (len(kernel) // 2,) * 2)
