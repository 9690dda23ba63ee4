"""RoIAlign for horizontal and rotated RoIs, and RiRoIAlign, its rotation-invariant form (Han et al., CVPR 2021)."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrot.ops.levels import Levels, blend_rows

ORIENTATIONS = 8
POOLED_LEVELS = 4


@dataclasses.dataclass(frozen=True)
class RoIAlign:
    """Pools boxes of any angle from the pyramid level that suits their size.

    A point x of the image is read at (x − pixel_offset) / stride − cell_offset on a map whose cell centres are at
    integers. The defaults are exact for a backbone that centres cell i on pixel i · stride. mmcv's `aligned=True` is
    `pixel_offset=0, cell_offset=0.5`, and its `aligned=False` is `pixel_offset=0, min_side=1`.
    """

    size: int = 7  # bins a side
    grid: int = 2  # samples a side in each bin
    finest_size: float = 56.0  # boxes under twice this √area use the finest level
    pixel_offset: float = 0.5
    cell_offset: float = 0.0
    min_side: float = 0.0  # in cells

    def __call__(self, cells: jax.Array, levels: Levels, boxes: jax.Array) -> jax.Array:
        """`cells` [T, C] and `boxes` [R, 5] -> [R, size, size, C]: rows run along h and columns along w.

        The boxes receive no gradient.
        """
        cx, cy, w, h, angle = (lax.stop_gradient(boxes)[:, i, None, None] for i in range(5))
        start, height, width, stride = levels.lookup(choose_level(levels, w, h, self.finest_size))

        row, column, sub_row, sub_column = np.indices((self.size, self.size, self.grid, self.grid))
        u = self._fractions(column, sub_column) * jnp.maximum(w / stride, self.min_side)
        v = self._fractions(row, sub_row) * jnp.maximum(h / stride, self.min_side)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        x = (cx - self.pixel_offset) / stride - self.cell_offset + u * cos - v * sin
        y = (cy - self.pixel_offset) / stride - self.cell_offset + u * sin + v * cos

        corners = [(r, c) for r in _neighbours(y, height) for c in _neighbours(x, width)]
        index = jnp.concatenate([start + r[0] * width + c[0] for r, c in corners], axis=-1)
        weights = jnp.concatenate([r[1] * c[1] for r, c in corners], axis=-1) / self.grid**2
        return blend_rows(cells, index, weights).reshape(len(boxes), self.size, self.size, -1)

    def _fractions(self, bins: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Where the samples lie along a side, from −½ to ½: [size², grid²]."""
        return ((bins + (samples + 0.5) / self.grid) / self.size - 0.5).reshape(self.size**2, -1)


def choose_level(levels: Levels, w: jax.Array, h: jax.Array, finest_size: float) -> jax.Array:
    """The level that suits RoIs of these sides: one up for each doubling of √area over `finest_size`."""
    octave = jnp.floor(jnp.log2(jnp.sqrt(w * h) / finest_size + 1e-6))
    return jnp.clip(octave, 0, min(len(levels.shapes), POOLED_LEVELS) - 1).astype(jnp.int32)


def _neighbours(position: jax.Array, length: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
    """The two cells around each position on an axis, with their weights. More than a cell off the map reads zero."""
    inside = (position >= -1) & (position <= length)
    clamped = jnp.where(inside, jnp.clip(position, 0, length - 1), 0.0)
    low = clamped.astype(jnp.int32)
    share = clamped - low
    return [(low, jnp.where(inside, 1 - share, 0.0)), (jnp.minimum(low + 1, length - 1), share)]


def align_orientations(pooled: jax.Array, angles: jax.Array, *, mmcv_blend: bool = False) -> jax.Array:
    """RiRoIAlign's second step: shifts each field's orientation channels into its RoI's own frame.

    Args:
        pooled: [R, ..., C], with channel 8 · field + orientation.
        angles: [R].
        mmcv_blend: interpolate towards the neighbour that mmcv takes. That form jumps by two channels at each
            multiple of 45°, but weights trained with mmcv need it.
    """
    turns = lax.stop_gradient(angles)[:, None, None] * (ORIENTATIONS / (2 * np.pi))
    whole = jnp.floor(turns)
    share = turns - whole
    source, target = np.indices((ORIENTATIONS, ORIENTATIONS))
    distance = (target - source - whole.astype(jnp.int32)) % ORIENTATIONS
    neighbour = ORIENTATIONS - 1 if mmcv_blend else 1
    mixing = jnp.where(distance == 0, 1 - share, jnp.where(distance == neighbour, share, 0.0))  # [R, 8, 8]
    return (pooled.reshape(len(pooled), -1, ORIENTATIONS) @ mixing.astype(pooled.dtype)).reshape(pooled.shape)
