"""What the detection model asks of a backbone, a neck and a head, which are Linen modules."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxrot.ops.structures import Candidates, Means, Targets


@dataclasses.dataclass(frozen=True)
class FeatureSpec:
    """Describes a list of feature maps [B, H / stride, W / stride, channels], finest first."""

    strides: tuple[int, ...]
    channels: tuple[int, ...]
    offsets: tuple[float, ...]  # the centre of a level's first cell along each axis, in input pixels from the corner
    orientations: int = 1  # 8 for steerable features, in which channel = 8 · field + orientation
    multiple: int = 32  # that the input's sides must be
    dtype: DTypeLike = jnp.float32

    @property
    def exact(self) -> bool:
        """Whether every cell is centred on the pixels that it stands for, so that quarter turns map cells to cells."""
        return all(2 * offset == stride for offset, stride in zip(self.offsets, self.strides, strict=True))

    def centres(self, level: int, shape: Sequence[int]) -> jax.Array:
        """The (x, y) of each cell of a level of `shape` (rows, columns), row by row: [rows · columns, 2]."""
        return jnp.indices(tuple(shape), jnp.float32)[::-1].reshape(2, -1).T * self.strides[level] + self.offsets[level]


class Backbone(Protocol):
    """If it sets `takes_keys`, it is also called with `keys`: in training, a random key for each image."""

    @property
    def spec(self) -> FeatureSpec:
        """Its outputs. Each stride is twice the one before."""

    def __call__(self, images: jax.Array, train: bool) -> list[jax.Array]:
        """RGB images [B, H, W, 3], normalised by ImageNet's mean and deviation -> feature maps."""

    def is_frozen(self, path: tuple[str, ...]) -> bool:
        """Whether the parameter at `path`, such as ("stem", "kernel"), is kept from training."""


class Neck(Protocol):
    def spec(self, backbone: FeatureSpec) -> FeatureSpec:
        """Its levels, on a backbone's outputs."""

    def __call__(self, stages: list[jax.Array], train: bool = False) -> list[jax.Array]:
        """The backbone's outputs -> the pyramid's levels, finest first."""


class Head(Protocol):
    """It may also have `with_room(factor)`: itself with every cap of prediction multiplied, for crowded tiles."""

    def losses(
        self, features: list[jax.Array], extents: jax.Array, targets: Targets, keys: jax.Array, progress: jax.Array
    ) -> tuple[Means, Means]:
        """The loss terms, to be summed, and diagnostics. Those whose names start with `train_` are printed."""

    def candidates(self, features: list[jax.Array], extents: jax.Array) -> Candidates:
        """Scored boxes before NMS. Every layer must be used here, as this is what initialises them."""
