"""MMRotate's S²A-Net."""

import numpy as np
from ml_collections import ConfigDict

from jaxrot.checkpoints.weights.files import WeightsFile
from jaxrot.checkpoints.weights.mmrotate.counterpart import Rules, only
from jaxrot.checkpoints.weights.mmrotate.stored_config import Stored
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
    later_tensors = {
        r"bbox_head_init\.(.*)": r"fam_head.\1",
        r"bbox_head_refine\.0\.feat_refine_module\.(.*)": r"align_conv.\1",
        r"bbox_head_refine\.0\.retina_(.*)": r"odm_head.odm_\1",
        r"bbox_head_refine\.0\.(.*)": r"odm_head.\1",
    }
    later_keys = {
        r"model\.bbox_head_init\.(.*)": r"model.fam_head.\1",
        r"model\.bbox_head_refine\.0\.frm_cfg\.strides": "model.align_cfgs.featmap_strides",
        r"model\.bbox_head_refine\.0\.frm_cfg\.(.*)": r"model.align_cfgs.\1",
        r"model\.bbox_head_refine\.0\.(.*)": r"model.odm_head.\1",
        r"model\.train_cfg\.init\.(.*)": r"model.train_cfg.fam_cfg.\1",
        r"model\.train_cfg\.refine\.0\.(.*)": r"model.train_cfg.odm_cfg.\1",
    }

    def __init__(self, config: ConfigDict, file: WeightsFile, stored: Stored):
        """In 1.x the levels share one AlignConv, so each of ours gets a copy."""
        super().__init__(config, file, stored)
        if (shared := self.file.tensors.pop("align_conv.deform_conv.weight", None)) is not None:
            self.file.tensors.update({f"align_conv.ac.{i}.deform_conv.weight": shared for i in range(len(STRIDES))})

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
