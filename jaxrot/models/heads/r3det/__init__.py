"""R3Det's settings, `model.r3det`."""

import dataclasses
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from jaxrot.config.settings import THRESHOLD, one_of, setting
from jaxrot.models.heads.retinanet.settings import RefiningConfig

if TYPE_CHECKING:
    from jaxrot.losses import BoxLoss
    from jaxrot.models.interfaces import FeatureSpec, Head


@dataclasses.dataclass(frozen=True)
class R3DetConfig(RefiningConfig):
    """The defaults are MMRotate's, but for `mmcv_transpose`."""

    section = "r3det"

    match: str = setting("enclosing", one_of("auto", "rotated", "enclosing"))
    project: bool = setting(False, inherited=True)
    refine_positive_ious: tuple[float, ...] = setting((0.6,), THRESHOLD, inherited=True)
    refine_negative_ious: tuple[float, ...] = setting((0.5,), THRESHOLD, inherited=True)
    # Read each box's features at (cy, cx), as mmcv does. Weights that were trained with mmcv need it.
    mmcv_transpose: bool = setting(False, inherited=True)

    def shrink(self, config: ConfigDict, variant: str) -> None:
        """The anchors keep their usual ratios, as they are matched with the boxes around the objects."""
        super().shrink(config, variant)
        config.model[self.section].clusters = 0

    def mmrotate(self) -> tuple[type, ...]:
        from jaxrot.models.heads.r3det.mmrotate import R3Det

        return (R3Det,)

    def build(self, spec: "FeatureSpec", num_classes: int, box_loss: "BoxLoss") -> "Head":
        from jaxrot.models.heads.r3det.refiner import FeatureRefinement
        from jaxrot.models.heads.retinanet.refining import RefiningHead

        return RefiningHead(self, spec, num_classes, box_loss, FeatureRefinement)


Config = R3DetConfig
