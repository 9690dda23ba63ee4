"""ConvNeXt (Liu et al., 2022) as a backbone, with timm's ImageNet weights from the Hugging Face hub."""

import dataclasses
import re
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import path_aware_map
from jax.typing import DTypeLike

from jaxrot.parts import NOT_NEGATIVE, POSITIVE, BackboneConfig, FeatureSpec, WeightsFile, setting

_STRIDES = (4, 8, 16, 32)
_TIMM_LAYERS = {  # our layers' names, and timm's
    r"stem": "stem.0",
    r"stem_norm": "stem.1",
    r"stage(\d)_norm": r"stages.\1.downsample.0",
    r"stage(\d)_down": r"stages.\1.downsample.1",
    r"stage(\d)_(\d+)/(fc\d)": r"stages.\1.blocks.\2.mlp.\3",
    r"stage(\d)_(\d+)/(\w+)": r"stages.\1.blocks.\2.\3",
    r"stage(\d)_(\d+)": r"stages.\1.blocks.\2",
}


@dataclasses.dataclass(frozen=True)
class ConvNeXtConfig(BackboneConfig):
    """The keys `model.backbone.*`. The defaults are those of the smallest model, Atto."""

    weights: str = "hf://timm/convnext_atto.d2_in1k"
    blocks: tuple[int, ...] = setting((2, 2, 6, 2), POSITIVE)
    widths: tuple[int, ...] = setting((40, 80, 160, 320), POSITIVE)
    frozen_stages: int = setting(0, NOT_NEGATIVE)  # the stem and this many stages are not trained, unless it is 0

    def build(self, dtype: DTypeLike) -> "ConvNeXt":
        return ConvNeXt(self, dtype)

    def load(self, file: WeightsFile, variables: dict[str, Any]) -> dict[str, Any]:
        def convert(path: tuple[str, ...], fresh: np.ndarray) -> np.ndarray:
            layer, leaf = "/".join(path[:-1]), {"kernel": "weight", "scale": "weight"}.get(path[-1], path[-1])
            name = next(found.expand(new) for old, new in _TIMM_LAYERS.items() if (found := re.fullmatch(old, layer)))
            tensor = file.tensor(f"{name}.{leaf}")
            if path[-2].startswith("fc") and leaf == "weight":  # a 1 × 1 convolution in some models, else dense
                return tensor.reshape(len(tensor), -1).T
            return tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor

        return {"params": path_aware_map(convert, variables["params"])}


class Block(nn.Module):
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """[B, H, W, C] -> the same."""
        width = x.shape[-1]
        y = nn.Conv(width, (7, 7), feature_group_count=width, dtype=self.dtype, name="conv_dw")(x)
        y = nn.LayerNorm(dtype=self.dtype, name="norm")(y)
        y = nn.gelu(nn.Dense(4 * width, dtype=self.dtype, name="fc1")(y), approximate=False)
        y = nn.Dense(width, dtype=self.dtype, name="fc2")(y)
        return x + y * self.param("gamma", nn.initializers.constant(1e-6), (width,)).astype(self.dtype)


class ConvNeXt(nn.Module):
    settings: ConvNeXtConfig
    dtype: DTypeLike

    frozen_statistics = True  # It takes no statistics over the batch.

    @property
    def spec(self) -> FeatureSpec:
        """Its strided layers cut the image into patches, so each cell is centred on its patch."""
        return FeatureSpec(_STRIDES, self.settings.widths, offsets=tuple(stride / 2 for stride in _STRIDES))

    def is_frozen(self, path: tuple[str, ...]) -> bool:
        stage = int(path[0].removeprefix("stage")[0]) if path[0].startswith("stage") else 0
        return stage < self.settings.frozen_stages

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> list[jax.Array]:
        """Normalised images [B, H, W, 3] -> the four stages' outputs."""
        outputs = []
        for stage, (blocks, width) in enumerate(zip(self.settings.blocks, self.settings.widths, strict=True)):
            if stage == 0:
                x = nn.Conv(width, (4, 4), 4, dtype=self.dtype, name="stem")(x)
                x = nn.LayerNorm(dtype=self.dtype, name="stem_norm")(x)
            else:
                x = nn.LayerNorm(dtype=self.dtype, name=f"stage{stage}_norm")(x)
                x = nn.Conv(width, (2, 2), 2, dtype=self.dtype, name=f"stage{stage}_down")(x)
            for number in range(blocks):
                x = Block(self.dtype, name=f"stage{stage}_{number}")(x)
            outputs.append(x)
        return outputs
