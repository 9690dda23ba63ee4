"""Gliding Vertex's settings: `model.rpn` and `model.roi` with its own defaults, and `model.gliding`."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from jaxrot.config.settings import NOT_NEGATIVE, SHARE, setting
from jaxrot.models.heads.two_stage import RoIConfig, TwoStageConfig
from jaxrot.models.heads.two_stage.variants import shrink_run

if TYPE_CHECKING:
    from jaxrot.losses import BoxLoss
    from jaxrot.models.heads.two_stage.head import Cascade
    from jaxrot.models.interfaces import FeatureSpec

_ROI = RoIConfig(stages=1)


@dataclasses.dataclass(frozen=True)
class GlidingConfig:
    # A box that is said to fill more of its enclosing rect is that rect.
    upright_ratio: float = setting(0.8, SHARE, adjustable=True)
    least_area: bool = setting(False, inherited=True, adjustable=True)  # boxes are fitted around their four corners
    beta: float = setting(1 / 3, NOT_NEGATIVE)  # where smooth L1 turns linear, for the glides and the area ratio
    glide_weight: float = setting(1.0, NOT_NEGATIVE)
    ratio_weight: float = setting(16.0, NOT_NEGATIVE)


@dataclasses.dataclass(frozen=True)
class GlidingVertexConfig(TwoStageConfig):
    """Faster R-CNN, whose one RoI stage also says where an object's corners lie on its upright box."""

    output_layers = (*TwoStageConfig.output_layers, "glides", "ratio")
    box_layers = ()  # `loss.coder` is a form of angles, and these have none

    roi: RoIConfig = _ROI
    gliding: GlidingConfig = GlidingConfig()

    def conflicts(self) -> Iterator[tuple[str, str]]:
        yield from super().conflicts()
        if self.roi.stages != 1:
            yield "roi.stages", "1 for Gliding Vertex"

    def shrink(self, config: ConfigDict, variant: str) -> None:
        """In a short run, the glides need as large a share of the gradient as the upright box has."""
        super().shrink(config, variant)
        shrink_run(config, variant)
        weight = 3 * config.loss.weight
        config.model.gliding.update(beta=0.05, glide_weight=weight, ratio_weight=weight)

    def mmrotate(self) -> tuple[type, ...]:
        from jaxrot.models.heads.gliding_vertex.mmrotate import GlidingVertex

        return (GlidingVertex,)

    def build(self, spec: "FeatureSpec", num_classes: int, box_loss: "BoxLoss") -> "Cascade":
        from jaxrot.models.heads.gliding_vertex.roi_stage import build_gliding_stage
        from jaxrot.models.heads.two_stage.head import Cascade

        return Cascade(self.build_rpn(spec), (build_gliding_stage(self, spec, num_classes, box_loss),))


Config = GlidingVertexConfig
