"""ConvNeXt (Liu et al., CVPR 2022)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxrot.models.backbones.convnext import ConvNeXtConfig
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.models.layers.depthwise import DepthwiseConv

_STRIDES = (4, 8, 16, 32)
_INITIALISER = nn.initializers.truncated_normal(0.02)


def _norm(name: str, dtype: DTypeLike) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=1e-6, dtype=dtype, use_fast_variance=False, name=name)


class Block(nn.Module):
    """A residual block: a depthwise 7 × 7 layer, a norm, and two dense layers on each cell."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array, gain: jax.Array | None) -> jax.Array:
        """[B, H, W, C] -> the same. `gain` [B] multiplies each image's residual."""
        width = x.shape[-1]
        y = DepthwiseConv(7, dtype=self.dtype, kernel_init=_INITIALISER, name="depthwise")(x)
        y = _norm("norm", self.dtype)(y)
        y = nn.Dense(4 * width, dtype=self.dtype, kernel_init=_INITIALISER, name="expand")(y)
        y = nn.Dense(width, dtype=self.dtype, kernel_init=_INITIALISER, name="project")(nn.gelu(y, approximate=False))
        scale = self.param("scale", nn.initializers.ones, (width,))  # By this name AdamW does not decay it.
        return x + y * (scale if gain is None else scale * gain[:, None, None, None]).astype(self.dtype)


class ConvNeXt(nn.Module):
    """The stem is stage 0, and stages 1 to 4 give the outputs."""

    settings: ConvNeXtConfig
    dtype: DTypeLike = jnp.float32

    frozen_statistics = True  # It takes no statistics over the batch.
    takes_keys = True

    @property
    def spec(self) -> FeatureSpec:
        """Its strided layers cut their input into patches, so each cell is centred on its pixels."""
        return FeatureSpec(_STRIDES, self.settings.widths, tuple(stride / 2 for stride in _STRIDES), dtype=self.dtype)

    @nn.nowrap
    def is_frozen(self, path: tuple[str, ...]) -> bool:
        """The outputs' norms always train, as pretrained weights have none."""
        if path[0].startswith("output"):
            return False
        stage = 0 if path[0].startswith("stem") else int(path[0].removeprefix("stage").partition("_")[0])
        return stage <= self.settings.frozen_stages

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False, keys: jax.Array | None = None) -> list[jax.Array]:
        """Normalised images [B, H, W, 3] -> the four stages' outputs. With `keys` [B], training skips blocks."""
        settings, make_block = self.settings, nn.remat(Block) if self.settings.remat else Block
        gains = _drop_path_gains(settings, keys) if train and keys is not None and settings.drop_path else None

        def patches(name: str, x: jax.Array, side: int, width: int) -> jax.Array:
            return nn.Conv(width, (side, side), side, dtype=self.dtype, kernel_init=_INITIALISER, name=name)(x)

        x, outputs = _norm("stem_norm", self.dtype)(patches("stem_conv", x, 4, settings.widths[0])), []
        for stage, (depth, width) in enumerate(zip(settings.depths, settings.widths, strict=True), start=1):
            if stage > 1:
                x = patches(f"stage{stage}_conv", _norm(f"stage{stage}_norm", self.dtype)(x), 2, width)
            for number in range(depth):
                index = sum(settings.depths[: stage - 1]) + number
                gain = None if gains is None or stage <= settings.frozen_stages else gains[:, index]
                x = make_block(self.dtype, name=f"stage{stage}_{number}")(x, gain)
            outputs.append(_norm(f"output{stage}", self.dtype)(x) if settings.output_norms else x)
        return outputs


def _drop_path_gains(settings: ConvNeXtConfig, keys: jax.Array) -> jax.Array:
    """[B, blocks]: 0 where an image skips a block, and elsewhere what keeps the residual's mean."""
    kept = 1 - np.linspace(0, settings.drop_path, sum(settings.depths), dtype=np.float32)
    return jax.vmap(lambda key: jax.random.bernoulli(key, kept))(keys) / kept
