"""Random changes to a batch, inside the training step.

One affine map moves the pixels and the quadrilaterals, and boxes are fitted afterwards, so no angle is ever adjusted.
"""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from data_pipeline.batch import Batch
from data_pipeline.tiling import PAD_COLOUR
from jaxrot import geometry
from jaxrot.ops.structures import Targets

_FLIPS = np.array([[-1, 1], [1, -1], [-1, -1], [1, 1]], np.float32)  # in the order of `flips`, then none
_CHANNEL_ORDERS = np.array(list(itertools.permutations(range(3)))[1:])
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The fields of `config.augment`, with `upright_classes` as class indices."""

    flips: tuple[float, float, float] = (0.0, 0.0, 0.0)
    rotate: float = 0.0
    upright_classes: tuple[int, ...] = ()
    zoom: float = 0.0
    shift: float = 0.0
    grey: float = 0.0
    swap_channels: float = 0.0
    colour: float = 0.0
    min_side: float = 2.0

    @classmethod
    def from_config(cls, config: ConfigDict) -> "Augmentation":
        upright = tuple(i for i, name in enumerate(config.data.classes) if name in config.augment.upright_classes)
        return cls(**{**config.augment, "upright_classes": upright})

    def __call__(self, key: jax.Array, batch: Batch) -> tuple[jax.Array, jax.Array, Targets]:
        """Float32 images [B, H, W, 3], their extents [B, 2], and the objects whose centres are still inside."""
        dice = jax.random.uniform(key, (len(batch.images), 12), jnp.float32)
        tiles = jax.tree.map(jnp.asarray, batch)
        images, targets = jax.vmap(self._one)(dice, tiles.images, tiles.extents, tiles.quads, tiles.labels, tiles.valid)
        return images, tiles.extents, targets

    def _one(
        self,
        dice: jax.Array,
        image: jax.Array,
        extent: jax.Array,
        quads: jax.Array,
        labels: jax.Array,
        valid: jax.Array,
    ) -> tuple[jax.Array, Targets]:
        size = extent[::-1].astype(jnp.float32)
        upright = jnp.any(valid[:, None] & (labels[:, None] == np.array(self.upright_classes, np.int32)))
        forward, backward = self._linear_maps(dice[:4], upright)
        centre = size / 2 + (2 * dice[4:6] - 1) * self.shift * size

        row, column = jnp.indices(image.shape[:2], jnp.float32) + 0.5
        source = _transform(jnp.stack([column, row], axis=-1) - centre, backward) + size / 2
        pixels = self._recolour(dice[6:], self._read(image, source, extent))
        content = (column < size[0]) & (row < size[1]) & jnp.all((source >= 0) & (source <= size), axis=-1)
        pixels = jnp.where(content[..., None], pixels, np.array(PAD_COLOUR, np.float32))

        boxes = geometry.quad_to_box(_transform(quads - size / 2, forward) + centre)
        inside = jnp.all((boxes[:, :2] >= 0) & (boxes[:, :2] <= size), axis=-1)
        # The margin keeps a side of exactly `min_side` from depending on rounding.
        return pixels, Targets(boxes, labels, valid & inside & (boxes[:, 3] >= 0.999 * self.min_side))

    def _linear_maps(self, dice: jax.Array, upright: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A flip, then a turn and a zoom, as a matrix [2, 2], and its inverse."""
        flip = jnp.asarray(_FLIPS)[jnp.sum(dice[0] >= np.cumsum(self.flips))]
        right_angle = jnp.array([-1.0, -0.5, 0.5, 1.0])[(4 * dice[2]).astype(jnp.int32)]
        angle = jnp.where(dice[1] < self.rotate, np.pi * jnp.where(upright, right_angle, 2 * dice[2] - 1), 0.0)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        rigid = jnp.array([[cos, -sin], [sin, cos]]) * flip
        zoom = (1 + self.zoom) ** (2 * dice[3] - 1)
        return rigid * zoom, rigid.T / zoom

    def _read(self, image: jax.Array, points: jax.Array, extent: jax.Array) -> jax.Array:
        """`image` [H, W, 3] at `points` [H, W, 2]. Flips alone land on pixel centres, and need no interpolation."""
        pixels = image.reshape(-1, 3)

        def at(x: jax.Array, y: jax.Array) -> jax.Array:
            column, row = (
                jnp.clip(x.astype(jnp.int32), 0, extent[1] - 1),
                jnp.clip(y.astype(jnp.int32), 0, extent[0] - 1),
            )
            return pixels.take(row * image.shape[1] + column, axis=0, mode="clip").astype(jnp.float32)

        if not (self.rotate or self.zoom or self.shift):
            return at(points[..., 0], points[..., 1])
        corner = jnp.floor(points - 0.5)
        x, y, across, down = corner[..., 0], corner[..., 1], *jnp.split(points - 0.5 - corner, 2, axis=-1)
        top, bottom = (at(x, row) * (1 - across) + at(x + 1, row) * across for row in (y, y + 1))
        return top * (1 - down) + bottom * down

    def _recolour(self, dice: jax.Array, pixels: jax.Array) -> jax.Array:
        """Every change of colour is linear, so together they are one matrix and one offset."""
        if not (self.grey or self.swap_channels or self.colour):
            return pixels
        brightness, contrast, saturation = 1 + self.colour * (2 * dice[:3] - 1)
        saturation = jnp.where(dice[3] < self.grey, 0.0, saturation)
        matrix = saturation * np.eye(3, dtype=np.float32) + (1 - saturation) * _LUMA
        order = jnp.asarray(_CHANNEL_ORDERS)[(len(_CHANNEL_ORDERS) * dice[5]).astype(jnp.int32)]
        matrix = jnp.where(dice[4] < self.swap_channels, matrix[order], matrix)
        return jnp.clip(brightness * (contrast * (_transform(pixels, matrix) - 128) + 128), 0, 255)


def _transform(points: jax.Array, matrix: jax.Array) -> jax.Array:
    """`matrix` [k, k] times each of `points` [..., k], elementwise: a GPU's matrix product would round them."""
    return sum((points[..., i, None] * matrix[:, i] for i in range(1, len(matrix))), points[..., :1] * matrix[:, 0])
