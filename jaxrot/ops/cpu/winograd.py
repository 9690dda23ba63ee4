"""3 × 3 convolution by Winograd's F(4 × 4, 3 × 3), which needs a quarter of the multiplications.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. Each 6 × 6 input patch and each
filter is taken to a basis in which convolving is 36 independent matrix products over the channels.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def _both_axes(rows: list[list[float]]) -> np.ndarray:
    return np.kron(rows, rows).astype(np.float32)


_PATCH = _both_axes(  # [36, 36]
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_FILTER = _both_axes(  # [36, 9]
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ]
)
_OUTPUT = _both_axes([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])  # [16, 36]


# The image is worked through in strips of about this many patches, so that the transformed ones stay in the cache.
# The filters' gradient takes longer strips, because each adds to all 36 products.
_STRIP, _GRADIENT_STRIP = 128, 512


@jax.custom_vjp
def winograd_convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[B, H, W, I] and [3, 3, I, O] -> [B, H, W, O], at stride 1 with one cell of zero padding."""
    batch, height, width, inputs = x.shape
    strips, rows, columns, transformed = _cut(x, _STRIP)
    filters = (_FILTER @ kernel.reshape(9, -1)).reshape(36, inputs, -1)

    def convolve_strip(number: jax.Array, y: jax.Array) -> jax.Array:
        blocks = (_OUTPUT @ (transformed(number) @ filters).reshape(36, -1)).reshape(4, 4, batch, rows, columns, -1)
        strip = blocks.transpose(2, 3, 0, 4, 1, 5).reshape(batch, 4 * rows, 4 * columns, -1)
        return lax.dynamic_update_index_in_dim(y, strip, number, axis=1)

    y = jnp.zeros((batch, strips, 4 * rows, 4 * columns, kernel.shape[-1]), x.dtype)
    y = lax.fori_loop(0, strips, convolve_strip, y)
    return y.reshape(batch, strips * 4 * rows, 4 * columns, -1)[:, :height, :width]


def _cut(x: jax.Array, patches: int) -> tuple[int, int, int, Callable[[jax.Array], jax.Array]]:
    """Cuts `x` [B, H, W, C] into strips of 4 × 4 blocks.

    Returns the number of strips, the rows and columns of blocks in each, and the function from a strip's number to its
    transformed patches [36, B · rows · columns, C].
    """
    batch, height, width, channels = x.shape
    columns = math.ceil(width / 4)
    strips = math.ceil(math.ceil(height / 4) / max(patches // (batch * columns), 1))
    rows, pitch = math.ceil(height / 4 / strips), 4 * columns + 2
    padded = jnp.pad(x, ((0, 0), (1, 1 + 4 * rows * strips - height), (1, pitch - 1 - width), (0, 0)))
    cells = padded.reshape(batch, -1, channels)
    corners = 4 * np.add.outer(np.arange(rows) * pitch, np.arange(columns)).ravel()
    taps = np.add.outer(np.arange(6) * pitch, np.arange(6)).ravel()

    def transformed(number: jax.Array) -> jax.Array:
        index = number * (4 * rows * pitch) + np.add.outer(taps, corners)
        read = cells.at[:, index].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return (_PATCH @ read.swapaxes(0, 1).reshape(36, -1)).reshape(36, -1, channels)

    return strips, rows, columns, transformed


def _backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The input's gradient is again a convolution, which avoids the scatter that differentiating the gather gives."""
    x, kernel = saved
    batch, height, width, outputs = gradient.shape
    strips, rows, columns, transformed = _cut(x, _GRADIENT_STRIP)
    padded = jnp.pad(gradient, ((0, 0), (0, 4 * rows * strips - height), (0, 4 * columns - width), (0, 0)))
    blocks = padded.reshape(batch, strips, rows, 4, columns, 4, outputs)

    def add_strip(number: jax.Array, total: jax.Array) -> jax.Array:
        strip = blocks[:, number].transpose(2, 4, 0, 1, 3, 5).reshape(16, -1)
        return total + transformed(number).swapaxes(1, 2) @ (_OUTPUT.T @ strip).reshape(36, -1, outputs)

    filters = lax.fori_loop(0, strips, add_strip, jnp.zeros((36, *kernel.shape[2:]), x.dtype))
    return (
        winograd_convolve(gradient, kernel[::-1, ::-1].swapaxes(2, 3)),
        (_FILTER.T @ filters.reshape(36, -1)).reshape(kernel.shape),
    )


winograd_convolve.defvjp(lambda x, kernel: (winograd_convolve(x, kernel), (x, kernel)), _backward)
