"""Two-dimensional convolution with PyTorch's padding, in the form that is fastest for its shape."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot.ops.winograd import winograd_convolve

# Below these sizes, Winograd's transforms cost more than the multiplications that they save.
_WINOGRAD_CHANNELS = 128
_WINOGRAD_CELLS = 32 * 32


def convolve(x: jax.Array, kernel: jax.Array, stride: int = 1) -> jax.Array:
    """Cross-correlates `x` [B, H, W, I] with `kernel` [k, k, I, O], padded by k // 2 zeros on every side.

    Returns [B, ⌈H / stride⌉, ⌈W / stride⌉, O].
    """
    size, _, inputs, outputs = kernel.shape
    if size == 1:
        return x[:, ::stride, ::stride] @ kernel[0, 0]
    if jax.default_backend() == "cpu":
        large = min(inputs, outputs) >= _WINOGRAD_CHANNELS and x.shape[1] * x.shape[2] >= _WINOGRAD_CELLS
        if (size, stride) == (3, 1) and large and x.dtype == jnp.float32:
            return winograd_convolve(x, kernel)
        if (size, stride) == (7, 2) and x.shape[1] % 2 == x.shape[2] % 2 == 0:
            # On the stem's three channels the CPU's kernel is five times slower than on these twelve.
            taps = jnp.pad(kernel, ((1, 0), (1, 0), (0, 0), (0, 0))).reshape(1, 8, 8, -1)
            return _direct(_fold(x), _fold(taps).reshape(4, 4, 4 * inputs, outputs), 1, (2, 1))
    return _direct(x, kernel, stride, (size // 2, size // 2))


def _direct(x: jax.Array, kernel: jax.Array, stride: int, padding: tuple[int, int]) -> jax.Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), [padding, padding], dimension_numbers=layout)


def _fold(x: jax.Array) -> jax.Array:
    """Moves each 2 × 2 block into the channels: [B, H, W, C] -> [B, H / 2, W / 2, 4 · C]."""
    batch, height, width, _ = x.shape
    return x.reshape(batch, height // 2, 2, width // 2, -1).swapaxes(2, 3).reshape(batch, height // 2, width // 2, -1)
