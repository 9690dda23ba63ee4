"""Convolution with one row or one column of taps, in the form that is fastest for its target."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot.ops.cpu.line_winograd import winograd_line
from jaxrot.target import current_target


def convolve_line(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Cross-correlates `x` [B, H, W, I] with `kernel` [5, 1, I, O] or [1, 5, I, O] -> [B, H, W, O], padded by zeros."""
    if not current_target().xla_cpu or x.dtype != jnp.float32:
        return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return winograd_line(x, kernel.reshape(5, *kernel.shape[2:]), axis=1 if len(kernel) == 5 else 2)
