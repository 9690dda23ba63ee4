"""The rotated RetinaNet head's settings, `model.retinanet`."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from jaxrot.config.settings import one_of, setting
from jaxrot.models.heads.retinanet.settings import AnchorHeadConfig

if TYPE_CHECKING:
    from jaxrot.losses import BoxLoss
    from jaxrot.models.heads.retinanet.head import RetinaNetHead
    from jaxrot.models.interfaces import FeatureSpec


@dataclasses.dataclass(frozen=True)
class RetinaNetConfig(AnchorHeadConfig):
    """The defaults are MMRotate's OBB le90 baseline."""

    section = "retinanet"

    task: str = setting("oriented", one_of("oriented", "horizontal"))  # upright boxes are scored as DOTA's Task 2
    field_norm: bool = setting(True, inherited=True)  # see `norms_by_field`

    @property
    def horizontal(self) -> bool:
        return self.task == "horizontal"

    @property
    def norms_by_field(self) -> bool:
        return self.field_norm

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        if self.horizontal and self.anchors == "R":
            yield "anchors", "'H' for the horizontal task"

    def resume(self, saved: Mapping[str, Any]) -> Self:
        """Weights with a scale for each channel go on so."""
        return dataclasses.replace(self, field_norm=self.field_norm and saved["field_norm"])

    def mmrotate(self) -> tuple[type, ...]:
        from jaxrot.models.heads.retinanet.mmrotate import RetinaNet

        return (RetinaNet,)

    def build(self, spec: "FeatureSpec", num_classes: int, box_loss: "BoxLoss") -> "RetinaNetHead":
        from jaxrot.models.heads.retinanet.head import RetinaNetHead

        return RetinaNetHead(self, spec, num_classes, box_loss)


Config = RetinaNetConfig
