"""The feature pyramid: FPN or ReFPN by its factory, and ReBiFPN with a bottom-up pass."""

import dataclasses

import flax.linen as nn
import jax

from jaxrot.models.interfaces import FeatureSpec
from jaxrot.models.layers import LayerFactory
from jaxrot.models.necks.fpn import FPNConfig
from jaxrot.ops.resampling import double

_LEVELS = 5


class Pyramid(nn.Module):
    """Level l has stride 2**l. Layers are named by the level that they produce."""

    factory: LayerFactory
    channels: int = FPNConfig.channels
    passes: int = FPNConfig.passes
    first_level: int = FPNConfig.first_level
    extra_levels: str = FPNConfig.extra_levels
    upsample: str = FPNConfig.upsample
    norm: bool = FPNConfig.norm
    top_level: int = 5  # that of the backbone's last output

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(2**level for level in range(self.first_level, self._end))

    @property
    def frozen_statistics(self) -> bool:
        return not self.norm

    @property
    def _end(self) -> int:
        return self.top_level + 1 if self.extra_levels == "none" else self.first_level + _LEVELS

    @nn.nowrap
    def spec(self, backbone: FeatureSpec) -> FeatureSpec:
        """Its levels, on a backbone's outputs. The first cell of a level above those lies where the top one's does."""
        offsets = dict(zip(backbone.strides, backbone.offsets, strict=True))
        return dataclasses.replace(
            backbone,
            strides=self.strides,
            channels=(self.channels,) * len(self.strides),
            offsets=tuple(offsets.get(stride, backbone.offsets[-1]) for stride in self.strides),
            dtype=self.factory.dtype,
        )

    @nn.compact
    def __call__(self, stages: list[jax.Array], train: bool = False) -> list[jax.Array]:
        """The backbone's outputs -> levels [B, h, w, channels], finest first."""

        def conv(name: str, x: jax.Array, kernel: int = 3, stride: int = 1) -> jax.Array:
            x = self.factory.conv(self.channels, kernel, stride, name=name, linear=not self.norm)(x)
            if self.norm and kernel > 1:
                x = nn.relu(self.factory.norm(f"{name}_norm")(x, train))
            return x

        levels = range(self.first_level, self.top_level + 1)
        maps = {level: conv(f"lateral{level}", stages[level - self.top_level - 1], kernel=1) for level in levels}
        above = None
        for level in reversed(levels):
            merged = maps[level] if above is None else maps[level] + self._double(above)
            maps[level] = conv(f"output{level}", merged)
            above = maps[level] if self.norm else merged

        for number in range(self.passes):
            for level in levels[1:]:
                maps[level] += conv(f"pass{number}_down{level}", maps[level - 1], stride=2)
            maps |= {level: conv(f"pass{number}_output{level}", maps[level]) for level in levels[1:]}

        x = stages[-1] if self.extra_levels == "on_backbone" else maps[self.top_level]
        for level in range(self.top_level + 1, self._end):
            maps[level] = x[:, ::2, ::2] if self.extra_levels == "subsample" else conv(f"extra{level}", x, stride=2)
            x = nn.relu(maps[level]) if self.extra_levels == "on_pyramid" else maps[level]
        return list(maps.values())[: len(self.strides)]

    def _double(self, x: jax.Array) -> jax.Array:
        if self.upsample == "bilinear":
            return jax.image.resize(x, (len(x), 2 * x.shape[1], 2 * x.shape[2], x.shape[3]), "bilinear")
        return double(x)
