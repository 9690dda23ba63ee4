"""Max-IoU assignment of anchors or RoIs to objects."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax


class Assignment(NamedTuple):
    """A candidate that is neither positive nor negative is ignored."""

    index: jax.Array  # type: ignore[assignment]  # [M] its object's slot; meaningful where positive
    iou: jax.Array  # [M] its best IoU with any object
    positive: jax.Array  # [M] bool
    negative: jax.Array  # [M] bool


def assign(
    overlap: Callable[[jax.Array, jax.Array], jax.Array],
    candidates: jax.Array,
    objects: jax.Array,
    valid: jax.Array,
    *,
    positive_iou: float,
    negative_iou: float,
    rescue_iou: float | None = None,
    usable: jax.Array | None = None,
) -> Assignment:
    """Gives each candidate the object that it overlaps most.

    Objects are visited one at a time, so memory does not depend on their number and padding costs no time.

    Args:
        overlap: a broadcasting IoU, `geometry.iou` or `geometry.rect_iou`.
        candidates: [M, k].
        objects: [N, k].
        valid: [N] bool.
        positive_iou: candidates are positive from this IoU up.
        negative_iou: and negative below this one.
        rescue_iou: if set, the candidates that tie for an object's best IoU become its positives, provided that this
            IoU is above zero and at least `rescue_iou`. Later objects win.
        usable: [M] bool; the other candidates are ignored.
    """
    candidates, objects = lax.stop_gradient((jnp.asarray(candidates), jnp.asarray(objects)))
    size = len(candidates)
    usable = jnp.ones(size, bool) if usable is None else usable
    (slots,) = jnp.nonzero(valid, size=len(valid))

    # `owner` is an object's slot, or that plus N once the candidate is rescued.
    def visit(i: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        best, owner = state
        slot = slots[i]
        iou = jnp.where(usable, overlap(objects[slot], candidates), 0.0)
        owner = jnp.where((iou > best) & (owner < len(valid)), slot, owner)
        if rescue_iou is not None:
            top = iou.max()
            owner = jnp.where((iou >= top) & (top >= rescue_iou) & (top > 0), slot + len(valid), owner)
        return jnp.maximum(best, iou), owner

    start = jnp.zeros(size, candidates.dtype), jnp.zeros(size, slots.dtype)
    best, owner = lax.fori_loop(0, jnp.sum(valid), visit, start)
    positive = usable & (((best >= positive_iou) & (best > 0)) | (owner >= len(valid)))
    return Assignment(owner % len(valid), best, positive, usable & ~positive & (best < negative_iou))
