"""VGG with batch norms (Simonyan and Zisserman, 2015) as a backbone, which reads timm's and torchvision's weights."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
from jax.typing import DTypeLike

from jaxrot.models.layers import BatchNorm, Conv
from jaxrot.parts import NOT_NEGATIVE, POSITIVE, BackboneConfig, FeatureSpec, WeightsFile, setting

_STRIDES = (4, 8, 16, 32)


@dataclasses.dataclass(frozen=True)
class VGGConfig(BackboneConfig):
    """The keys `model.backbone.*`. The defaults are VGG-11's."""

    layers: tuple[int, ...] = setting((1, 1, 2, 2, 2), POSITIVE)  # in each of the five stages
    widths: tuple[int, ...] = setting((64, 128, 256, 512, 512), POSITIVE)
    frozen_stages: int = setting(0, NOT_NEGATIVE)  # how many are not trained

    def build(self, dtype: DTypeLike) -> "VGG":
        return VGG(self, dtype)

    def load(self, file: WeightsFile, variables: dict[str, Any]) -> dict[str, Any]:
        params, statistics = {}, {}
        for stage, layers in enumerate(self.layers):
            for number in range(layers):
                index = 3 * (sum(self.layers[:stage]) + number) + stage  # The file counts norms, ReLUs and pools too.
                conv, norm, name = f"features.{index}.", f"features.{index + 1}.", f"{stage}_{number}"
                kernel = file.tensor(conv + "weight").transpose(2, 3, 1, 0)
                params[f"conv{name}"] = {"kernel": kernel, "bias": file.tensor(conv + "bias")}
                params[f"norm{name}"] = {"scale": file.tensor(norm + "weight"), "bias": file.tensor(norm + "bias")}
                statistics[f"norm{name}"] = {key: file.tensor(f"{norm}running_{key}") for key in ("mean", "var")}
        return {"params": params, "batch_stats": statistics}


class VGG(nn.Module):
    settings: VGGConfig
    dtype: DTypeLike

    @property
    def spec(self) -> FeatureSpec:
        """Each pool takes blocks of 2 × 2, so each cell is centred on its pixels."""
        return FeatureSpec(_STRIDES, self.settings.widths[1:], offsets=tuple(stride / 2 for stride in _STRIDES))

    def is_frozen(self, path: tuple[str, ...]) -> bool:
        return int(path[0][len("conv")]) < self.settings.frozen_stages

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> list[jax.Array]:
        """Normalised images [B, H, W, 3] -> the outputs of the last four stages."""
        outputs = []
        for stage, (layers, width) in enumerate(zip(self.settings.layers, self.settings.widths, strict=True)):
            use_batch = train and stage >= self.settings.frozen_stages
            for number in range(layers):
                x = Conv(width, 3, dtype=self.dtype, name=f"conv{stage}_{number}")(x)
                x = nn.relu(BatchNorm(name=f"norm{stage}_{number}")(x, use_batch))
            x = nn.max_pool(x, (2, 2), (2, 2))
            outputs.append(x)
        return outputs[1:]
