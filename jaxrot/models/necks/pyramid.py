"""The feature pyramid: FPN or ReFPN by its factory, and ReBiFPN with a bottom-up pass."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrot.config.model import PyramidConfig
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.models.layers import LayerFactory

_LEVELS = 5


class Pyramid(nn.Module):
    """Level l has stride 2**l. There are no norms, and layers are named by the level that they produce."""

    factory: LayerFactory
    channels: int = PyramidConfig.channels
    passes: int = PyramidConfig.passes
    first_level: int = PyramidConfig.first_level
    extra_levels: str = PyramidConfig.extra_levels
    upsample: str = PyramidConfig.upsample
    top_level: int = 5  # that of the backbone's last output

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(2**level for level in range(self.first_level, self.first_level + _LEVELS))

    @nn.nowrap
    def spec(self, backbone: FeatureSpec) -> FeatureSpec:
        """Its levels, on a backbone's outputs. The first cell of a level above those lies where the top one's does."""
        offsets = dict(zip(backbone.strides, backbone.offsets, strict=True))
        return dataclasses.replace(
            backbone,
            strides=self.strides,
            channels=(self.channels,) * _LEVELS,
            offsets=tuple(offsets.get(stride, backbone.offsets[-1]) for stride in self.strides),
            dtype=self.factory.dtype,
        )

    @nn.compact
    def __call__(self, stages: list[jax.Array]) -> list[jax.Array]:
        """The backbone's outputs -> five levels [B, h, w, channels], finest first."""

        def conv(name: str, x: jax.Array, kernel: int = 3, stride: int = 1) -> jax.Array:
            return self.factory.conv(self.channels, kernel, stride, name=name, linear=True)(x)

        levels = range(self.first_level, self.top_level + 1)
        maps = {level: conv(f"lateral{level}", stages[level - self.top_level - 1], kernel=1) for level in levels}
        for level in reversed(levels[:-1]):
            maps[level] += self._double(maps[level + 1])
        maps = {level: conv(f"output{level}", x) for level, x in maps.items()}

        for number in range(self.passes):
            for level in levels[1:]:
                maps[level] += conv(f"pass{number}_down{level}", maps[level - 1], stride=2)
            maps |= {level: conv(f"pass{number}_output{level}", maps[level]) for level in levels[1:]}

        x = stages[-1] if self.extra_levels == "on_backbone" else maps[self.top_level]
        for level in range(self.top_level + 1, self.first_level + _LEVELS):
            maps[level] = x[:, ::2, ::2] if self.extra_levels == "subsample" else conv(f"extra{level}", x, stride=2)
            x = nn.relu(maps[level]) if self.extra_levels == "on_pyramid" else maps[level]
        return list(maps.values())[:_LEVELS]

    def _double(self, x: jax.Array) -> jax.Array:
        shape = (len(x), 2 * x.shape[1], 2 * x.shape[2], x.shape[3])
        if self.upsample == "bilinear":
            return jax.image.resize(x, shape, "bilinear")
        # The gradient of `repeat` would be a reduction, which is slow over short axes.
        return jnp.stack([jnp.stack([x, x], axis=3)] * 2, axis=2).reshape(shape)
