"""Max-IoU assignment of anchors or RoIs to objects."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot.ops.cpu.assignment import match_in_turn
from jaxrot.ops.gpu.assignment import match_in_chunks
from jaxrot.target import current_target


class Assignment(NamedTuple):
    """A candidate that is neither positive nor negative is ignored."""

    index: jax.Array  # type: ignore[assignment]  # [M] its object's slot; meaningful where positive
    iou: jax.Array  # [M] its best IoU with any object
    positive: jax.Array  # [M] bool
    negative: jax.Array  # [M] bool

    @classmethod
    def of(
        cls, best: jax.Array, owner: jax.Array, capacity: int, positive_iou: float, negative_iou: float
    ) -> "Assignment":
        """From each candidate's `best` IoU and its `owner`: an object's slot, or that plus `capacity` if rescued."""
        positive = ((best >= positive_iou) & (best > 0)) | (owner >= capacity)
        return cls(owner % capacity, best, positive, ~positive & (best < negative_iou))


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

    Of equal IoUs the first object's wins. Memory does not grow with the number of objects.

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

    def iou_of(slot: jax.Array) -> jax.Array:
        return jnp.where(usable, overlap(objects[slot], candidates), 0.0)

    match = match_in_chunks if current_target().accelerator else match_in_turn
    best, owner = match(iou_of, size, slots, jnp.sum(valid), rescue_iou)
    found = Assignment.of(best, owner, len(valid), positive_iou, negative_iou)
    return found._replace(negative=found.negative & usable)
