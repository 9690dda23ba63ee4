"""Max-IoU assignment of a million rotated anchors on a CPU, which cannot afford to try them all.

Runs of neighbouring cells are visited in order of a cheap upper bound on their IoU with the object, until that bound is
too low to change a label.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot import geometry
from jaxrot.geometry.arrays import columns
from jaxrot.geometry.overlap import frame_iou, rect_areas, stacked_frame
from jaxrot.ops.assignment import Assignment

_RUN = 4  # cells in a run
_ROUND = 32  # runs visited at once
_SLACK = 1.001  # keeps the bound above an IoU that rounding has raised


def assign_nearby(
    anchors: jax.Array, boxes: jax.Array, valid: jax.Array, positive_iou: float, negative_iou: float, rescue: bool
) -> Assignment:
    """`jaxrot.ops.anchor_assignment.assign_anchors` by the pruned search."""
    count, capacity = anchors[..., 0].size, valid.shape[1]
    runs = jnp.pad(anchors, ((0, -len(anchors) % _RUN), (0, 0), (0, 0)), mode="edge")
    runs = runs.reshape(len(runs) // _RUN, -1, 5)  # [R, K, 5]
    frames, bound_for = stacked_frame(runs).swapaxes(1, 2), _iou_bound(runs)
    floor = min(positive_iou, negative_iou)

    def one_image(boxes: jax.Array, valid: jax.Array) -> Assignment:
        (slots,) = jnp.nonzero(valid, size=capacity)

        # `owner` is an object's slot, or that plus `capacity` once the anchor is rescued.
        def visit(i: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            slot = slots[i]
            frame = stacked_frame(boxes[slot])

            def measure(index: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
                tops, best, owner, ties = state
                iou = frame_iou(frame, frames[index].swapaxes(1, 2))
                wins, top = (iou > best[index]) & (owner[index] < capacity), iou.max(1)
                owner = owner.at[index].set(jnp.where(wins, slot, owner[index]))
                ties = ties.at[index].set(iou >= top[:, None]) if rescue else ties
                return tops.at[index].set(top), best.at[index].max(iou), owner, ties

            def needed(state: tuple[jax.Array, ...]) -> jax.Array | float:
                return jnp.minimum(floor, state[0].max()) if rescue else floor

            tops, best, owner, ties = _in_rounds(
                bound_for(boxes[slot]), needed, measure, (jnp.zeros(len(runs)), *state)
            )
            if rescue:
                at_top = (tops >= tops.max()) & (tops > 0)

                def claim(index: jax.Array, owner: jax.Array) -> jax.Array:
                    claimed = ties[index] & at_top[index, None]
                    return owner.at[index].set(jnp.where(claimed, slot + capacity, owner[index]))

                owner = _in_rounds(at_top.astype(tops.dtype), lambda _: 1.0, claim, owner)
            return best, owner, ties

        start = tuple(jnp.zeros(runs.shape[:2], dtype) for dtype in (frames.dtype, slots.dtype, bool))
        best, owner, _ = (array.ravel()[:count] for array in lax.fori_loop(0, valid.sum(), visit, start))
        return Assignment.of(best, owner, capacity, positive_iou, negative_iou)

    # Not vmap: a batched loop would copy every anchor's state in each round.
    return lax.map(lambda image: one_image(*image), (boxes, valid))


def _iou_bound(runs: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """For anchors [R, K, 5], the function from a box [5] to a bound [R] on its IoU with any anchor of each run."""
    rects, areas = geometry.enclosing_rect(runs), runs[..., 2] * runs[..., 3]
    around = (*columns(rects[..., :2].min(1) - 0.01), *columns(rects[..., 2:].max(1) + 0.01))
    least, most = areas.min(1), areas.max(1)

    def bound(box: jax.Array) -> jax.Array:
        area = box[2] * box[3]
        shared = jnp.minimum(rect_areas(around, columns(geometry.enclosing_rect(box)))[0], jnp.minimum(area, most))
        return _SLACK * shared / (area + jnp.maximum(least - shared, 0))

    return bound


def _in_rounds(priority: jax.Array, needed: Callable, update: Callable, state: Any) -> Any:
    """Applies `update(index, state)` to the runs of highest `priority` [R], while that is positive and `needed`."""

    def unfinished(carry: tuple[jax.Array, Any]) -> jax.Array:
        highest = carry[0].max()
        return (highest > 0) & (highest >= needed(carry[1]))

    def one_round(carry: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
        _, index = lax.top_k(carry[0], min(_ROUND, len(priority)))
        return carry[0].at[index].set(-1), update(index, carry[1])

    return lax.while_loop(unfinished, one_round, (priority, state))[1]
