"""The settings of RTMDet-R's head, `model.rtmdet`. The defaults are those of its tiny and small sizes."""

import dataclasses
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from jaxrot.config.part_types import HeadConfig
from jaxrot.config.settings import NOT_NEGATIVE, POSITIVE, setting
from jaxrot.models.heads.retinanet.variants import shrink_run

if TYPE_CHECKING:
    from jaxrot.losses import BoxLoss
    from jaxrot.models.heads.rtmdet.head import RTMDetHead
    from jaxrot.models.interfaces import FeatureSpec


@dataclasses.dataclass(frozen=True)
class RTMDetConfig(HeadConfig):
    section = "rtmdet"
    output_layers = ("classes*", "distances*", "angle*")
    box_layers = ()  # Its outputs mean the same under every coder.

    depth: int = setting(2, NOT_NEGATIVE, inherited=True)  # convolutions in each of the two towers
    exponential: bool = setting(False, inherited=True)  # the outputs are the logs of the distances to a box's sides
    matches: int = setting(13, POSITIVE)  # the most cells that an object picks

    def shrink(self, config: ConfigDict, variant: str) -> None:
        """Boxes start two cells wide, not at nothing, and a short run has no use for a moving average."""
        shrink_run(config, variant)
        config.model.rtmdet.exponential = True
        config.train.update(ema_rate=0.0, cosine_from=0.0, cosine_end=0.0)
        if variant == "demo":
            config.model.rtmdet.depth = 1
            config.train.update(steps=700, base_learning_rate=4e-3)
        elif config.data.fit:
            config.data.object_size = 32.0
            config.train.plain_rate_factor = 0.25

    def build(self, spec: "FeatureSpec", num_classes: int, box_loss: "BoxLoss") -> "RTMDetHead":
        from jaxrot.models.heads.rtmdet.head import RTMDetHead

        return RTMDetHead(self, spec, num_classes, box_loss)

    def mmrotate(self) -> tuple[type, ...]:
        from jaxrot.models.heads.rtmdet.mmrotate import RTMDetR

        return (RTMDetR,)


Config = RTMDetConfig
