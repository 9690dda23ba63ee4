"""Top-k without sorting everything, which is what XLA does on a GPU unless k is small."""

import math

import jax
import jax.numpy as jnp
from jax import lax

_LEAST_GROUP = 4


def top_k_by_groups(values: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """`lax.top_k` of floats [N], ties included, from two selections among about √(N k) values.

    The values are cut into runs. One outside the k runs with the highest maxima has k others before it.
    """
    size = 2 ** int(math.log2(len(values) / max(k, 1)) / 2)
    if size < _LEAST_GROUP:
        return lax.top_k(values, k)
    groups = jnp.pad(values, (0, -len(values) % size), constant_values=-jnp.inf).reshape(-1, size)
    chosen = jnp.sort(lax.top_k(groups.max(axis=1), k)[1])  # in their own order, so that the first of a tie wins
    best, place = lax.top_k(groups[chosen].ravel(), k)
    return best, chosen[place // size] * size + place % size
