"""MMRotate's rotated RetinaNet, and what the detectors that build on it share."""

import math
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np

from jaxrot.checkpoints.weights.mmrotate.counterpart import DetectorCounterpart, Rules, Values, only
from jaxrot.models.heads.retinanet.settings import MMROTATE_ANCHORS

STRIDES = (8, 16, 32, 64, 128)


def tower_layers(ours: str, theirs: str, outputs: str = "retina") -> dict[str, str]:
    """The `layers` of a pair of towers, whose paths begin with `ours` and whose names with `theirs`."""
    layers = {}
    for tower, kind in {"class_tower": "cls", "box_tower": "reg"}.items():
        layers[rf"{ours}{tower}/conv(\d+)"] = rf"{theirs}{kind}_convs.\1.conv"
        layers[f"{ours}{tower}/output"] = f"{theirs}{outputs}_{kind}"
    return layers


class AnchorHead(DetectorCounterpart):
    """A detector whose only head, or first, is MMRotate's `RotatedRetinaHead`."""

    marks: ClassVar[tuple[str, ...]] = (r"bbox_head\.retina_cls\.weight",)
    layers: ClassVar[dict[str, str]] = tower_layers("", "bbox_head.")
    section: str  # of the head's keys
    model_type, later_type = "RotatedRetinaNet", "RetinaNet"  # in 0.3, and in 1.x
    first, training = "bbox_head", "train_cfg"  # the stored sections of that head, and of its assigner

    def count_classes(self) -> int:
        return 5 * self.outputs(f"{self.first}.retina_cls") // max(self.outputs(f"{self.first}.retina_reg"), 1)

    def needs(self) -> Values:
        anchors = self.config[self.section + "anchors"]
        needs = {"anchors": anchors if anchors in MMROTATE_ANCHORS else "mmrotate", "norm_groups": 0, "levels": 5}
        return {self.section + key: value for key, value in needs.items()}

    def rules(self) -> Rules:
        anchors = f"{self.first}.anchor_generator."
        return self.stage_rules(self.first) | {
            "type": (None, [self.model_type, self.later_type]),
            f"{self.first}.stacked_convs": (4, range(17)),
            anchors + "type": (None, ["RotatedAnchorGenerator"]),
            anchors + "angle_version": (None, [None, "le90", "le135", "oc"]),
            anchors + "strides": (None, [STRIDES]),
            anchors + "scales_per_octave": (1, range(1, 17)),
            anchors + "base_sizes": only(None),
            anchors + "center_offset": only(0),
            anchors + "scale_major": only(True),
        }

    def stage_rules(self, head: str) -> Rules:
        """Those of every stage, whose stored section is `head`."""
        return {
            f"{head}.loss_cls.use_sigmoid": only(True),
            f"{head}.bbox_coder.type": (None, ["DeltaXYWHAOBBoxCoder"]),
            f"{head}.bbox_coder.target_means": only((0,) * 5),
            f"{head}.bbox_coder.add_ctr_clamp": only(False),
        }

    def settings(self) -> Values:
        self.units()  # Values that make none are refused with the rest of the stored config.
        anchors = f"{self.first}.anchor_generator."
        base, count = self.value(anchors + "octave_base_scale", 4), self.value(anchors + "scales_per_octave", 1)
        scales = self.value(anchors + "scales", [base * 2 ** (i / count) for i in range(count)])
        version = self.value(anchors + "angle_version")
        head = {
            "anchors": f"mmrotate_{version}" if version else "mmrotate",
            "project": self.value(f"{self.first}.bbox_coder.proj_xy", False) if version else None,
            "depth": self.value(f"{self.first}.stacked_convs", 4),
            "width": self.value(f"{self.first}.feat_channels", 256),
            "ratios": self.value(anchors + "ratios"),
            "scales": tuple(scale / 4 for scale in scales),
            "match": "enclosing" if self._matches_enclosing() else "auto",
            "candidates": self.value("test_cfg.nms_pre"),
            "positive_iou": self.value(f"{self.training}.assigner.pos_iou_thr"),
            "negative_iou": self.value(f"{self.training}.assigner.neg_iou_thr"),
        }
        return {self.section + key: value for key, value in head.items()} | self.selection("test_cfg")

    def _matches_enclosing(self) -> bool:
        if self.value("type") == self.later_type:
            return self.value(f"{self.training}.assigner.iou_calculator.type") == "FakeRBboxOverlaps2D"
        return bool(self.stored.get(f"model.{self.first}.assign_by_circumhbbox", "oc"))  # Only None turns it off.

    def doubt(self, chosen: Collection[str]) -> str:
        return f"If MMRotate 1.x trained it, add --config.{self.section}anchors=mmrotate_le90, or _le135 or _oc."

    def units(self) -> np.ndarray:
        """[5]: what the first stage's deltas are multiplied by before they are decoded."""
        stds = self.value(f"{self.first}.bbox_coder.target_stds", (1.0,) * 5)
        angle_unit = self.value(f"{self.first}.bbox_coder.norm_factor", 0) * math.pi or 1.0
        return np.array(stds, float) * (1, 1, 1, 1, angle_unit)


class RetinaNet(AnchorHead):
    """Given the anchors, only their units tell the oc, le90 and le135 coders' rectangles apart."""

    title, recipe, section = "RetinaNet", "retinanet", "model.retinanet."

    def needs(self) -> Values:
        return {self.section + "task": "oriented", **super().needs(), self.section + "stds": (1.0,) * 5}

    def finish(self, variables: dict[str, Any]) -> None:
        output, units = variables["params"]["box_tower"]["output"], self.units().astype(np.float32)
        output.update({name: value * np.resize(units, value.shape[-1]) for name, value in output.items()})

    def doubt(self, chosen: Collection[str]) -> str:
        return f"Its angles are read as radians, which is wrong for le135 alone. {super().doubt(chosen)}"


class Refining(AnchorHead):
    """A later stage's anchors are the boxes as the coder named them, so every stage must have the one `coder`."""

    later_type = "RefineSingleStageDetector"

    def refiners(self) -> dict[str, str]:
        """Each later stage's stored section, and that of its assigner."""
        raise NotImplementedError

    def stage_rules(self, head: str) -> Rules:
        shared = {"proj_xy": False, "norm_factor": None, "target_stds": (1.0,) * 5}
        rules: Rules = {key: (x, [self.value(f"{self.first}.bbox_coder.{key}", x)]) for key, x in shared.items()}
        rules |= {"angle_range": ("oc", [self.coder]), "edge_swap": only(False)}
        return super().stage_rules(head) | {f"{head}.bbox_coder.{key}": rule for key, rule in rules.items()}

    def rules(self) -> Rules:
        return super().rules() | {key: rule for head in self.refiners() for key, rule in self.stage_rules(head).items()}

    def settings(self) -> Values:
        head = {"stds": tuple(self.units().tolist()), "project": self.value(f"{self.first}.bbox_coder.proj_xy", False)}
        for ours, theirs in {"refine_positive_ious": "pos_iou_thr", "refine_negative_ious": "neg_iou_thr"}.items():
            usual = self.config[self.section + ours][-1]
            head[ours] = tuple(self.value(f"{stage}.assigner.{theirs}", usual) for stage in self.refiners().values())
        return super().settings() | {self.section + key: value for key, value in head.items()}

    def switches(self) -> Values:
        """Without a stored config, the tensors' names still tell 1.x."""
        return {self.section + "anchors": f"mmrotate_{self.coder}"} if self.later_names and not self.stored else {}

    def doubt(self, chosen: Collection[str]) -> str:
        return f"Its angles are read as {self.coder}, which is right for the released checkpoints."
