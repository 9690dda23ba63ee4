"""MMRotate's S²A-Net."""

import numpy as np

from jaxrot.checkpoints.weights.mmrotate.counterpart import Rules, only
from jaxrot.checkpoints.weights.names import Shape, VariablePath
from jaxrot.models.heads.retinanet.mmrotate import STRIDES, Refining, tower_layers


class S2ANet(Refining):
    title, recipe, model_type, coder = "S²A-Net", "s2anet", "S2ANet", "le135"
    marks = (r"odm_head\.or_conv\.weight",)
    section, first, training = "model.s2anet.", "fam_head", "train_cfg.fam_cfg"
    layers = tower_layers("", "fam_head.") | {
        r"refine1/align(\d)": r"align_conv.ac.\1.deform_conv",
        "refine1/oriented": "odm_head.or_conv",
        **tower_layers("refine1/", "odm_head.", "odm"),
    }
    spare = (r"odm_head\.or_conv\.indices",)

    def refiners(self) -> dict[str, str]:
        return {"odm_head": "train_cfg.odm_cfg"}

    def rules(self) -> Rules:
        return super().rules() | {"align_cfgs.type": only("AlignConv"), "align_cfgs.featmap_strides": only(STRIDES)}

    def shape(self, path: VariablePath, ours: Shape) -> Shape:
        """The rotating filters have an axis for their inputs' one orientation."""
        shape = super().shape(path, ours)
        return (*shape[:2], 1, *shape[2:]) if path[-2:] == ("oriented", "kernel") else shape

    def to_ours(self, path: VariablePath, tensor: np.ndarray, ours: Shape) -> np.ndarray:
        return super().to_ours(path, tensor[:, :, 0] if tensor.ndim == 5 else tensor, ours)
