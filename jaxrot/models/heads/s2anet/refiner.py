"""S²A-Net's second stage (Han et al., "Align Deep Features for Oriented Object Detection")."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from data_pipeline.boxes import turn_vector
from jaxrot.geometry.arrays import columns
from jaxrot.models.heads.retinanet.towers import PRIOR_LOGIT, SMALL_INIT, Tower
from jaxrot.models.heads.s2anet import S2ANetConfig
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.ops.bilinear import read_bilinear
from jaxrot.ops.convolution import convolve

_RING = (0, 1, 2, 5, 8, 7, 6, 3)  # a 3 × 3 filter's outer taps, clockwise on screen
_TURNS = len(_RING)


class AlignConv(nn.Module):
    """A 3 × 3 convolution without bias, whose taps lie at the centres of the nine parts of each cell's box."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array, boxes: jax.Array) -> jax.Array:
        """[B, h, w, C] and boxes [B, h · w, 5], measured in cells -> [B, h, w, C]."""
        kernel = self.param("kernel", SMALL_INIT, (3, 3, x.shape[-1], x.shape[-1])).astype(self.dtype)
        cx, cy, w, h, angle = columns(boxes[:, :, None])
        row, column = (np.indices((3, 3), np.float32).reshape(2, 9) - 1) / 3
        dx, dy = turn_vector(column * w, row * h, angle)
        taps = read_bilinear(x.astype(self.dtype), cx + dx, cy + dy)
        return (taps.reshape(-1, 9 * x.shape[-1]) @ kernel.reshape(-1, x.shape[-1])).reshape(x.shape)


class OrientedConv(nn.Module):
    """Active rotating filters: channel 8 · f + k is filter f with its outer taps moved k places clockwise."""

    features: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """[B, h, w, C] -> [B, h, w, features]."""
        kernel = self.param("kernel", SMALL_INIT, (3, 3, x.shape[-1], self.features // _TURNS))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        sources = np.full((9, _TURNS), 4)
        sources[list(_RING)] = np.stack([np.roll(_RING, turn) for turn in range(_TURNS)], axis=1)
        turned = jnp.moveaxis(kernel.reshape(9, *kernel.shape[2:])[sources], 1, -1).reshape(3, 3, x.shape[-1], -1)
        return convolve(x.astype(self.dtype), turned.astype(self.dtype)) + bias.astype(self.dtype)


class OrientedDetection(nn.Module):
    """Each level's own AlignConv, and then the ODM, whose class tower sees only each filter's strongest turn."""

    settings: S2ANetConfig
    spec: FeatureSpec
    num_classes: int

    def setup(self) -> None:
        c, plain = self.settings, dataclasses.replace(self.spec, orientations=1)
        self.aligners = [AlignConv(plain.dtype, name=f"align{level}") for level in range(c.levels)]
        self.oriented = OrientedConv(c.width, plain.dtype)
        self.class_tower = Tower.of(c, plain, self.num_classes, PRIOR_LOGIT)
        self.box_tower = Tower.of(c, plain, 5)

    def __call__(self, level: int, x: jax.Array, boxes: jax.Array) -> tuple[jax.Array, jax.Array]:
        """As `RefiningHead` asks of a refiner."""
        x = self.oriented(nn.relu(self.aligners[level](x, boxes)))
        return self.class_tower(x.reshape(*x.shape[:3], -1, _TURNS).max(-1)), self.box_tower(x)
