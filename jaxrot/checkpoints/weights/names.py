"""What torchvision, timm and MMRotate call each of our variables, and how they lay it out."""

import dataclasses
import math
import re

import numpy as np

VariablePath = tuple[str, ...]  # such as ("params", "backbone", "layer1_0", "conv1", "kernel")
Shape = tuple[int, ...]

_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}
_LAYERS = {
    r"backbone/stem_conv": "backbone.conv1",
    r"backbone/stem_norm": "backbone.bn1",
    r"backbone/(layer\d)_(\d+)/conv(\d)": r"backbone.\1.\2.conv\3",
    r"backbone/(layer\d)_(\d+)/norm(\d)": r"backbone.\1.\2.bn\3",
    r"backbone/(layer\d)_(\d+)/shortcut_conv": r"backbone.\1.\2.downsample.0",
    r"backbone/(layer\d)_(\d+)/shortcut_norm": r"backbone.\1.\2.downsample.1",
    r"head/rpn/conv": "rpn_head.rpn_conv",
    r"head/rpn/objectness": "rpn_head.rpn_cls",
    r"head/rpn/deltas": "rpn_head.rpn_reg",
    r"head/stages_(\d)/fc1": r"roi_head.bbox_head.\1.shared_fcs.0",
    r"head/stages_(\d)/fc2": r"roi_head.bbox_head.\1.shared_fcs.1",
    r"head/stages_(\d)/classes": r"roi_head.bbox_head.\1.fc_cls",
    r"head/stages_(\d)/boxes": r"roi_head.bbox_head.\1.fc_reg",
    r"head/class_tower/conv(\d+)": r"bbox_head.cls_convs.\1.conv",
    r"head/class_tower/output": "bbox_head.retina_cls",
    r"head/box_tower/conv(\d+)": r"bbox_head.reg_convs.\1.conv",
    r"head/box_tower/output": "bbox_head.retina_reg",
}


@dataclasses.dataclass(frozen=True)
class TorchLayout:
    """The fields are what a variable's own path and shape do not tell."""

    steerable: bool
    first_level: int = 2
    pool: int = 7
    backbone_prefix: str = "backbone."

    def name(self, path: VariablePath) -> str:
        """The variable's key in a state dict."""
        layer = self._layer("/".join(path[1:-1]))
        if self.steerable and "norm" in path[-2]:
            layer += ".batch_norm_[8]"
        return f"{layer}.{_LEAVES.get(path[-1], path[-1])}"

    def shape(self, path: VariablePath, ours: Shape) -> Shape:
        """Its shape there."""
        if path[-1] == "weights":
            return (math.prod(ours),)
        if len(ours) == 4:
            return (ours[3], ours[2], ours[0], ours[1])
        # Our RPN's two dense layers are 1 × 1 convolutions there.
        return ours[::-1] + ((1, 1) if "rpn" in path and len(ours) == 2 else ())

    def to_ours(self, path: VariablePath, tensor: np.ndarray, ours: Shape) -> np.ndarray:
        """Its tensor in our layout: channels last, outputs last of all."""
        if path[-2:] == ("fc1", "kernel"):  # Its inputs are a flattened [channels, rows, columns].
            tensor = tensor.reshape(len(tensor), -1, self.pool, self.pool)
        return np.ascontiguousarray(tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T).reshape(ours)

    def _layer(self, layer: str) -> str:
        if found := re.fullmatch(r"pyramid/(lateral|output|extra)(\d)", layer):
            group = "lateral_convs" if found[1] == "lateral" else "fpn_convs"
            return f"neck.{group}.{int(found[2]) - self.first_level}.conv"
        for pattern, template in _LAYERS.items():
            if found := re.fullmatch(pattern, layer):
                return found.expand(template).replace("backbone.", self.backbone_prefix)
        raise ValueError(f"{layer} has no counterpart in MMRotate")
