"""3 × 3 convolution by Winograd's F(4 × 4, 3 × 3), which needs a quarter of the multiplications.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016. Each 6 × 6 input patch and each
filter is taken to a basis in which convolving is 36 independent matrix products over the channels.
"""

import jax
import jax.numpy as jnp
import numpy as np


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


@jax.custom_vjp
def winograd_convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """[B, H, W, I] and [3, 3, I, O] -> [B, H, W, O], at stride 1 with one cell of zero padding."""
    batch, height, width, inputs = x.shape
    rows, columns = -(-height // 4), -(-width // 4)
    filters = (_FILTER @ kernel.reshape(9, -1)).reshape(36, inputs, -1)
    blocks = jnp.tensordot(_OUTPUT, _transformed_patches(x) @ filters, 1).reshape(4, 4, batch, rows, columns, -1)
    return blocks.transpose(2, 3, 0, 4, 1, 5).reshape(batch, 4 * rows, 4 * columns, -1)[:, :height, :width]


def _transformed_patches(x: jax.Array) -> jax.Array:
    """[B, H, W, C] -> [36, P, C], with one patch for each 4 × 4 block of the output."""
    batch, height, width, channels = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1 + -height % 4), (1, 1 + -width % 4), (0, 0)))
    pitch = padded.shape[2]
    corners = np.add.outer(np.arange(0, height, 4) * pitch, np.arange(0, width, 4)).ravel()
    taps = np.add.outer(np.arange(6) * pitch, np.arange(6)).ravel()
    patches = padded.reshape(batch, -1, channels).at[:, np.add.outer(taps, corners)].get(mode="promise_in_bounds")
    return (_PATCH @ patches.swapaxes(0, 1).reshape(36, -1)).reshape(36, -1, channels)


def _backward(saved: tuple[jax.Array, jax.Array], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The input's gradient is again a convolution, which avoids the scatter that differentiating the gather gives."""
    x, kernel = saved
    batch, height, width, outputs = gradient.shape
    padded = jnp.pad(gradient, ((0, 0), (0, -height % 4), (0, -width % 4), (0, 0)))
    blocks = padded.reshape(batch, padded.shape[1] // 4, 4, -1, 4, outputs).transpose(2, 4, 0, 1, 3, 5)
    products = (_OUTPUT.T @ blocks.reshape(16, -1)).reshape(36, -1, outputs)
    filters = jnp.einsum("fpi,fpo->fio", _transformed_patches(x), products)
    return (
        winograd_convolve(gradient, kernel[::-1, ::-1].swapaxes(2, 3)),
        (_FILTER.T @ filters.reshape(36, -1)).reshape(kernel.shape),
    )


winograd_convolve.defvjp(lambda x, kernel: (winograd_convolve(x, kernel), (x, kernel)), _backward)
