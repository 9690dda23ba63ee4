"""Matching one object at a time, so that memory does not depend on their number and padding costs no time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax


def match_in_turn(
    iou_of: Callable[[jax.Array], jax.Array], size: int, slots: jax.Array, count: jax.Array, rescue_iou: float | None
) -> tuple[jax.Array, jax.Array]:
    """The best IoU and the owner of each of `size` candidates, for `Assignment.of`.

    The objects are the first `count` of `slots` [N], and `iou_of` takes slots [...] to their IoUs with the candidates.
    """

    def visit(i: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        best, owner = state
        slot = slots[i]
        iou = iou_of(slot)
        owner = jnp.where((iou > best) & (owner < len(slots)), slot, owner)
        if rescue_iou is not None:
            top = iou.max()
            owner = jnp.where((iou >= top) & (top >= rescue_iou) & (top > 0), slot + len(slots), owner)
        return jnp.maximum(best, iou), owner

    return lax.fori_loop(0, count, visit, (jnp.zeros(size), jnp.zeros(size, slots.dtype)))
