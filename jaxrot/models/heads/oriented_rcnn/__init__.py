"""Oriented R-CNN's settings: `model.rpn` and `model.roi` with its own defaults, and `model.midpoints`."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from jaxrot.config.settings import POSITIVE, setting
from jaxrot.models.heads.two_stage import RoIConfig, RPNConfig, StageConfig, TwoStageConfig
from jaxrot.models.heads.two_stage.variants import shrink_run

if TYPE_CHECKING:
    from jaxrot.models.heads.oriented_rcnn.rpn import OrientedRPN
    from jaxrot.models.interfaces import FeatureSpec

_RPN = RPNConfig(nms=0.8)
_ROI = RoIConfig(stages=1, class_aware=False, stage1=StageConfig(stds=(0.1, 0.1, 0.2, 0.2, 0.1)))


@dataclasses.dataclass(frozen=True)
class MidpointsConfig:
    stds: tuple[float, ...] = setting((1.0, 1.0, 1.0, 1.0, 0.5, 0.5), POSITIVE, inherited=True)  # of the RPN's deltas
    mmrotate_ties: bool = False  # learn a line for some nearly upright objects, as MMRotate does


@dataclasses.dataclass(frozen=True)
class OrientedRCNNConfig(TwoStageConfig):
    """The RPN proposes rotated boxes, so every RoI stage is a rotated one."""

    rpn: RPNConfig = _RPN
    roi: RoIConfig = _ROI
    midpoints: MidpointsConfig = MidpointsConfig()

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        if len(self.midpoints.stds) != 6:
            yield "midpoints.stds", "6 numbers"

    def shrink(self, config: ConfigDict, variant: str) -> None:
        super().shrink(config, variant)
        shrink_run(config, variant)
        config.model.roi.stage1.stds = _ROI.stage1.stds  # its angle is in radians, where the cascade's is in turns
        if variant == "demo":
            # The stage never trains on unlikely proposals. They would become faint detections, and fill each tile.
            config.model.rpn.min_score = 0.05

    def mmrotate(self) -> tuple[type, ...]:
        from jaxrot.models.heads.oriented_rcnn.mmrotate import OrientedRCNN

        return (OrientedRCNN,)

    def build_rpn(self, spec: "FeatureSpec") -> "OrientedRPN":
        from jaxrot.geometry import MidpointCoder
        from jaxrot.models.heads.oriented_rcnn.rpn import OrientedRPN

        return OrientedRPN(self.rpn, spec, MidpointCoder(**vars(self.midpoints)))


Config = OrientedRCNNConfig
