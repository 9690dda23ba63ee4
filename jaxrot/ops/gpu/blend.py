"""RoIAlign's reads and their gradient, for all RoIs at once."""

from collections.abc import Callable

import jax
from jax import lax


def gather(cells: jax.Array, index: jax.Array, weights: jax.Array) -> jax.Array:
    """`cells` [T, C] with `index` and `weights` [R, P, K] -> weighted sums of rows [R, P, C]."""
    # Or XLA fuses the joining of the levels into the gather, and each read of a channel first branches on its level.
    cells, index, weights = lax.optimization_barrier((cells, index, weights))
    rows = cells.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return (rows * weights[..., None]).sum(axis=-2).astype(cells.dtype)


def accumulate(add: Callable, total: jax.Array, rois: tuple[jax.Array, ...]) -> jax.Array:
    """`add(total, rois)` for arrays [R, ...]."""
    return add(total, rois)
