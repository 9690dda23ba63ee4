"""MMRotate's Oriented R-CNN."""

from collections.abc import Collection

from jaxrot.checkpoints.weights.mmrotate.counterpart import Rules, Values, only
from jaxrot.models.heads.two_stage.mmrotate import POOL, STAGE, OneRoIStage, rotated_rules

_CODER = "rpn_head.bbox_coder."


class OrientedRCNN(OneRoIStage):
    title, recipe = "Oriented R-CNN", "oriented_rcnn"
    marks = (*OneRoIStage.marks, r"rpn_head\.rpn_cls\.weight", r"rpn_head\.rpn_reg\.weight")

    def recognised(self) -> bool:
        """A Faster R-CNN has the same names, and four deltas for each anchor."""
        return super().recognised() and self.outputs("rpn_head.rpn_reg") == 6 * self.outputs("rpn_head.rpn_cls")

    def rules(self) -> Rules:
        proposals = {
            _CODER + "type": (None, ["MidpointOffsetCoder"]),
            _CODER + "angle_range": ("oc", ["le90"]),
            _CODER + "target_means": only((0,) * 6),
        }
        return super().rules() | proposals | rotated_rules(POOL, STAGE, "RoIAlignRotated")

    def settings(self) -> Values:
        stds = {"model.midpoints.stds": self.value(_CODER + "target_stds", (1.0,) * 6)}
        return super().settings() | stds | self.rotated_settings(POOL, STAGE) | self.stage_coder("stage1", STAGE)

    def switches(self) -> Values:
        return super().switches() | {"model.roi.mmcv_offset": True, "model.midpoints.mmrotate_ties": True}

    def doubt(self, chosen: Collection[str]) -> str:
        return "It is read as le90, which all of MMRotate's Oriented R-CNN configs are."
