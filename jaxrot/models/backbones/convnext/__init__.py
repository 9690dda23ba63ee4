"""The settings of ConvNeXt, `model.backbone`. The defaults are ConvNeXt-T's."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from ml_collections import ConfigDict

from jaxrot.config.part_types import BackboneConfig
from jaxrot.config.settings import POSITIVE, Rule, one_of, setting

if TYPE_CHECKING:
    from jaxrot.models.backbones.convnext.network import ConvNeXt


@dataclasses.dataclass(frozen=True)
class ConvNeXtConfig(BackboneConfig):
    depths: tuple[int, ...] = setting((3, 3, 9, 3), POSITIVE)  # blocks at strides 4, 8, 16 and 32
    widths: tuple[int, ...] = setting((96, 192, 384, 768), POSITIVE)  # channels at each
    follow_weights: bool = True  # take `depths` and `widths` from the weights, if there are any
    frozen_stages: int = setting(-1, one_of(-1, 0, 1, 2, 3, 4))  # -1: none, 0: the stem, 1: stage 1 too
    # Stochastic depth: how often an image skips the last block in training. The rate rises from 0 at the first.
    drop_path: float = setting(0.0, Rule(lambda rate: 0 <= rate < 1, "from 0 to below 1"))
    # A layer norm on each output, as in detection. A classifier has none, and its stages' scales differ widely.
    output_norms: bool = setting(True, inherited=True)
    remat: bool = False  # save memory by recomputing each block's activations in the backward pass

    @property
    def weights_advice(self) -> str:
        return f"{super().weights_advice}, such as hf://timm/convnext_tiny.fb_in22k_ft_in1k"

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from ((name, "4 numbers") for name in ("depths", "widths") if len(getattr(self, name)) != 4)

    def shrink(self, config: ConfigDict, variant: str) -> None:
        """Few, narrow blocks from scratch."""
        depths, width = ((1, 1, 1, 1), 16) if variant == "demo" else ((1, 2, 3, 1), 32)
        config.model.backbone.update(depths=depths, widths=tuple(width << stage for stage in range(4)))
        config.model.backbone.update(weights="none", follow_weights=True, drop_path=0.0)

    def match_weights(self, file: Any) -> Self:
        from jaxrot.models.backbones.convnext.weights import architecture

        return self.match_trained(architecture(self, file))

    def match_trained(self, trained: Mapping[str, Any]) -> Self:
        if not self.follow_weights:
            return self
        return dataclasses.replace(self, depths=trained["depths"], widths=trained["widths"], follow_weights=False)

    def build(self, dtype: Any) -> "ConvNeXt":
        from jaxrot.models.backbones.convnext.network import ConvNeXt

        return ConvNeXt(self, dtype)

    def load(self, file: Any, variables: dict[str, Any]) -> dict[str, Any]:
        from jaxrot.models.backbones.convnext.weights import load_convnext

        return load_convnext(self, file, variables)


Config = ConvNeXtConfig
