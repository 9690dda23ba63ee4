"""The highest of many values."""

import jax
from jax import lax

from jaxrot.ops.gpu.top_k import top_k_by_groups
from jaxrot.target import current_target


def top_k(values: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """The k highest of floats [N], or all if they are fewer, and their indices. Of equal values the first wins."""
    return (top_k_by_groups if current_target().accelerator else lax.top_k)(values, min(k, len(values)))
