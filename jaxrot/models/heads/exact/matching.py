"""Which cells learn which object. An object looks only at the cells around its centre, whatever the map's size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from data_pipeline.boxes import turn_vector
from jaxrot import geometry
from jaxrot.losses.gaussian import hellinger_distance
from jaxrot.models.heads.exact.cells import Grid, decode, object_odds
from jaxrot.ops.live_rows import map_live_rows
from jaxrot.ops.structures import Targets

_WINDOW = 4  # cells a side, on each level
_LEAST_REACH = 0.72  # in the finest cells: any point has a cell's centre so near, however the object is turned
_SHARPNESS = 6  # the power of the overlap, beside the score's square root
_CHUNK = 32  # objects


class Matches(NamedTuple):
    owner: jax.Array  # [B, T]: the slot of each cell's object, where its `target` is above 0
    target: jax.Array  # [B, T]: the score to learn. An object's best cell gets the overlap that its boxes reach.


def match_cells(outputs: jax.Array, grid: Grid, targets: Targets, matches: int) -> Matches:
    """Gives each object the `matches` cells inside it whose `outputs` [B, T, 48] have the best scores and boxes."""
    (batch, cells, _), slots = outputs.shape, targets.valid.shape[1]
    outputs = lax.stop_gradient(outputs).reshape(batch * cells, -1)
    count = targets.valid.sum()
    (order,) = jnp.nonzero(targets.valid.ravel(), size=batch * slots)

    def choose(objects: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        boxes = targets.boxes.reshape(-1, 5)[objects]
        index, inside = nearby_cells(boxes, grid)
        rows = objects[:, None] // slots * cells + index
        seen = outputs[rows]
        found, odds = decode(seen, index, grid), object_odds(seen)
        overlap = 1 - hellinger_distance(found, boxes[:, None])
        merit = jnp.where(inside, jnp.sqrt(odds / (1 + odds)) * overlap**_SHARPNESS + 1e-30, 0.0)
        merit, best = lax.top_k(merit, min(matches, merit.shape[1]))
        rows, overlap = (jnp.take_along_axis(x, best, axis=1) for x in (rows, overlap))
        iou = geometry.iou(jnp.take_along_axis(found, best[..., None], axis=1), boxes[:, None])
        reached = jnp.max((iou + overlap) / 2, axis=1, keepdims=True, where=merit > 0, initial=0.0)
        return rows, overlap, merit / jnp.maximum(merit[:, :1], 1e-30) * reached

    rows, overlap, target = map_live_rows(choose, order, count, _CHUNK)
    # A cell that several objects chose goes to the one that its box overlaps most.
    rows = jnp.where((jnp.arange(len(order)) < count)[:, None] & (target > 0), rows, len(outputs))
    highest = jnp.zeros(len(outputs)).at[rows].max(overlap, mode="drop")
    rows = jnp.where(overlap >= highest.take(rows, mode="clip"), rows, len(outputs))
    pairs = jnp.arange(rows.size).reshape(rows.shape)
    winner = jnp.full(len(outputs), -1).at[rows].max(pairs, mode="drop").reshape(batch, cells)
    return Matches(order[winner // rows.shape[1]] % slots, jnp.where(winner >= 0, target.ravel()[winner], 0.0))


def nearby_cells(boxes: jax.Array, grid: Grid) -> tuple[jax.Array, jax.Array]:
    """The cells [N, K] around the centres of `boxes` [N, 5], and whether each lies on the map and in its box."""
    levels = grid.levels
    level, down, across = np.indices((len(levels.shapes), _WINDOW, _WINDOW)).reshape(3, -1)
    (height, width), stride = np.array(levels.shapes)[level].T, np.array(levels.strides)[level]
    offset = np.array(grid.offsets, np.float32)[level]
    x, y, w, h, angle = (boxes[:, i, None] for i in range(5))
    column = jnp.floor((x - offset) / stride).astype(jnp.int32) + across - (_WINDOW // 2 - 1)
    row = jnp.floor((y - offset) / stride).astype(jnp.int32) + down - (_WINDOW // 2 - 1)
    along, beside = turn_vector(column * stride + offset - x, row * stride + offset - y, -angle)
    reach = np.where(level == 0, _LEAST_REACH * stride, 0.0).astype(np.float32)
    inside = (jnp.abs(along) <= jnp.maximum(w / 2, reach)) & (jnp.abs(beside) <= jnp.maximum(h / 2, reach))
    inside &= (column >= 0) & (column < width) & (row >= 0) & (row < height)
    return levels.starts[level] + jnp.clip(row, 0, height - 1) * width + jnp.clip(column, 0, width - 1), inside
