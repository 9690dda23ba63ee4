"""S²A-Net's settings, `model.s2anet`."""

import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from jaxrot.config.settings import NOT_NEGATIVE, POSITIVE, setting
from jaxrot.models.heads.retinanet.settings import RefiningConfig

if TYPE_CHECKING:
    from jaxrot.losses import BoxLoss
    from jaxrot.models.interfaces import FeatureSpec, Head


@dataclasses.dataclass(frozen=True)
class S2ANetConfig(RefiningConfig):
    """The defaults are MMRotate's: the first stage (FAM) has one square anchor in each cell."""

    section = "s2anet"

    depth: int = setting(2, NOT_NEGATIVE)
    scales: tuple[float, ...] = setting((1.0,), POSITIVE, inherited=True)
    ratios: tuple[float, ...] = setting((1.0,), POSITIVE, inherited=True)
    stds: tuple[float, ...] = setting((1.0, 1.0, 1.0, 1.0, math.pi), POSITIVE, inherited=True)

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        if self.width % 8:
            yield "width", "a multiple of 8, the turns of each filter"

    def shrink(self, config: ConfigDict, variant: str) -> None:
        """One square anchor still. It overlaps a long object little, so the first stage's thresholds are low."""
        super().shrink(config, variant)
        config.model[self.section].update(clusters=0, scales=(0.8,), positive_iou=0.2, negative_iou=0.15)

    def mmrotate(self) -> tuple[type, ...]:
        from jaxrot.models.heads.s2anet.mmrotate import S2ANet

        return (S2ANet,)

    def build(self, spec: "FeatureSpec", num_classes: int, box_loss: "BoxLoss") -> "Head":
        from jaxrot.models.heads.retinanet.refining import RefiningHead
        from jaxrot.models.heads.s2anet.refiner import OrientedDetection

        return RefiningHead(self, spec, num_classes, box_loss, OrientedDetection)


Config = S2ANetConfig
