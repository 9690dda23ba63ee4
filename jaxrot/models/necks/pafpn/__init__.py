"""The settings of RTMDet's neck, `model.pyramid`. The defaults are those of its tiny size."""

import dataclasses
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from jaxrot.config.part_types import NeckConfig
from jaxrot.config.settings import POSITIVE, one_of, setting

if TYPE_CHECKING:
    from jaxrot.models.interfaces import FeatureSpec
    from jaxrot.models.necks.pafpn.network import PAFPN


@dataclasses.dataclass(frozen=True)
class PAFPNConfig(NeckConfig):
    channels: int = setting(96, POSITIVE)
    first_level: int = setting(3, one_of(2, 3, 4))
    blocks: int = setting(1, POSITIVE)  # in each CSP layer

    def shrink(self, config: ConfigDict, variant: str) -> None:
        config.model.pyramid.blocks = 1

    def build(self, spec: "FeatureSpec") -> "PAFPN":
        from jaxrot.models.necks.pafpn.network import PAFPN

        strides = tuple(stride for stride in spec.strides if stride >= 2**self.first_level)
        return PAFPN(strides, self.channels, self.blocks, spec.dtype)

    def mmrotate(self) -> tuple[type, ...]:
        from jaxrot.models.necks.pafpn.mmrotate import CSPNeXtPAFPN

        return (CSPNeXtPAFPN,)


Config = PAFPNConfig
