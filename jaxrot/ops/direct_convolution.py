"""XLA's own convolution, which the other forms build on."""

import jax
from jax import lax


def direct_convolve(x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]) -> jax.Array:
    """`x` [B, H, W, I] and `kernel` [k, k, I, O] -> [B, h, w, O], with `padding` zeros before and after each axis."""
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), [padding, padding], dimension_numbers=layout)
