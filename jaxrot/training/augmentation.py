"""Random changes to a batch, inside the training step.

One affine map moves the pixels and the quadrilaterals, and boxes are fitted afterwards, so no angle is ever adjusted.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from ml_collections import ConfigDict

from data_pipeline.batch import Batch
from data_pipeline.boxes import quad_headings
from data_pipeline.labels.objects import class_key
from data_pipeline.tiling import PAD_COLOUR
from jaxrot import geometry
from jaxrot.geometry.arrays import columns, from_columns
from jaxrot.ops.structures import Targets

_FLIPS = np.array([[-1, 1], [1, -1], [-1, -1], [1, 1]], np.float32)  # in the order of `flips`, then none
_CHANNEL_ORDERS = np.array(list(itertools.permutations(range(3)))[1:])
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

Planes = list[jax.Array]


class View(NamedTuple):
    """What is seen of images that are twice a tile's size, as mosaics are, unless a crop is taken."""

    extents: jax.Array  # [B, 2]: its height and width
    pivots: jax.Array  # [B, 2]: the x and y of its middle


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """`config.augment` but for its mixing, with `upright_classes` as class indices, and `data.heading`."""

    flips: tuple[float, float, float] = (0.0, 0.0, 0.0)
    rotate: float = 0.0
    upright_classes: tuple[int, ...] = ()
    zoom: float = 0.0
    shift: float = 0.0
    crop: int = 0
    focus: float = 0.0
    inside: bool = False
    balance: float = 0.0
    grey: float = 0.0
    swap_channels: float = 0.0
    colour: float = 0.0
    min_side: float = 2.0
    heading: bool = False
    frontless_classes: tuple[int, ...] = ()  # those outside `data.heading_classes`

    @classmethod
    def from_config(cls, config: ConfigDict) -> "Augmentation":
        keys = set(map(class_key, config.augment.upright_classes))
        upright = tuple(i for i, name in enumerate(config.data.classes) if class_key(name) in keys)
        fronted = config.data.heading_classes or config.data.classes
        frontless = tuple(i for i, name in enumerate(config.data.classes) if name not in fronted)
        names = {field.name for field in dataclasses.fields(cls)}
        settings = {name: value for name, value in config.augment.items() if name in names}
        settings["upright_classes"] = upright
        return cls(**settings, heading=config.data.heading, frontless_classes=frontless)

    def __call__(self, key: jax.Array, batch: Batch, view: View | None = None) -> tuple[jax.Array, jax.Array, Targets]:
        """Float32 images [B, H, W, 3], their extents [B, 2], and the objects whose centres are still inside.

        With a `crop`, H and W are its side.
        """
        draws = jax.random.uniform(key, (len(batch.images), 16 if self.crop else 12), jnp.float32)
        return jax.vmap(self._one)(draws, batch, view)

    def _one(self, draws: jax.Array, tile: Batch, view: View | None) -> tuple[jax.Array, jax.Array, Targets]:
        """The point `pivot` of the tile lands on the point `centre` of the result."""
        image, tile_extent, quads, labels, valid, _ = map(jnp.asarray, tile)
        shape, extent = image.shape[:2], tile_extent
        size = tile_size = extent[::-1].astype(jnp.float32)
        pivot = tile_size / 2
        if self.crop:
            shape, extent, size = (self.crop, self.crop), jnp.full(2, self.crop), jnp.full(2, float(self.crop))
            pivot = self._pivot(draws[12:], quads, labels, valid, tile_size)
        elif view is not None:
            shape, (extent, pivot) = (shape[0] // 2, shape[1] // 2), view
            size = extent[::-1].astype(jnp.float32)
        upright = jnp.any(valid[:, None] & (labels[:, None] == np.array(self.upright_classes, np.int32)))
        forward, backward = self._linear_maps(draws[:4], upright)
        centre = size / 2 + (2 * draws[4:6] - 1) * self.shift * size
        if self.crop and self.inside:
            middle = pivot + jnp.stack(_mix(backward, columns(size / 2 - centre)))
            margin = jnp.minimum(size * jnp.hypot(*backward[0]), tile_size) / 2
            pivot, centre = jnp.clip(middle, margin, tile_size - margin), size / 2

        # Coordinates and channels are kept as separate planes [H, W]: a CPU cannot vectorise a last axis of 2 or 3.
        row, column = jnp.indices(shape, jnp.float32) + 0.5
        x, y = _mix(backward, [column - centre[0], row - centre[1]])
        x, y = x + pivot[0], y + pivot[1]
        content = (column < size[0]) & (row < size[1]) & (x >= 0) & (x <= tile_size[0]) & (y >= 0) & (y <= tile_size[1])
        planes = self._recolour(draws[6:12], self._read(image, x, y, tile_extent, view is not None))
        planes = [jnp.where(content, plane, np.float32(pad)) for plane, pad in zip(planes, PAD_COLOUR, strict=True)]
        pixels = jnp.stack(lax.optimization_barrier(planes), axis=-1)

        moved = from_columns(*_mix(forward, columns(quads - pivot))) + centre
        boxes, headings = geometry.quad_to_box(moved), None
        if self.heading:
            is_frontless = jnp.isin(labels, np.array(self.frontless_classes, np.int32))
            headings = jnp.where(is_frontless, jnp.nan, quad_headings(moved))
        inside = jnp.all((boxes[:, :2] >= 0) & (boxes[:, :2] <= size), axis=-1)
        # The margin keeps a side of exactly `min_side` from depending on rounding.
        return pixels, extent, Targets(boxes, labels, valid & inside & (boxes[:, 3] >= 0.999 * self.min_side), headings)

    def _pivot(
        self, draws: jax.Array, quads: jax.Array, labels: jax.Array, valid: jax.Array, size: jax.Array
    ) -> jax.Array:
        """The point [2] that a crop is taken around: an object's centre, or any that keeps the crop on the tile."""
        anywhere = size / 2 + (draws[:2] - 0.5) * jnp.maximum(size - self.crop, 0)
        chances = valid
        if self.balance:
            chances = valid / jnp.maximum(jnp.sum(valid & (labels[:, None] == labels), axis=1), 1) ** self.balance
        count = chances.sum()
        chosen = jnp.argmax(jnp.cumsum(chances) > draws[2] * count)
        return jnp.where((draws[3] < self.focus) & (count > 0), quads[chosen].mean(axis=0), anywhere)

    def _linear_maps(self, draws: jax.Array, upright: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A flip, then a turn and a zoom, as a matrix [2, 2], and its inverse."""
        flip = jnp.asarray(_FLIPS)[jnp.sum(draws[0] >= np.cumsum(self.flips))]
        right_angle = jnp.array([-1.0, -0.5, 0.5, 1.0])[(4 * draws[2]).astype(jnp.int32)]
        angle = jnp.where(draws[1] < self.rotate, np.pi * jnp.where(upright, right_angle, 2 * draws[2] - 1), 0.0)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        rigid = jnp.array([[cos, -sin], [sin, cos]]) * flip
        zoom = (1 + self.zoom) ** (2 * draws[3] - 1)
        return rigid * zoom, rigid.T / zoom

    def _read(self, image: jax.Array, x: jax.Array, y: jax.Array, extent: jax.Array, moved: bool) -> Planes:
        """`image` [H, W, 3] at `x` and `y` [H, W]. Flips alone land on pixel centres, and need no interpolation."""
        red, green, blue = columns(image.reshape(-1, 3).astype(jnp.int32))
        words = red | green << 8 | blue << 16  # one gather then fetches all three
        words, x, y = lax.optimization_barrier((words, x, y))  # or each gather computes them again, value by value

        def at(x: jax.Array, y: jax.Array) -> Planes:
            column = jnp.clip(x.astype(jnp.int32), 0, extent[1] - 1)
            row = jnp.clip(y.astype(jnp.int32), 0, extent[0] - 1)
            word = words.take(lax.optimization_barrier(row * image.shape[1] + column), mode="clip")
            return [(word >> shift & 255).astype(jnp.float32) for shift in (0, 8, 16)]

        def blend(first: Planes, second: Planes, share: jax.Array) -> Planes:
            return [a * (1 - share) + b * share for a, b in zip(first, second, strict=True)]

        if not (moved or self.rotate or self.zoom or self.shift or self.crop):
            return at(x, y)
        left, top = jnp.floor(x - 0.5), jnp.floor(y - 0.5)
        upper, lower = (blend(at(left, row), at(left + 1, row), x - 0.5 - left) for row in (top, top + 1))
        return blend(upper, lower, y - 0.5 - top)

    def _recolour(self, draws: jax.Array, planes: Planes) -> Planes:
        """Every change of colour is linear, so together they are one matrix and one offset."""
        if not (self.grey or self.swap_channels or self.colour):
            return planes
        brightness, contrast, saturation = 1 + self.colour * (2 * draws[:3] - 1)
        saturation = jnp.where(draws[3] < self.grey, 0.0, saturation)
        matrix = saturation * np.eye(3, dtype=np.float32) + (1 - saturation) * _LUMA
        order = jnp.asarray(_CHANNEL_ORDERS)[(len(_CHANNEL_ORDERS) * draws[5]).astype(jnp.int32)]
        matrix = jnp.where(draws[4] < self.swap_channels, matrix[order], matrix)
        return [jnp.clip(brightness * (contrast * (plane - 128) + 128), 0, 255) for plane in _mix(matrix, planes)]


def _mix(matrix: jax.Array, parts: Sequence[jax.Array]) -> Planes:
    """`matrix` [k, k] times the vectors with these k `parts`, elementwise: a GPU's matrix product would round them."""
    return [sum((part * row[i] for i, part in enumerate(parts) if i), parts[0] * row[0]) for row in matrix]
