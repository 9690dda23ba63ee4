"""The settings of FPN, ReFPN and ReBiFPN, `model.pyramid`."""

import dataclasses
from typing import TYPE_CHECKING

from data_pipeline.errors import InputError
from jaxrot.config.part_types import NeckConfig
from jaxrot.config.settings import NOT_NEGATIVE, one_of, setting

if TYPE_CHECKING:
    from jaxrot.models.interfaces import FeatureSpec
    from jaxrot.models.necks.fpn.network import Pyramid


@dataclasses.dataclass(frozen=True)
class FPNConfig(NeckConfig):
    head_relies_on = ("first_level", "extra_levels")

    passes: int = setting(0, NOT_NEGATIVE)  # bottom-up passes after the top-down one: 0 is (Re)FPN, 1 is ReBiFPN
    # Above the backbone's coarsest output, to make five: "subsample", or strided convolutions on the backbone or on the
    # pyramid; or "none".
    extra_levels: str = setting("subsample", one_of("subsample", "on_backbone", "on_pyramid", "none"))
    upsample: str = setting("nearest", one_of("nearest", "bilinear"), inherited=True)
    norm: bool = False  # batch norms and ReLUs, and each level is passed down after its 3 × 3 layer

    def build(self, spec: "FeatureSpec") -> "Pyramid":
        from jaxrot.models.layers import LayerFactory
        from jaxrot.models.necks.fpn.network import Pyramid
        from jaxrot.ops.roi_align import ORIENTATIONS

        steerable = spec.orientations == ORIENTATIONS
        if steerable and self.channels % ORIENTATIONS:
            raise InputError(f"model.pyramid.channels is {self.channels}. A steerable network needs a multiple of 8.")
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(FPNConfig)}
        factory = LayerFactory(steerable, spec.dtype, spec.exact)
        return Pyramid(factory, **values, top_level=spec.strides[-1].bit_length() - 1)

    def mmrotate(self) -> tuple[type, ...]:
        from jaxrot.models.necks.fpn.mmrotate import FPN

        return (FPN,)


Config = FPNConfig
