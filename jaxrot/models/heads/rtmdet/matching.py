"""RTMDet's dynamic soft-label assignment: each object picks the cells whose predictions already cost it least."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot.geometry.overlap import Frame, frame_areas, to_frame
from jaxrot.losses.focal import quality_focal_loss
from jaxrot.ops.structures import Targets
from jaxrot.ops.top_k import top_k
from jaxrot.target import current_target

_IOU_WEIGHT = 3.0
_RADIUS = 3.0  # in cells: at this distance from an object's centre a cell costs 1, and each further one tenfold
_MOST_POWER = 37.0  # of ten, within float32
_MARGIN = 0.01  # in pixels: a point on an object's edge is not inside it
_PAIRS = 2**22  # of an object and a cell, that an accelerator takes at a time in each image


class Points(NamedTuple):
    """Where the cells of a flattened pyramid lie: at their corners, in input pixels. Each field is [T]."""

    x: jax.Array
    y: jax.Array
    stride: jax.Array

    @classmethod
    def of(cls, shapes: Sequence[Sequence[int]], strides: Sequence[int]) -> "Points":
        levels = []
        for shape, stride in zip(shapes, strides, strict=True):
            row, column = jnp.indices(shape, jnp.float32).reshape(2, -1)
            levels.append((column * stride, row * stride, jnp.full_like(row, stride)))
        return cls(*map(jnp.concatenate, zip(*levels, strict=True)))


def match_by_cost(points: Points, logits: jax.Array, boxes: jax.Array, targets: Targets, matches: int) -> jax.Array:
    """The slot of each cell's object, or -1, [T], from one image's `logits` [T, classes] and `boxes` [T, 5].

    The candidates are the cells inside any object. An object picks its cheapest ones: as many as its `matches` highest
    IoUs add up to, and at least one. A cell that several pick goes to the cheapest of all objects.
    """
    cells, capacity, count = len(boxes), len(targets.valid), targets.valid.sum()
    # A CPU visits only the objects that are there. An accelerator would have to wait for the host to learn their count.
    chunk = min(max(_PAIRS // cells, 1), capacity) if current_target().accelerator else 1
    chunks: Any = math.ceil(capacity / chunk) if current_target().accelerator else count
    (order,) = jnp.nonzero(targets.valid, size=capacity)
    found, objects = to_frame(boxes), to_frame(targets.boxes)

    def take(number: jax.Array) -> tuple[jax.Array, jax.Array, Frame]:
        """A chunk's slots, whether each is real, and their boxes, all [chunk, 1]."""
        places = number * chunk + jnp.arange(chunk)[:, None]
        slots = order.take(places, mode="clip")
        return slots, places < count, Frame(*(field[slots] for field in objects))

    def mark_inside(number: jax.Array, inside: jax.Array) -> jax.Array:
        _, real, box = take(number)
        x, y = points.x - box.x, points.y - box.y
        along, across = jnp.abs(x * box.cos + y * box.sin), jnp.abs(y * box.cos - x * box.sin)
        return inside | (real & (along <= box.half_w - _MARGIN) & (across <= box.half_h - _MARGIN)).any(axis=0)

    candidate = lax.fori_loop(0, chunks, mark_inside, jnp.zeros(cells, bool))
    as_background = quality_focal_loss(logits.T, 0.0)
    by_class, other_classes = logits.T, as_background.sum(axis=0) - as_background  # [classes, T]

    def pick(number: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        votes, voter, least, cheapest = state
        slots, real, box = take(number)
        shared, *areas = frame_areas(box, found)
        iou = lax.optimization_barrier(jnp.where(candidate, shared / (areas[0] + areas[1] - shared), 0.0))
        labels, distance = targets.labels[slots[:, 0]], jnp.hypot(points.x - box.x, points.y - box.y) / points.stride
        cost = other_classes[labels] + quality_focal_loss(by_class[labels], iou) - _IOU_WEIGHT * jnp.log(iou + 1e-7)
        cost += jnp.exp(math.log(10) * jnp.minimum(distance - _RADIUS, _MOST_POWER))
        cost = lax.optimization_barrier(jnp.where(candidate & real, cost, jnp.inf))

        highest = jax.vmap(lambda values: top_k(values, matches))
        (merit, index), wanted = highest(-cost), jnp.maximum(jnp.floor(highest(iou)[0].sum(axis=1, keepdims=True)), 1)
        picked = (jnp.arange(index.shape[1]) < wanted) & (merit > -jnp.inf)
        votes, voter = votes.at[index].add(picked), voter.at[index].max(jnp.where(picked, slots, -1))
        lowest, slot = cost.min(axis=0), slots[:, 0][cost.argmin(axis=0)]
        return votes, voter, jnp.minimum(least, lowest), jnp.where(lowest < least, slot, cheapest)

    nobody = jnp.full(cells, -1, order.dtype)
    start = jnp.zeros(cells, jnp.int32), nobody, jnp.full(cells, jnp.inf, boxes.dtype), nobody
    votes, voter, _, cheapest = lax.fori_loop(0, chunks, pick, start)
    return jnp.where(votes > 1, cheapest, voter)
