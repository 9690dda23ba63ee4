"""The settings that RetinaNet shares with the heads that build on it."""

import dataclasses
from collections.abc import Iterator
from typing import ClassVar, Self

from ml_collections import ConfigDict

from jaxrot.config.part_types import ClassLayout, DataStats, HeadConfig
from jaxrot.config.settings import NOT_NEGATIVE, POSITIVE, THRESHOLD, one_of, setting
from jaxrot.models.heads.retinanet import variants

# The same rectangles. MMRotate 1.x names their sides as its angle version does, which changes what the deltas mean.
MMROTATE_ANCHORS = ("mmrotate", "mmrotate_le90", "mmrotate_le135", "mmrotate_oc")


@dataclasses.dataclass(frozen=True)
class AnchorHeadConfig(HeadConfig):
    """Two towers that score and move anchors. The defaults are MMRotate's OBB le90 RetinaNet."""

    output_layers: ClassVar[tuple[str, ...]] = ("output",)
    box_layers: ClassVar[tuple[str, ...]] = ("*box_tower/output",)
    class_layers = (("*class_tower/output", ClassLayout()),)

    levels: int = setting(5, one_of(1, 2, 3, 4, 5))  # how many of the pyramid's levels carry anchors, from the finest
    depth: int = setting(4, NOT_NEGATIVE)  # convolutions in each of the two towers
    width: int = setting(256, POSITIVE)
    # Above 0: group norm in the towers, which training from scratch needs.
    norm_groups: int = setting(0, NOT_NEGATIVE, inherited=True)
    # C8-equivariant convolutions in the towers, all but the last, if the backbone has them.
    steerable: bool = setting(False, inherited=True)

    # 9 upright ones a cell; or RotationDetection's "H" (21 upright) or "R" (54 rotated).
    anchors: str = setting("mmrotate", one_of(*MMROTATE_ANCHORS, "H", "R"), inherited=True)
    # At 1, a square anchor's side is 4 strides.
    scales: tuple[float, ...] = setting((1.0, 2 ** (1 / 3), 2 ** (2 / 3)), POSITIVE, inherited=True)
    ratios: tuple[float, ...] = setting((), POSITIVE, inherited=True)  # height over width; empty: those of `anchors`
    # Above 0: empty `ratios` are this many, by K-means on the training boxes.
    clusters: int = setting(0, NOT_NEGATIVE, inherited=True, decides="ratios")
    # Of the R anchors, in degrees.
    angles: tuple[float, ...] = setting((-90.0, -75.0, -60.0, -45.0, -30.0, -15.0), inherited=True)

    # By IoU with each object's rotated or enclosing box; "auto" is enclosing for H alone.
    match: str = setting("auto", one_of("auto", "rotated", "enclosing"))
    positive_iou: float = setting(0.5, THRESHOLD)
    negative_iou: float = setting(0.4, THRESHOLD)
    rescue: bool = True  # an object's best anchors are positive, however low their IoU
    project: bool = setting(True, inherited=True)  # centre deltas run along the anchor's own axes
    stds: tuple[float, ...] = setting((1.0,) * 5, POSITIVE, inherited=True)  # what the five deltas are divided by

    focal_alpha: float = setting(0.25, THRESHOLD)
    focal_gamma: float = setting(2.0, NOT_NEGATIVE)
    candidates: int = setting(2000, POSITIVE, adjustable=True)  # anchors per level that go on to NMS

    @property
    def norms_by_field(self) -> bool:
        """Whether steerable towers' norms treat a field's orientations alike, which keeps them equivariant."""
        return True

    def conflicts(self) -> Iterator[tuple[str, str]]:
        for holds, name, wanted in (
            (len(self.stds) == 5, "stds", "5 numbers"),
            (self.width % max(self.norm_groups, 1) == 0, "width", "a multiple of norm_groups"),
            (self.width % 8 == 0 or not self.steerable, "width", "a multiple of 8 in steerable towers"),
            (self.scales, "scales", "at least one value"),
            (self.angles, "angles", "at least one value"),
            (self.negative_iou <= self.positive_iou, "negative_iou", "at most positive_iou"),
        ):
            if not holds:
                yield name, wanted

    def resolve(self, stats: DataStats) -> Self:
        from jaxrot.ops.anchors import cluster_ratios

        if self.ratios or not self.clusters:
            return self
        sides = stats.upright_sides if self.anchors == "H" else stats.sides
        return dataclasses.replace(self, ratios=cluster_ratios(sides, self.clusters))

    def shrink(self, config: ConfigDict, variant: str) -> None:
        variants.shrink_run(config, variant)
        variants.shrink_head(config.model[self.section], config, variant)


@dataclasses.dataclass(frozen=True)
class RefiningConfig(AnchorHeadConfig):
    """A RetinaNet, and stages that each score and move again the one box that a cell has from the stage before."""

    # One of each for each refining stage, which matches by rotated IoU.
    refine_positive_ious: tuple[float, ...] = setting((0.5,), THRESHOLD, inherited=True)
    refine_negative_ious: tuple[float, ...] = setting((0.4,), THRESHOLD, inherited=True)

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        positive, negative = self.refine_positive_ious, self.refine_negative_ious
        if not positive:
            yield "refine_positive_ious", "at least one value"
        if len(negative) != len(positive) or any(low > high for low, high in zip(negative, positive, strict=True)):
            yield "refine_negative_ious", "one value for each of refine_positive_ious, and at most that"

    def shrink(self, config: ConfigDict, variant: str) -> None:
        """A short run learns sooner from small turns, in units that make their errors count."""
        super().shrink(config, variant)
        head = config.model[self.section]
        head.update(refine_positive_ious=(0.4,), refine_negative_ious=(0.3,), stds=(0.1, 0.2, 0.2, 0.2, 0.1))
        config.loss.update(coder="edge_swap", weight=0.25, beta=1.0)
        if variant == "demo":
            config.train.steps = 800
