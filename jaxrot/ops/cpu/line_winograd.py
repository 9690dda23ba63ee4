"""Convolution with five taps in a line by Winograd's F(4, 5), which needs 8 multiplications in place of 20.

Filters and outputs are polynomials, which are multiplied at seven points and at infinity.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)


def _evaluation(terms: int) -> np.ndarray:
    """[8, terms]: from a polynomial's coefficients to its values."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_PATCH, _FILTER, _OUTPUT = map(np.float32, (np.linalg.inv(_evaluation(8)).T, _evaluation(5), _evaluation(4).T))


def winograd_line(x: jax.Array, taps: jax.Array, axis: int) -> jax.Array:
    """[B, H, W, I] and `taps` [5, I, O] along `axis` -> [B, H, W, O], with two cells of zero padding."""
    length, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 : -1]
    count = -(-length // 4)
    padded = jnp.pad(x, [(2, 2 + 4 * count - length) if i == axis else (0, 0) for i in range(x.ndim)])
    blocks = jnp.moveaxis(padded.reshape(*before, count + 1, 4, *after, -1), axis + 1, 0)
    patches = jnp.concatenate([lax.slice_in_dim(blocks, start, start + count, axis=axis + 1) for start in (0, 1)])
    filters = (_FILTER @ taps.reshape(5, -1)).reshape(8, *taps.shape[1:])
    products = (_PATCH @ patches.reshape(8, -1)).reshape(8, -1, x.shape[-1]) @ filters
    y = jnp.moveaxis((_OUTPUT @ products.reshape(8, -1)).reshape(4, *before, count, *after, -1), 0, axis + 1)
    return lax.slice_in_dim(y.reshape(*before, 4 * count, *after, -1), 0, length, axis=axis)
