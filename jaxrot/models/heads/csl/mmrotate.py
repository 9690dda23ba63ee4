"""MMRotate's RetinaNet with circular smooth labels."""

from collections.abc import Collection

from jaxrot.checkpoints.weights.mmrotate.counterpart import Rules, Values, only
from jaxrot.models.heads.retinanet.mmrotate import AnchorHead

_BINS, _CODER = "bbox_head.angle_coder.", "bbox_head.bbox_coder."


class CSL(AnchorHead):
    title, recipe, section = "CSL", "csl", "model.csl."
    marks = (*AnchorHead.marks, r"bbox_head\.retina_angle_cls\.weight")
    layers = AnchorHead.layers | {"box_tower/angles": "bbox_head.retina_angle_cls"}

    def needs(self) -> Values:
        return super().needs() | {self.section + "stds": (1.0,) * 5}

    def rules(self) -> Rules:
        return super().rules() | {
            "bbox_head.use_encoded_angle": only(True),
            _BINS + "type": only("CSLCoder"),
            _BINS + "angle_version": only("le90"),
            _BINS + "omega": (1, [180 / bins for bins in range(2, 721)]),
            # MMRotate multiplies a bin's angle by these, as it does a regressed delta.
            _CODER + "target_stds": only((1,) * 5),
            _CODER + "norm_factor": only(None),
        }

    def settings(self) -> Values:
        own = {
            "radius": self.value(_BINS + "radius", 6),
            "angle_weight": self.value("bbox_head.loss_angle.loss_weight"),
        }
        return super().settings() | {self.section + key: value for key, value in own.items()}

    def switches(self) -> Values:
        bins = 5 * self.outputs("bbox_head.retina_angle_cls") // max(self.outputs("bbox_head.retina_reg"), 1)
        return {self.section + "bins": bins, self.section + "mmrotate_labels": True}

    def doubt(self, chosen: Collection[str]) -> str:
        return f"Its bins are read as le90's, from −90° to 90°. {super().doubt(chosen)}"
