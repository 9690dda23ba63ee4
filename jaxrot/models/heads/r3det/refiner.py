"""R3Det's refining stage (Yang et al., "R3Det: Refined Single-Stage Detector with Feature Refinement")."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxrot.models.heads.r3det import R3DetConfig
from jaxrot.models.heads.retinanet.towers import PRIOR_LOGIT, SMALL_INIT, Tower
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.models.layers import Conv
from jaxrot.ops.bilinear import read_bilinear
from jaxrot.ops.line_convolution import convolve_line


class LineConv(nn.Module):
    """A 5 × 1 or 1 × 5 convolution that keeps the number of channels."""

    size: tuple[int, int]  # rows and columns
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """[B, h, w, C] -> the same."""
        kernel = self.param("kernel", SMALL_INIT, (*self.size, x.shape[-1], x.shape[-1]))
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return convolve_line(x.astype(self.dtype), kernel.astype(self.dtype)) + bias.astype(self.dtype)


class FeatureRefinement(nn.Module):
    """The FRM, which adds to each cell the features at its box's centre, and then two towers. All levels share it."""

    settings: R3DetConfig
    spec: FeatureSpec
    num_classes: int

    @nn.compact
    def __call__(self, level: int, x: jax.Array, boxes: jax.Array) -> tuple[jax.Array, jax.Array]:
        """As `RefiningHead` asks of a refiner."""
        c, plain = self.settings, dataclasses.replace(self.spec, orientations=1)
        wide = LineConv((5, 1), plain.dtype, name="down")(LineConv((1, 5), plain.dtype, name="across")(x))
        mixed = wide + Conv(x.shape[-1], 1, dtype=plain.dtype, kernel_init=SMALL_INIT, name="pointwise")(x)
        column, row = (boxes[..., 1], boxes[..., 0]) if c.mmcv_transpose else (boxes[..., 0], boxes[..., 1])
        read = read_bilinear(mixed, _to_edge(column, x.shape[2]), _to_edge(row, x.shape[1]))
        x = x + mixed + read.reshape(x.shape)
        classes = Tower.of(c, plain, self.num_classes, PRIOR_LOGIT, name="class_tower")
        return classes(x), Tower.of(c, plain, 5, name="box_tower")(x)


def _to_edge(position: jax.Array, length: int) -> jax.Array:
    """A position up to one cell off an axis of this `length` moves to its edge, as in RoIAlign."""
    return jnp.where((position >= -1) & (position <= length), jnp.clip(position, 0, length - 1), position)
