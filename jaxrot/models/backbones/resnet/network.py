"""ResNet, which is ReResNet when its factory is steerable."""

import flax.linen as nn
import jax

from jaxrot.models.backbones.resnet import BLOCKS, ResNetConfig
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.models.layers import LayerFactory
from jaxrot.ops.max_pool import max_pool
from jaxrot.ops.resampling import halve
from jaxrot.ops.roi_align import ORIENTATIONS


class Block(nn.Module):
    """A residual block. Its first 3 × 3 convolution carries the stride."""

    factory: LayerFactory
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: jax.Array, use_batch: bool) -> jax.Array:
        """[B, H, W, C] -> [B, H / stride, W / stride, width], or four times as wide from a bottleneck."""
        if self.bottleneck:
            layers = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            layers = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for number, layer in enumerate(layers, start=1):
            y = self.factory.conv(*layer, name=f"conv{number}")(y if number == 1 else nn.relu(y))
            y = self.factory.norm(f"norm{number}")(y, use_batch)
        if self.stride > 1 or x.shape[-1] != y.shape[-1]:
            x = self.factory.conv(y.shape[-1], 1, self.stride, name="shortcut_conv")(x)
            x = self.factory.norm("shortcut_norm")(x, use_batch)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """The stem is stage 0 and the four layers are stages 1 to 4."""

    factory: LayerFactory
    depth: int = ResNetConfig.depth
    width: int = ResNetConfig.width
    frozen_stages: int = -1  # stages up to this one get no gradient, and keep their running statistics
    frozen_statistics: bool = False  # every stage keeps its running statistics
    remat: bool = ResNetConfig.remat

    @property
    def spec(self) -> FeatureSpec:
        """Strided layers are padded evenly, so each level's first cell is on the first pixel, unless `exact`."""
        channels = tuple((4 if self.depth >= 50 else 1) * self.width << stage for stage in range(4))
        orientations = ORIENTATIONS if self.factory.steerable else 1
        offsets = (2.0, 4.0, 8.0, 16.0) if self.factory.exact else (0.5,) * 4
        return FeatureSpec((4, 8, 16, 32), channels, offsets, orientations, dtype=self.factory.dtype)

    @nn.nowrap
    def is_frozen(self, path: tuple[str, ...]) -> bool:
        stage = 0 if path[0].startswith("stem") else int(path[0].removeprefix("layer").partition("_")[0])
        return stage <= self.frozen_stages

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> list[jax.Array]:
        """Normalised images [B, H, W, 3] -> the four layers' outputs, at strides 4, 8, 16 and 32."""

        def use_batch(stage: int) -> bool:
            return train and stage > self.frozen_stages and not self.frozen_statistics

        def finish(stage: int, x: jax.Array) -> jax.Array:
            return jax.lax.stop_gradient(x) if stage <= self.frozen_stages else x

        x = self.factory.conv(self.width, 7, 2, name="stem_conv", on_image=True)(x)
        x = nn.relu(self.factory.norm("stem_norm")(x, use_batch(0)))
        x = finish(0, halve(x) if self.factory.exact else max_pool(x))
        outputs, make_block = [], nn.remat(Block, static_argnums=(2,)) if self.remat else Block
        for stage, blocks in enumerate(BLOCKS[self.depth], start=1):
            for number in range(blocks):
                stride = 2 if number == 0 and stage > 1 else 1
                width, name = self.width << (stage - 1), f"layer{stage}_{number}"
                x = make_block(self.factory, width, stride, self.depth >= 50, name=name)(x, use_batch(stage))
            x = finish(stage, x)
            outputs.append(x)
        return outputs
