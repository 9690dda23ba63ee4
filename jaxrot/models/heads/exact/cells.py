"""What a cell of the dense head says: how likely an object is, and for each of four axes a box in that axis's frame.

The 8 channels of a steerable field are anchors, 45° apart. A quarter turn of the image moves each value two channels
on, and so turns the boxes with it. No angle is near a boundary, and a square needs no special case.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from data_pipeline.boxes import turn_vector
from jaxrot.geometry.arrays import columns, from_columns
from jaxrot.ops.levels import Levels
from jaxrot.ops.roi_align import ORIENTATIONS

AXES = ORIENTATIONS // 2  # opposite anchors are one box
FIELDS = 6  # the logit, the centre's shift along and across, the two sides, and the turn
AXIS_STEP = -2 * np.pi / ORIENTATIONS  # the angle from one channel's anchor to the next

_PRIOR = -6.5  # each axis's logit at the start
_ANCHOR = (5.0, 2.2)  # in cells
_MOST_GROWTH = 4.0  # the log of a side over its anchor's
# Each field's gain. Opposite anchors agree on sides and turns, and see a shift from opposite sides.
_FROM_ANCHOR = np.array([0, 1 / 4, 1 / 8, 1 / 8, 1 / 8, 1 / 8], np.float32)[:, None]
_FROM_OPPOSITE = _FROM_ANCHOR * np.array([1, -1, -1, 1, 1, 1], np.float32)[:, None]


class Grid(NamedTuple):
    """The cells of a flattened pyramid."""

    levels: Levels
    offsets: tuple[float, ...]

    def locate(self, index: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The x and y of the centres of cells `index` [...], and their strides."""
        level = sum((index >= start).astype(jnp.int32) for start in self.levels.starts[1:-1]) + jnp.zeros_like(index)
        start, _, width, stride = self.levels.lookup(level)
        row, column = jnp.divmod(index - start, width)
        offset = jnp.asarray(self.offsets, jnp.float32)[level]
        return column * stride + offset, row * stride + offset, stride.astype(jnp.float32)


def axis_logits(outputs: jax.Array) -> jax.Array:
    """Cells' `outputs` [..., 8 or more] -> [..., 4]. The highest picks the axis. Their odds add up to the cell's."""
    return (outputs[..., :AXES] + outputs[..., AXES:ORIENTATIONS]) * 0.5 + _PRIOR


def object_odds(outputs: jax.Array) -> jax.Array:
    """`outputs` [..., 8 or more] -> p / (1 − p) that each cell finds an object, [...]."""
    odds = jnp.exp(jnp.minimum(axis_logits(outputs), 30.0))
    return (odds[..., 0] + odds[..., 2]) + (odds[..., 1] + odds[..., 3])


def decode(outputs: jax.Array, index: jax.Array, grid: Grid, axis: jax.Array | None = None) -> jax.Array:
    """The boxes [..., 5] of cells `index` [...] with `outputs` [..., 48], on `axis` [...] or on the likeliest one."""
    axis = jnp.argmax(axis_logits(outputs), axis=-1) if axis is None else axis
    fields = outputs.reshape(*outputs.shape[:-1], FIELDS, 2, AXES)
    chosen = axis[..., None, None] == np.arange(AXES)
    values = jnp.sum(chosen * (fields[..., 0, :] * _FROM_ANCHOR + fields[..., 1, :] * _FROM_OPPOSITE), axis=-1)
    _, along, across, *growths, turn = columns(values)
    (x, y, stride), angle = grid.locate(index), axis * AXIS_STEP
    dx, dy = turn_vector(along * stride, across * stride, angle)
    w, h = (
        side * stride * jnp.exp(jnp.clip(growth, -_MOST_GROWTH, _MOST_GROWTH))
        for growth, side in zip(growths, _ANCHOR, strict=True)
    )
    return from_columns(x + dx, y + dy, w, h, angle + jnp.tanh(turn) * (np.pi / 4))
