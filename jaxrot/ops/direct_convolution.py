"""XLA's own convolution, which the other forms build on."""

import jax
from jax import lax


def direct_convolve(x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]) -> jax.Array:
    """`x` [B, H, W, I] and `kernel` [k, k, I, O] -> [B, h, w, O], with `padding` zeros before and after each axis.

    A kernel with fewer inputs than `x` has channels convolves those in groups.
    """
    layout, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // kernel.shape[2]
    return lax.conv_general_dilated(
        x, kernel, (stride, stride), [padding, padding], dimension_numbers=layout, feature_group_count=groups
    )
