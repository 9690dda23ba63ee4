"""The two-stage head's settings, `model.rpn` and `model.roi`. The defaults are ReDet's."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ml_collections import ConfigDict

from jaxrot.config.part_types import ClassLayout, DataStats, HeadConfig
from jaxrot.config.settings import POSITIVE, SHARE, THRESHOLD, one_of, setting

if TYPE_CHECKING:
    from jaxrot.losses import BoxLoss
    from jaxrot.models.heads.two_stage.head import Cascade
    from jaxrot.models.heads.two_stage.rpn import RPN
    from jaxrot.models.interfaces import FeatureSpec


@dataclasses.dataclass(frozen=True)
class RPNConfig:
    scales: tuple[float, ...] = setting((8.0,), POSITIVE, inherited=True)  # anchor side over the level's stride
    # Height over width; empty: K-means on the training boxes.
    ratios: tuple[float, ...] = setting((0.5, 1.0, 2.0), POSITIVE, inherited=True)
    clusters: int = setting(5, POSITIVE, decides="ratios")  # the K of that K-means
    positive_iou: float = setting(0.7, SHARE)
    negative_iou: float = setting(0.3, SHARE)
    rescue_iou: float = setting(0.3, SHARE)  # an object's best anchor is positive from this IoU up
    inside_only: bool = True  # do not train on anchors that cross the image's edge
    samples: int = setting(256, POSITIVE)
    positive_share: float = setting(0.5, SHARE)
    candidates: int = setting(2000, POSITIVE, adjustable=True)  # per level, before NMS
    nms: float = setting(0.7, SHARE)
    proposals: int = setting(2000, POSITIVE, adjustable=True)  # over all levels, after it
    min_score: float = setting(0.0, SHARE, adjustable=True)  # in prediction, less likely proposals are not pooled
    keep_empty: bool = setting(False, inherited=True)  # keep proposals that clipping leaves without area
    train_candidates: int = setting(2000, POSITIVE)
    train_proposals: int = setting(2000, POSITIVE)


@dataclasses.dataclass(frozen=True)
class StageConfig:
    iou: float = setting(0.5, THRESHOLD)  # RoIs are positive from this IoU up
    stds: tuple[float, ...] = setting((0.05, 0.05, 0.1, 0.1, 0.5), POSITIVE, inherited=True)
    angle_unit: float = setting(0.0, inherited=True)  # the angle delta is divided by this many π; 0: it is in radians
    weight: float = 1.0


@dataclasses.dataclass(frozen=True)
class RoIConfig:
    stages: int = setting(2, one_of(1, 2, 3))  # 1: Faster R-CNN OBB, 2: RoI Transformer or ReDet, 3: SA³
    class_aware: bool = True  # stages on rotated RoIs regress one box per class
    hidden: int = setting(1024, POSITIVE)
    pool: int = setting(7, POSITIVE)  # bins a side
    grid: int = setting(2, POSITIVE, inherited=True)  # samples a side in each bin
    adaptive_grid: bool = setting(False, inherited=True)  # upright RoIs take a sample for each cell that a bin spans
    # RoIs under twice this √area are pooled from the finest level.
    finest_size: float = setting(56.0, POSITIVE, inherited=True)
    sampler: str = setting("random", one_of("random", "dprl", "hardest"))
    samples: int = setting(512, POSITIVE)
    positive_share: float = setting(0.25, THRESHOLD)
    mmcv_offset: bool = setting(False, inherited=True)  # read rotated RoIs half a pixel off, as mmcv's RiRoIAlign does
    mmcv_blend: bool = setting(False, inherited=True)  # blend orientations towards the neighbour that mmcv takes
    stage1: StageConfig = StageConfig(stds=(0.1, 0.1, 0.2, 0.2, 1.0), angle_unit=2.0)
    stage2: StageConfig = StageConfig()
    stage3: StageConfig = StageConfig(iou=0.6, stds=(0.1 / 3, 0.1 / 3, 0.2 / 3, 0.2 / 3, 1 / 3))

    @property
    def cascade(self) -> tuple[StageConfig, ...]:
        """The stages in use."""
        return (self.stage1, self.stage2, self.stage3)[: self.stages]


@dataclasses.dataclass(frozen=True)
class TwoStageConfig(HeadConfig):
    section = ""
    output_layers: ClassVar[tuple[str, ...]] = ("objectness", "deltas", "classes", "boxes")
    box_layers: ClassVar[tuple[str, ...]] = ("stages_*/boxes",)
    class_layers = (("stages_*/classes", ClassLayout(softmax=True)), ("stages_*/boxes", ClassLayout(values=5)))

    rpn: RPNConfig = RPNConfig()
    roi: RoIConfig = RoIConfig()

    def conflicts(self) -> Iterator[tuple[str, str]]:
        if not self.rpn.scales:
            yield "rpn.scales", "at least one value"
        for number, stage in enumerate(self.roi.cascade, start=1):
            if len(stage.stds) != 5:
                yield f"roi.stage{number}.stds", "5 numbers"

    def inherited(self, source: Mapping[str, Any]) -> list[str]:
        """A stage that the source lacks has no weights to suit."""
        absent = tuple(f"roi.stage{number}." for number in (2, 3) if number > source["roi.stages"])
        return [name for name in super().inherited(source) if not name.startswith(absent)]

    def mmrotate(self) -> tuple[type, ...]:
        from jaxrot.models.heads.two_stage.mmrotate import ReDet, RoITransformer

        return (ReDet, RoITransformer)

    def resolve(self, stats: DataStats) -> Self:
        from jaxrot.ops.anchors import cluster_ratios

        ratios = self.rpn.ratios or cluster_ratios(stats.upright_sides, self.rpn.clusters)
        return dataclasses.replace(self, rpn=dataclasses.replace(self.rpn, ratios=ratios))

    def shrink(self, config: ConfigDict, variant: str) -> None:
        if variant == "cpu" and config.data.fit:
            config.loss.update(weight=0.35, beta=0.3)  # in the units of its deltas

    def build_rpn(self, spec: "FeatureSpec") -> "RPN":
        from jaxrot.models.heads.two_stage.rpn import RPN

        return RPN(self.rpn, spec)

    def build(self, spec: "FeatureSpec", num_classes: int, box_loss: "BoxLoss") -> "Cascade":
        from jaxrot.models.heads.two_stage.head import Cascade
        from jaxrot.models.heads.two_stage.roi_stage import build_stage

        rpn = self.build_rpn(spec)
        stages = (
            build_stage(self.roi, stage, spec, num_classes, box_loss, horizontal=rpn.upright and not index)
            for index, stage in enumerate(self.roi.cascade)
        )
        return Cascade(rpn, tuple(stages))


Config = TwoStageConfig
