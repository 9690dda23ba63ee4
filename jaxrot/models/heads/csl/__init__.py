"""CSL's settings, `model.csl`."""

import dataclasses
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.config.settings import POSITIVE, Rule, setting
from jaxrot.models.heads.retinanet.settings import AnchorHeadConfig

if TYPE_CHECKING:
    from jaxrot.losses import BoxLoss
    from jaxrot.models.interfaces import FeatureSpec, Head


@dataclasses.dataclass(frozen=True)
class CSLConfig(AnchorHeadConfig):
    """The defaults are MMRotate's, but for `mmrotate_labels`."""

    section = "csl"
    output_layers = ("output", "angles")
    box_layers = ("box_tower/output", "box_tower/angles")

    # That half a turn is cut into.
    bins: int = setting(45, Rule(lambda bins: 2 <= bins <= 720, "between 2 and 720"), inherited=True)
    radius: float = setting(3.0, POSITIVE)  # the deviation of the labels' Gaussian window, in bins
    angle_weight: float = setting(0.8, POSITIVE)  # of the bins' loss
    # The labels that MMRotate makes on a CPU, which are all but 0 unless there are 180 bins. They are for comparing
    # losses with it, and fine-tuning does not inherit them.
    mmrotate_labels: bool = False

    def shrink(self, config: ConfigDict, variant: str) -> None:
        super().shrink(config, variant)
        if variant == "demo":
            config.train.steps = 1000
        elif config.data.fit:
            # An upright anchor overlaps a long object little. The bins then take its long side's whole half turn, and
            # the regressed angle, which jumps at the ends, counts for less.
            config.model[self.section].update(clusters=0, match="enclosing", stds=(0.2, 0.2, 0.2, 0.2, 1.0))
            config.loss.coder = "le90"

    def mmrotate(self) -> tuple[type, ...]:
        from jaxrot.models.heads.csl.mmrotate import CSL

        return (CSL,)

    def build(self, spec: "FeatureSpec", num_classes: int, box_loss: "BoxLoss") -> "Head":
        from jaxrot.models.heads.csl.head import CSLHead

        if box_loss.side_blind:
            raise InputError(
                f"The loss {box_loss.name} lets a box trade its sides for a quarter turn, but CSL replaces the angle "
                "that says which side is which. Set loss.name to l1, smooth_l1, eas, or constraint with "
                "loss.constraint.form=decoupled_180."
            )
        return CSLHead(self, spec, num_classes, box_loss)


Config = CSLConfig
