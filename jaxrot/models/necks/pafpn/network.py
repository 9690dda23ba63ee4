"""RTMDet's path-aggregation pyramid: a pass down and a pass up, which join two levels by a CSP layer over both."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxrot.models.interfaces import FeatureSpec
from jaxrot.models.layers.csp import ConvNormSiLU, CSPLayer
from jaxrot.ops.resampling import double


class PAFPN(nn.Module):
    """Each level keeps the backbone's width until its output. Layers are numbered in the order of their pass."""

    strides: tuple[int, ...]
    channels: int
    blocks: int
    dtype: DTypeLike = jnp.float32

    @nn.nowrap
    def spec(self, backbone: FeatureSpec) -> FeatureSpec:
        count = len(self.strides)
        levels = {"strides": self.strides, "channels": (self.channels,) * count, "offsets": backbone.offsets[-count:]}
        return dataclasses.replace(backbone, **levels, orientations=1, dtype=self.dtype)  # type: ignore[arg-type]

    @nn.compact
    def __call__(self, stages: list[jax.Array], train: bool = False) -> list[jax.Array]:
        """The backbone's outputs -> levels [B, h, w, channels], finest first."""

        def layer(name: str, x: jax.Array, features: int, kernel: int, stride: int = 1) -> jax.Array:
            return ConvNormSiLU(features, kernel, self.dtype, stride, name=name)(x, train)

        def join(name: str, moved: jax.Array, level: int) -> jax.Array:
            both = jnp.concatenate([moved, maps[level]], axis=-1)
            return CSPLayer(widths[level], self.blocks, self.dtype, name=name)(both, train)

        maps = list(stages[-len(self.strides) :])
        widths, lower = [x.shape[-1] for x in maps], range(len(maps) - 1)
        for number, level in enumerate(reversed(lower)):
            maps[level + 1] = layer(f"reduce{number}", maps[level + 1], widths[level], 1)
            maps[level] = join(f"top_down{number}", double(maps[level + 1]), level)
        for level in lower:
            maps[level + 1] = join(
                f"bottom_up{level}", layer(f"down{level}", maps[level], widths[level], 3, 2), level + 1
            )
        return [layer(f"output{level}", x, self.channels, 3) for level, x in enumerate(maps)]
