"""MMRotate's Gliding Vertex."""

from collections.abc import Collection

from jaxrot.checkpoints.weights.mmrotate.counterpart import Rules, Values, only
from jaxrot.models.heads.two_stage.mmrotate import POOL, STAGE, UPRIGHT_PROPOSALS, OneRoIStage, upright_rules


class GlidingVertex(OneRoIStage):
    title, recipe = "Gliding Vertex", "gliding_vertex"
    marks = (*OneRoIStage.marks, r"roi_head\.bbox_head\.fc_fix\.weight")
    layers = OneRoIStage.layers | {"stages_0/glides": STAGE + "fc_fix", "stages_0/ratio": STAGE + "fc_ratio"}

    @property
    def fits_least_area(self) -> bool:
        """MMRotate 1.x does, and its coders have no angle version."""
        return self.value("type") == "FasterRCNN"

    def rules(self) -> Rules:
        own = {STAGE + "reg_class_agnostic": (False, [True]), STAGE + "bbox_coder.target_means": only((0,) * 4)}
        if not self.fits_least_area:  # The other versions make other rectangles of the same corners.
            own[STAGE + "fix_coder.angle_range"] = ("oc", ["le90"])
        return super().rules() | UPRIGHT_PROPOSALS | upright_rules(POOL) | own

    def settings(self) -> Values:
        return super().settings() | {
            "model.roi.grid": self.grid(POOL),
            "model.roi.stage1.stds": (*self.value(STAGE + "bbox_coder.target_stds", (1.0,) * 4), 1.0),
            "model.gliding.upright_ratio": self.value(STAGE + "ratio_thr"),
            "model.gliding.least_area": self.fits_least_area,
        }

    def switches(self) -> Values:
        """MMRotate scores the glides and the ratio with the box loss, whatever its config names for them."""
        weight = self.value(STAGE + "loss_bbox.loss_weight", 1.0)
        return super().switches() | {
            "model.roi.adaptive_grid": not self.value(POOL + "roi_layer.sampling_ratio"),
            "model.gliding.beta": self.value(STAGE + "loss_bbox.beta", 1.0),
            "model.gliding.glide_weight": weight,
            "model.gliding.ratio_weight": weight,
        }

    def doubt(self, chosen: Collection[str]) -> str:
        return "Its boxes are fitted as by MMRotate 0.3. For 1.x's, add --config.model.gliding.least_area=true."
