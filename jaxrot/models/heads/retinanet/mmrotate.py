"""MMRotate's rotated RetinaNet."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from jaxrot.checkpoints.weights.mmrotate.counterpart import DetectorCounterpart, Rules, Values, only

_ANCHORS, _CODER = "bbox_head.anchor_generator.", "bbox_head.bbox_coder."


def tower_layers(ours: str, theirs: str, outputs: str = "retina") -> dict[str, str]:
    """The `layers` of a pair of towers, whose paths begin with `ours` and whose names with `theirs`."""
    layers = {}
    for tower, kind in {"class_tower": "cls", "box_tower": "reg"}.items():
        layers[rf"{ours}{tower}/conv(\d+)"] = rf"{theirs}{kind}_convs.\1.conv"
        layers[f"{ours}{tower}/output"] = f"{theirs}{outputs}_{kind}"
    return layers


class RetinaNet(DetectorCounterpart):
    title, recipe = "RetinaNet", "retinanet"
    marks = (r"bbox_head\.retina_cls\.weight",)
    layers = tower_layers("", "bbox_head.")
    section = "model.retinanet."  # of the head's keys

    def count_classes(self) -> int:
        return 5 * self.outputs("bbox_head.retina_cls") // max(self.outputs("bbox_head.retina_reg"), 1)

    def needs(self) -> Values:
        needs = {"task": "oriented", "anchors": "mmrotate", "norm_groups": 0, "levels": 5, "stds": (1.0,) * 5}
        return {self.section + key: value for key, value in needs.items()}

    def rules(self) -> Rules:
        return {
            "type": (None, ["RotatedRetinaNet"]),
            "bbox_head.stacked_convs": (4, range(17)),
            "bbox_head.loss_cls.use_sigmoid": only(True),
            _CODER + "type": (None, ["DeltaXYWHAOBBoxCoder"]),
            _CODER + "target_means": only((0,) * 5),
            _ANCHORS + "type": (None, ["RotatedAnchorGenerator"]),
            _ANCHORS + "strides": (None, [(8, 16, 32, 64, 128)]),
            _ANCHORS + "scales_per_octave": (1, range(1, 17)),
            _ANCHORS + "base_sizes": only(None),
            _ANCHORS + "center_offset": only(0),
            _ANCHORS + "scale_major": only(True),
        }

    def settings(self) -> Values:
        self._units()  # Values that make none are refused with the rest of the stored config.
        base, count = self.value(_ANCHORS + "octave_base_scale", 4), self.value(_ANCHORS + "scales_per_octave", 1)
        scales = self.value(_ANCHORS + "scales", [base * 2 ** (i / count) for i in range(count)])
        head = {
            "depth": self.value("bbox_head.stacked_convs", 4),
            "width": self.value("bbox_head.feat_channels", 256),
            "ratios": self.value(_ANCHORS + "ratios"),
            "scales": tuple(scale / 4 for scale in scales),
            "match": "enclosing" if self.value("bbox_head.assign_by_circumhbbox") else "auto",
            "candidates": self.value("test_cfg.nms_pre"),
            "positive_iou": self.value("train_cfg.assigner.pos_iou_thr"),
            "negative_iou": self.value("train_cfg.assigner.neg_iou_thr"),
        }
        return {self.section + key: value for key, value in head.items()} | self.selection("test_cfg")

    def finish(self, variables: dict[str, Any]) -> None:
        output = variables["params"]["box_tower"]["output"]
        output.update({name: value * np.resize(self._units(), value.shape[-1]) for name, value in output.items()})

    def doubt(self, chosen: Collection[str]) -> str:
        return "Its angles are read as radians, which is right for le90 and oc, and wrong for le135."

    def _units(self) -> np.ndarray:
        """[5]: what the deltas are multiplied by before they are decoded.

        The anchors are upright, so nothing else tells the oc, le90 and le135 coders' rectangles apart.
        """
        stds = self.value(_CODER + "target_stds", (1.0,) * 5)
        angle_unit = self.value(_CODER + "norm_factor", 0) * math.pi or 1.0
        return (np.array(stds, float) * (1, 1, 1, 1, angle_unit)).astype(np.float32)
