"""Reading a feature map between its cells."""

import math

import jax
import jax.numpy as jnp

from jaxrot.ops.levels import blend_rows

_READS = 256  # that a CPU takes at a time, so that their rows stay in the cache


def read_bilinear(maps: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    """`maps` [B, h, w, C] at the points `x` and `y` [B, ...] -> [B, ..., C]. Only `maps` receives a gradient.

    Whole numbers are the cells' centres, and cells outside the map hold zero.
    """
    batch, height, width, channels = maps.shape
    start = (jnp.arange(batch) * height * width).reshape(-1, *[1] * (x.ndim - 1))
    corners = [(row, column) for row in _neighbours(y, height) for column in _neighbours(x, width)]
    index = jnp.stack([start + row[0] * width + column[0] for row, column in corners], axis=-1)
    weights = jnp.stack([row[1] * column[1] for row, column in corners], axis=-1)
    shape = -1, math.gcd(x.size, _READS), 4
    return blend_rows(maps.reshape(-1, channels), index.reshape(shape), weights.reshape(shape)).reshape(*x.shape, -1)


def _neighbours(position: jax.Array, length: int) -> list[tuple[jax.Array, jax.Array]]:
    """The two cells around each position on an axis, with their weights. Both are on the map, even for a NaN."""
    low = jnp.floor(position)
    pairs = []
    for cell, weight in ((low, 1 - (position - low)), (low + 1, position - low)):
        inside = (cell >= 0) & (cell < length)
        pairs.append((jnp.where(inside, cell, 0).astype(jnp.int32), jnp.where(inside, weight, 0)))
    return pairs
