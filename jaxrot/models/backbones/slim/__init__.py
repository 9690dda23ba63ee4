"""The settings of the slim steerable backbone, `model.backbone`."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from jaxrot.config.part_types import BackboneConfig
from jaxrot.config.settings import NOT_NEGATIVE, Rule, setting

if TYPE_CHECKING:
    from jaxrot.models.backbones.slim.network import SlimNet

_FIELDS = Rule(lambda channels: channels > 0 and channels % 8 == 0, "multiples of 8")


@dataclasses.dataclass(frozen=True)
class SlimConfig(BackboneConfig):
    stem: int = setting(32, _FIELDS, inherited=True)  # channels of the first layer, whose stride is 4
    widths: tuple[int, ...] = setting((32, 64, 128, 128), _FIELDS, inherited=True)  # channels at strides 4, 8, ...
    depths: tuple[int, ...] = setting((1, 1, 1, 1), NOT_NEGATIVE, inherited=True)  # residual blocks at each
    # So many of the halvings are a filter's stride, which keeps where in a cell an edge lies. The rest are means.
    strided: int = setting(0, NOT_NEGATIVE, inherited=True)

    def conflicts(self) -> Iterator[tuple[str, str]]:
        if self.widths is not None and not 1 <= len(self.widths) <= 4:
            yield "widths", "1 to 4 numbers"
        if None not in (self.depths, self.widths) and len(self.depths) != len(self.widths):
            yield "depths", "as many numbers as model.backbone.widths"

    def build(self, dtype: Any) -> "SlimNet":
        from jaxrot.models.backbones.slim.network import SlimNet
        from jaxrot.models.layers import LayerFactory

        return SlimNet(LayerFactory(steerable=True, dtype=dtype, exact=True), self)


Config = SlimConfig
