"""Matching many objects at a time. RoIs meet all objects at once, and anchors meet them in a few chunks."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

_PAIRS = 2**25  # of an object and a candidate, in one image's chunk
_LEAST_CHUNK = 32  # objects


def match_in_chunks(
    iou_of: Callable[[jax.Array], jax.Array], size: int, slots: jax.Array, count: jax.Array, rescue_iou: float | None
) -> tuple[jax.Array, jax.Array]:
    """The best IoU and the owner of each of `size` candidates, for `Assignment.of`.

    The objects are the first `count` of `slots` [N], and `iou_of` takes slots [...] to their IoUs with the candidates.
    """
    capacity = len(slots)
    chunk = min(max(_PAIRS // size, _LEAST_CHUNK), capacity)

    def visit(number: jax.Array | int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        best, owner = state
        places = number * chunk + jnp.arange(chunk)
        own = slots.take(places, mode="clip")[:, None]
        iou = jnp.where(places[:, None] < count, iou_of(own), 0.0)  # [chunk, size]
        if rescue_iou is not None:
            # Or XLA computes the IoU once for the maxima and again to compare, and the two may round differently.
            iou = lax.optimization_barrier(iou)
        highest, slot = _first_maximum(iou, own)
        owner = jnp.where((highest > best) & (owner < capacity), slot, owner)
        if rescue_iou is not None:
            top = iou.max(axis=1, keepdims=True)
            rescuer = jnp.where((iou >= top) & (top >= rescue_iou) & (top > 0), own, -1).max(axis=0)
            owner = jnp.where(rescuer >= 0, rescuer + capacity, owner)
        return jnp.maximum(best, highest), owner

    start = visit(0, (jnp.zeros(size), jnp.zeros(size, slots.dtype)))
    return start if chunk == capacity else lax.fori_loop(1, -(-count // chunk), visit, start)


def _first_maximum(iou: jax.Array, slots: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The maxima [M] of `iou` [K, M], and the lowest of `slots` [K, 1] that reaches each, in one pass."""

    def better(a: tuple[jax.Array, jax.Array], b: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return jnp.where(first, a[0], b[0]), jnp.where(first, a[1], b[1])

    nothing = jnp.array(-1, iou.dtype), jnp.array(0, slots.dtype)
    return lax.reduce((iou, jnp.broadcast_to(slots, iou.shape)), nothing, better, (0,))
