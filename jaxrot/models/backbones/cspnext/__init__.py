"""The settings of CSPNeXt, RTMDet's backbone, `model.backbone`. The defaults are those of its tiny size."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from ml_collections import ConfigDict

from jaxrot.config.part_types import BackboneConfig
from jaxrot.config.settings import POSITIVE, Rule, setting

if TYPE_CHECKING:
    from jaxrot.models.backbones.cspnext.network import CSPNeXt


@dataclasses.dataclass(frozen=True)
class CSPNeXtConfig(BackboneConfig):
    # The stem's channels. Each stage doubles them.
    width: int = setting(24, Rule(lambda n: n > 0 and n % 2 == 0, "an even number"))
    blocks: tuple[int, ...] = setting((1, 1, 1, 1), POSITIVE)  # in each stage
    follow_weights: bool = False  # take `width` and `blocks` from the weights, if there are any

    @property
    def weights_advice(self) -> str:
        return (
            "Download the file of that name from "
            "https://download.openmmlab.com/mmdetection/v3.0/rtmdet/cspnext_rsb_pretrain/"
        )

    def conflicts(self) -> Iterator[tuple[str, str]]:
        if len(self.blocks) != 4 or not all(isinstance(count, int) for count in self.blocks):
            yield "blocks", "4 whole numbers"

    def shrink(self, config: ConfigDict, variant: str) -> None:
        config.model.backbone.update(width=8, blocks=(1, 1, 1, 1), weights="none")
        if variant == "cpu":
            config.model.backbone.update(width=16, follow_weights=True)

    def match_weights(self, file: Any) -> Self:
        from jaxrot.models.backbones.cspnext.weights import architecture

        return self.match_trained(architecture(self, file))

    def match_trained(self, trained: Mapping[str, Any]) -> Self:
        if not self.follow_weights:
            return self
        return dataclasses.replace(self, width=trained["width"], blocks=trained["blocks"], follow_weights=False)

    def build(self, dtype: Any) -> "CSPNeXt":
        from jaxrot.models.backbones.cspnext.network import CSPNeXt

        return CSPNeXt(self.width, self.blocks, dtype)

    def mmrotate(self) -> tuple[type, ...]:
        from jaxrot.models.backbones.cspnext.mmrotate import MMDetCSPNeXt

        return (MMDetCSPNeXt,)

    def load(self, file: Any, variables: dict[str, Any]) -> dict[str, Any]:
        from jaxrot.models.backbones.cspnext.weights import load_cspnext

        return load_cspnext(file, variables)


Config = CSPNeXtConfig
