"""RoIAlign's reads and their gradient, one RoI at a time, so that the K-fold copy of the rows stays in the cache."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax


def gather(cells: jax.Array, index: jax.Array, weights: jax.Array) -> jax.Array:
    """`cells` [T, C] with `index` and `weights` [R, P, K] -> weighted sums of rows [R, P, C]."""

    def read(roi: tuple[jax.Array, jax.Array]) -> jax.Array:
        index, weights = roi
        terms = (
            cells.at[index[..., k]].get(mode="promise_in_bounds", wrap_negative_indices=False) * weights[..., k, None]
            for k in range(index.shape[-1])
        )
        return functools.reduce(jnp.add, terms).astype(cells.dtype)

    return lax.map(read, (index, weights))


def accumulate(add: Callable, total: jax.Array, rois: tuple[jax.Array, ...]) -> jax.Array:
    """`add(total, rois)` for arrays [R, ...]."""
    return lax.scan(lambda total, roi: (add(total, roi), None), total, rois)[0]
