"""Two-dimensional convolution with PyTorch's padding, in the form that is fastest for its shape."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot.ops.winograd import winograd_convolve

# Below these sizes, Winograd's transforms cost more than the multiplications that they save.
_WINOGRAD_CHANNELS = 128
_WINOGRAD_CELLS = 48 * 48


def convolve(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    """Cross-correlates `x` [B, H, W, I] with `kernel` [k, k, I, O], padded by k // 2 zeros on every side.

    Returns [B, ⌈H / stride⌉, ⌈W / stride⌉, O].
    """
    size, _, inputs, outputs = kernel.shape
    if size == 1:
        return x[:, ::stride, ::stride] @ kernel[0, 0]
    large = min(inputs, outputs) >= _WINOGRAD_CHANNELS and x.shape[1] * x.shape[2] >= _WINOGRAD_CELLS
    if size == 3 and stride == 1 and large and x.dtype == jnp.float32 and jax.default_backend() == "cpu":
        return winograd_convolve(x, kernel)
    padding = [(size // 2, size // 2)] * 2
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))
