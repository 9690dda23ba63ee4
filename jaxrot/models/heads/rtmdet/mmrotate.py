"""RTMDet-R, from MMRotate 1.x."""

import re
from collections.abc import Collection

import numpy as np

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.mmrotate.counterpart import DetectorCounterpart, Rules, Values, only
from jaxrot.models.backbones.cspnext.mmrotate import layer_rules

_COPY = r"(bbox_head\.(?:cls|reg)_convs)\.\d\.(\d+\.conv\.weight)"  # Each level stores the kernels that all share.
_EXPONENTIAL = "model.rtmdet.exponential"


class RTMDetR(DetectorCounterpart):
    title, recipe, bgr = "RTMDet-R", "rtmdet_r", True
    marks = (r"bbox_head\.rtm_ang\.0\.weight",)
    spare = (_COPY,)
    layers = {
        r"class_tower/conv(\d+)": r"bbox_head.cls_convs.0.\1.conv",
        r"class_tower/level(\d)_norm(\d+)": r"bbox_head.cls_convs.\1.\2.bn",
        r"box_tower/conv(\d+)": r"bbox_head.reg_convs.0.\1.conv",
        r"box_tower/level(\d)_norm(\d+)": r"bbox_head.reg_convs.\1.\2.bn",
        r"classes(\d)": r"bbox_head.rtm_cls.\1",
        r"distances(\d)": r"bbox_head.rtm_reg.\1",
        r"angle(\d)": r"bbox_head.rtm_ang.\1",
    }

    def count_classes(self) -> int:
        return self.outputs("bbox_head.rtm_cls.0")

    def rules(self) -> Rules:
        return layer_rules("bbox_head") | {
            "bbox_head.type": (None, ["RotatedRTMDetSepBNHead"]),
            "bbox_head.stacked_convs": (4, range(17)),
            "bbox_head.loss_cls.use_sigmoid": only(True),
            "bbox_head.bbox_coder.type": (None, ["DistanceAnglePointCoder"]),
            "bbox_head.angle_coder.type": only("PseudoAngleCoder"),
            "bbox_head.anchor_generator.strides": (None, [(8, 16, 32)]),
            "bbox_head.anchor_generator.offset": (0.5, [0]),
        }

    def settings(self) -> Values:
        return self.selection("test_cfg") | {
            "model.rtmdet.depth": self.value("bbox_head.stacked_convs", 4),
            _EXPONENTIAL: bool(self.value("bbox_head.exp_on_reg", False)),
            "model.rtmdet.matches": self.value("train_cfg.assigner.topk"),
        }

    def switches(self) -> Values:
        for name, tensor in self.file.tensors.items():
            found = re.fullmatch(_COPY, name)
            if found and not np.array_equal(tensor, self.file.tensor(found.expand(r"\1.0.\2")), equal_nan=True):
                raise InputError(
                    f"{self.file.path} has towers whose levels do not share their kernels, such as {name}. "
                    "Only RTMDet-R with share_conv=True can be converted."
                )
        # Of the published sizes, m and l have it.
        return {} if self.stored else {_EXPONENTIAL: self.config.model.pyramid.channels > 128}

    def doubt(self, chosen: Collection[str]) -> str:
        return f"It is read with {_EXPONENTIAL}={self.config[_EXPONENTIAL]}. The published m and l need True."
