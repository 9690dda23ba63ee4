"""The settings of the head that turns exactly with the image, `model.exact`. The defaults are those of `exact_sa3`."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from ml_collections import ConfigDict

from jaxrot.config.part_types import ClassLayout, HeadConfig
from jaxrot.config.settings import NOT_NEGATIVE, POSITIVE, SHARE, THRESHOLD, Rule, one_of, setting
from jaxrot.models.heads.exact import variants
from jaxrot.models.heads.two_stage import RoIConfig, StageConfig

if TYPE_CHECKING:
    from jaxrot.losses import BoxLoss
    from jaxrot.models.heads.exact.head import ExactHead
    from jaxrot.models.interfaces import FeatureSpec


@dataclasses.dataclass(frozen=True)
class DenseConfig:
    towers: int = setting(2, NOT_NEGATIVE, inherited=True)  # 3 × 3 layers on each level, before its outputs
    channels: int = setting(128, Rule(lambda n: n > 0 and n % 8 == 0, "a multiple of 8"), inherited=True)  # of those
    hidden: int = setting(256, POSITIVE, inherited=True)  # units of the layer that classifies a cell
    matches: int = setting(6, POSITIVE)  # cells for each object
    samples: int = setting(2048, POSITIVE)  # of an input's matched cells train the boxes and classes
    weight: float = setting(1.0, NOT_NEGATIVE)  # of its losses, beside the stages'


@dataclasses.dataclass(frozen=True)
class ExactConfig(HeadConfig):
    section = "exact"
    output_layers = ("outputs*", "classes", "shifts", "shapes", "fronts", "ends")
    box_layers = ("stages_*/shifts", "stages_*/shapes")
    class_layers = (
        ("*classes", ClassLayout(softmax=True)),
        ("stages_*/shifts", ClassLayout(values=2)),
        ("stages_*/shapes", ClassLayout(values=3)),
    )

    dense: DenseConfig = DenseConfig()
    min_score: float = setting(0.02, SHARE, adjustable=True)  # cells that score less are not looked at further
    candidates: int = setting(6000, POSITIVE, adjustable=True)  # cells whose boxes are decoded
    nms: float = setting(0.7, SHARE, adjustable=True)  # between those, before the RoI stages
    proposals: int = setting(2000, POSITIVE, adjustable=True)  # after it
    vote: bool = setting(True, adjustable=True)  # a proposal is the mean of the boxes of the cells inside it
    train_proposals: int = setting(2000, POSITIVE)
    stages: int = setting(2, one_of(0, 1, 2))  # SA³'s rotated stages; 0: a one-stage detector
    hidden: int = setting(1024, POSITIVE, inherited=True)
    pool: int = setting(7, POSITIVE, inherited=True)  # bins a side
    grid: int = setting(2, POSITIVE, inherited=True)  # samples a side in each bin
    finest_size: float = setting(56.0, POSITIVE, inherited=True)  # as in `model.roi`
    samples: int = setting(512, POSITIVE)
    positive_share: float = setting(0.25, THRESHOLD)
    dense_share: float = setting(0.5, SHARE, adjustable=True)  # the dense score's exponent in the final one
    stage1: StageConfig = RoIConfig.stage2
    stage2: StageConfig = RoIConfig.stage3

    @property
    def cascade(self) -> tuple[StageConfig, ...]:
        """The stages in use."""
        return (self.stage1, self.stage2)[: self.stages]

    def conflicts(self) -> Iterator[tuple[str, str]]:
        for number, stage in enumerate(self.cascade, start=1):
            if len(stage.stds) != 5:
                yield f"stage{number}.stds", "5 numbers"

    def with_headings(self) -> Self:
        return _WithHeadings(**vars(self))  # type: ignore[return-value]

    def shrink(self, config: ConfigDict, variant: str) -> None:
        variants.shrink(config, variant)

    def build(self, spec: "FeatureSpec", num_classes: int, box_loss: "BoxLoss") -> "ExactHead":
        from jaxrot.models.heads.exact.head import build_head

        return build_head(self, spec, num_classes, box_loss, isinstance(self, _WithHeadings))


class _WithHeadings(ExactConfig):
    """`data.heading` is the key, so this is no field."""


Config = ExactConfig
