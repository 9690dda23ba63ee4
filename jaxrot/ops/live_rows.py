"""Work on padded rows that costs a CPU time only for those in use."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot.target import current_target


def map_live_rows(function: Callable[[Any], Any], rows: Any, count: jax.Array, chunk: int, axis: int = 0) -> Any:
    """`function(rows)`, for a function that treats each row along `axis` by itself. It has no gradient.

    Only the first `count` rows of the result mean anything. An accelerator takes all rows at once, since a loop would
    make it wait for the host. A CPU takes `chunk` at a time, until the live ones are done.
    """
    size = jax.tree.leaves(rows)[0].shape[axis]
    if current_target().accelerator or size <= chunk:
        return function(rows)

    @jax.jit  # traced once, for the shapes and for the loop
    def visit(start: jax.Array) -> Any:
        return function(jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, chunk, axis), rows))

    def store(number: jax.Array, results: Any) -> Any:
        start = jnp.minimum(number * chunk, size - chunk)
        return jax.tree.map(
            lambda x, part: lax.dynamic_update_slice_in_dim(x, part, start, axis), results, visit(start)
        )

    def blank(part: jax.ShapeDtypeStruct) -> jax.Array:
        return jnp.zeros((*part.shape[:axis], size, *part.shape[axis + 1 :]), part.dtype)

    chunks = (jnp.int32(count) + chunk - 1) // chunk
    return lax.fori_loop(0, chunks, store, jax.tree.map(blank, visit.eval_shape(jnp.int32(0))))
