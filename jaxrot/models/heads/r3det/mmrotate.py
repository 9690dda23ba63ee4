"""MMRotate's R3Det."""

import re

from jaxrot.checkpoints.weights.mmrotate.counterpart import Rules, Values, only
from jaxrot.models.heads.retinanet.mmrotate import STRIDES, Refining, tower_layers

_MOST_STAGES = 8


def _stage_layers(number: int) -> dict[str, str]:
    ours, convs = f"refine{number + 1}/", {"across": "conv_1_5", "down": "conv_5_1", "pointwise": "conv_1_1"}
    mixing = {ours + name: f"feat_refine_module.{number}.{theirs}" for name, theirs in convs.items()}
    return mixing | tower_layers(ours, f"refine_head.{number}.")


class R3Det(Refining):
    title, recipe, model_type, coder = "R3Det", "r3det", "R3Det", "oc"
    marks = (*Refining.marks, r"feat_refine_module\.0\.conv_5_1\.weight")
    section, training = "model.r3det.", "train_cfg.s0"
    layers = Refining.layers | {k: v for number in range(_MOST_STAGES) for k, v in _stage_layers(number).items()}
    later_tensors = {
        r"bbox_head_init\.(.*)": r"bbox_head.\1",
        r"bbox_head_refine\.(\d+)\.feat_refine_module\.(.*)": r"feat_refine_module.\1.\2",
        r"bbox_head_refine\.(.*)": r"refine_head.\1",
    }
    later_keys = {
        r"model\.bbox_head_init\.(.*)": r"model.bbox_head.\1",
        r"model\.bbox_head_refine\.(\d+)\.frm_cfg\.strides": r"model.frm_cfgs.\1.featmap_strides",
        r"model\.bbox_head_refine\.(.*)": r"model.refine_heads.\1",
        r"model\.train_cfg\.init\.(.*)": r"model.train_cfg.s0.\1",
        r"model\.train_cfg\.refine\.(.*)": r"model.train_cfg.sr.\1",
    }

    def refiners(self) -> dict[str, str]:
        count = sum(bool(re.fullmatch(r"refine_head\.\d+\.retina_cls\.weight", name)) for name in self.file.tensors)
        return {f"refine_heads.{number}": f"train_cfg.sr.{number}" for number in range(count)}

    def rules(self) -> Rules:
        strides = {f"frm_cfgs.{number}.featmap_strides": only(STRIDES) for number in range(len(self.refiners()))}
        return super().rules() | strides

    def switches(self) -> Values:
        return super().switches() | {self.section + "mmcv_transpose": True}
