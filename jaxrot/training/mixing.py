"""Mosaic and mixup: training images that are made of several tiles of the batch, inside the training step.

Regions to ignore are already painted over in the tiles, and a quad's first edge is its front, so both just move along.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from ml_collections import ConfigDict

from data_pipeline.batch import Batch
from jaxrot.ops.structures import Targets
from jaxrot.training.augmentation import Augmentation, View

Inputs = tuple[jax.Array, jax.Array, Targets]  # images, their extents and their objects


@dataclasses.dataclass(frozen=True)
class Mixing:
    """The probabilities of a mosaic and of a mixup, and the share of the run after which both stop."""

    mosaic: float = 0.0
    mixup: float = 0.0
    until: float = 1.0

    @classmethod
    def from_config(cls, augment: ConfigDict) -> "Mixing | None":
        """`augment` is the config's section of that name."""
        return cls(augment.mosaic, augment.mixup, augment.mix_until) if augment.mosaic or augment.mixup else None

    def __call__(self, augmentation: Augmentation, key: jax.Array, batch: Batch, progress: ArrayLike) -> Inputs:
        """`augmentation(key, batch)`, of mosaics and followed by mixup. There are up to 8 times the objects' slots."""
        draws = jax.random.uniform(jax.random.fold_in(key, 1), (len(batch.images), 4))
        chosen = (draws[:, :2] < jnp.array([self.mosaic, self.mixup])) & (jnp.asarray(progress) < self.until)
        view = None
        if self.mosaic:
            batch, view = _mosaics(batch, chosen[:, 0], draws[:, 2:])
        inputs = augmentation(key, batch, view)
        return _mixed(inputs, chosen[:, 1]) if self.mixup else inputs


def _mosaics(batch: Batch, chosen: jax.Array, places: jax.Array) -> tuple[Batch, View]:
    """Canvases [B, 2H, 2W, 3], on which each `chosen` [B] tile and the three after it meet in the middle.

    They are seen around `places` [B, 2] from 0 to 1. Any other tile stays at the corner, and is seen as it is alone.
    """
    sides, mixes = np.array(batch.images.shape[1:3], np.int32), chosen[:, None]
    images, quads, labels, valid = [], [], [], []
    for number, corner in enumerate(np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.int32)):
        tile = _ahead(batch, number)
        # Above and to the left of the middle, a tile's padding goes round to its other side.
        shift = (sides - tile.extents) * mixes * (1 - corner)
        images.append(jax.vmap(lambda image, by: jnp.roll(image, by, (0, 1)))(tile.images, shift))
        quads.append(tile.quads + (shift + sides * corner)[:, None, None, ::-1])
        labels.append(tile.labels)
        valid.append(tile.valid & (mixes | (number == 0)))
    canvas = jnp.concatenate([jnp.concatenate(images[:2], axis=2), jnp.concatenate(images[2:], axis=2)], axis=1)
    objects = (jnp.concatenate(parts, axis=1) for parts in (quads, labels, valid))
    pivots = jnp.where(mixes, (places + 0.5) * sides[::-1], batch.extents[:, ::-1] / 2)
    whole = Batch._make((canvas, jnp.where(mixes, 2 * sides, batch.extents), *objects, batch.tiles))
    return whole, View(jnp.where(mixes, sides, batch.extents), pivots)


def _mixed(inputs: Inputs, chosen: jax.Array) -> Inputs:
    """Each `chosen` [B] image averaged with the one half a batch on, and given the objects of both."""
    images, extents, targets = inputs
    other_images, other_extents, others = _ahead(inputs, len(images) // 2)
    others = others._replace(valid=others.valid & chosen[:, None])
    return (
        jnp.where(chosen[:, None, None, None], (images + other_images) / 2, images),
        jnp.where(chosen[:, None], jnp.maximum(extents, other_extents), extents),
        jax.tree.map(lambda *both: jnp.concatenate(both, axis=1), targets, others),
    )


def _ahead(batch: Any, count: int) -> Any:
    """In each place of a batch, what lies `count` places further on, going round at the end."""
    return jax.tree.map(lambda x: jnp.roll(x, -count, axis=0), batch)
