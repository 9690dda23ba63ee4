"""From the config stored in an MMRotate checkpoint to ours: what is copied, and what has no counterpart here."""

import math
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from jaxrot.models.detection_model import IMAGENET_MEAN, IMAGENET_STD

Stored = dict[str, Any]  # what `parse_stored_config` returns
Rules = dict[str, tuple[Any, Container]]  # a key under `model` -> MMRotate's default, and the values that we can build

_STAGE1, _STAGE2 = "roi_head.bbox_head.0.", "roi_head.bbox_head.1."
_POOL1, _POOL2 = "roi_head.bbox_roi_extractor.0.", "roi_head.bbox_roi_extractor.1."
_ANCHORS = "bbox_head.anchor_generator."
_FITTED_DATASETS = ("HRSCDataset", "SARDataset")  # whose images are resized whole, and not cut into tiles

# Our key -> the key under `model` that holds its value, and MMRotate's default if it has one.
_COPIED: dict[str, dict[str, tuple[str, Any]]] = {
    "both": {
        "model.backbone.depth": ("backbone.depth", None),
        "model.backbone.width": ("backbone.base_channels", 64),
        "model.backbone.frozen_stages": ("backbone.frozen_stages", -1),
        "model.pyramid.channels": ("neck.out_channels", None),
    },
    "two_stage": {
        "model.rpn.scales": ("rpn_head.anchor_generator.scales", None),
        "model.rpn.ratios": ("rpn_head.anchor_generator.ratios", None),
        "model.rpn.candidates": ("test_cfg.rpn.nms_pre", None),
        "model.rpn.proposals": ("test_cfg.rpn.max_per_img", None),
        "model.rpn.nms": ("test_cfg.rpn.nms.iou_threshold", None),
        "model.rpn.train_candidates": ("train_cfg.rpn_proposal.nms_pre", None),
        "model.rpn.train_proposals": ("train_cfg.rpn_proposal.max_per_img", None),
        "model.rpn.samples": ("train_cfg.rpn.sampler.num", None),
        "model.roi.samples": ("train_cfg.rcnn.0.sampler.num", None),
        "model.roi.hidden": (_STAGE1 + "fc_out_channels", 1024),
        "model.roi.pool": (_STAGE1 + "roi_feat_size", 7),
        "model.roi.finest_size": (_POOL1 + "finest_scale", 56),
        "model.roi.stage1.stds": (_STAGE1 + "bbox_coder.target_stds", (1.0,) * 5),
        "model.roi.stage2.stds": (_STAGE2 + "bbox_coder.target_stds", (1.0,) * 5),
        "model.roi.stage1.angle_unit": (_STAGE1 + "bbox_coder.norm_factor", 0.0),
        "model.roi.stage2.angle_unit": (_STAGE2 + "bbox_coder.norm_factor", 0.0),
        "predict.score_threshold": ("test_cfg.rcnn.score_thr", None),
        "predict.nms": ("test_cfg.rcnn.nms.iou_thr", None),
        "predict.max_detections": ("test_cfg.rcnn.max_per_img", None),
    },
    "retinanet": {
        "model.retinanet.depth": ("bbox_head.stacked_convs", 4),
        "model.retinanet.width": ("bbox_head.feat_channels", 256),
        "model.retinanet.ratios": (_ANCHORS + "ratios", None),
        "model.retinanet.candidates": ("test_cfg.nms_pre", None),
        "model.retinanet.positive_iou": ("train_cfg.assigner.pos_iou_thr", None),
        "model.retinanet.negative_iou": ("train_cfg.assigner.neg_iou_thr", None),
        "predict.score_threshold": ("test_cfg.score_thr", None),
        "predict.nms": ("test_cfg.nms.iou_thr", None),
        "predict.max_detections": ("test_cfg.max_per_img", None),
    },
}


def _only(value: Any) -> tuple[Any, Container]:
    """The rule of a key that must keep its default."""
    return value, [value]


# Settings that change a network's answers without changing the names or shapes of its tensors.
_RULES: dict[str, Rules] = {
    "both": {
        "backbone.type": (None, ["ResNet", "ReResNet"]),
        "backbone.style": _only("pytorch"),
        "backbone.strides": _only((1, 2, 2, 2)),
        "backbone.dilations": _only((1, 1, 1, 1)),
        "backbone.conv_cfg.type": _only(None),
        "backbone.avg_down": _only(False),
        "neck.type": (None, ["FPN", "ReFPN"]),
        "neck.num_outs": (None, [5]),
        "neck.upsample_cfg.mode": _only("nearest"),
        "neck.act_cfg.type": _only(None),
        "neck.activation": _only(None),
        "neck.relu_before_extra_convs": _only(False),
    },
    "two_stage": {
        "type": (None, ["ReDet", "RoITransformer"]),
        "rpn_head.anchor_generator.strides": (None, [(4, 8, 16, 32, 64)]),
        "rpn_head.anchor_generator.base_sizes": _only(None),
        "rpn_head.anchor_generator.center_offset": _only(0),
        "rpn_head.anchor_generator.scale_major": _only(True),
        "rpn_head.bbox_coder.target_means": _only((0,) * 4),
        "rpn_head.bbox_coder.target_stds": _only((1,) * 4),
        _POOL1 + "roi_layer.type": (None, ["RoIAlign"]),
        _POOL1 + "roi_layer.pool_mode": _only("avg"),
        _POOL2 + "roi_layer.clockwise": (False, [True]),
        _POOL2 + "roi_layer.num_orientations": _only(8),
        _STAGE2 + "bbox_coder.proj_xy": (False, [True]),
        **{pool + "roi_layer.aligned": _only(True) for pool in (_POOL1, _POOL2)},
        **{pool + "featmap_strides": (None, [(4, 8, 16, 32)]) for pool in (_POOL1, _POOL2)},
        **{stage + "bbox_coder.angle_range": ("oc", ["le90"]) for stage in (_STAGE1, _STAGE2)},
        **{stage + "bbox_coder.edge_swap": (False, [True]) for stage in (_STAGE1, _STAGE2)},
        **{stage + "bbox_coder.target_means": _only((0,) * 5) for stage in (_STAGE1, _STAGE2)},
        **{stage + "loss_cls.use_sigmoid": _only(False) for stage in (_STAGE1, _STAGE2)},
    },
    "retinanet": {
        "type": (None, ["RotatedRetinaNet"]),
        "neck.add_extra_convs": (False, ["on_input", True]),
        "bbox_head.stacked_convs": (4, range(17)),
        "bbox_head.loss_cls.use_sigmoid": _only(True),
        "bbox_head.bbox_coder.type": (None, ["DeltaXYWHAOBBoxCoder"]),
        "bbox_head.bbox_coder.target_means": _only((0,) * 5),
        _ANCHORS + "type": (None, ["RotatedAnchorGenerator"]),
        _ANCHORS + "strides": (None, [(8, 16, 32, 64, 128)]),
        _ANCHORS + "scales_per_octave": (1, range(1, 17)),
        _ANCHORS + "base_sizes": _only(None),
        _ANCHORS + "center_offset": _only(0),
        _ANCHORS + "scale_major": _only(True),
    },
}


def unsupported_settings(stored: Stored, kind: str) -> Iterator[str]:
    """`KEY=VALUE` for each stored setting under which our network would give other answers."""
    rules = _RULES["both"] | _RULES[kind]
    if kind == "two_stage":
        pooling = "RiRoIAlignRotated" if _get(stored, "backbone.type") == "ReResNet" else "RoIAlignRotated"
        rules[_POOL2 + "roi_layer.type"] = (None, [pooling])
        rules[_POOL2 + "finest_scale"] = (56, [_get(stored, _POOL1 + "finest_scale", 56)])
    for key, (default, accepted) in rules.items():
        if (value := _get(stored, key, default)) not in accepted:
            yield f"model.{key}={value!r}"
    for name, ours in {"mean": IMAGENET_MEAN, "std": IMAGENET_STD, "to_rgb": np.array(True)}.items():
        if (step := _test_key(stored, name)) and not np.allclose(stored[step], ours, rtol=1e-3):
            yield f"{step}={stored[step]!r}"


def translate_settings(stored: Stored, kind: str) -> dict[str, Any]:
    """Our config's values, by dotted key."""
    ours = {key: _get(stored, *source) for key, source in (_COPIED["both"] | _COPIED[kind]).items()}
    plain = _get(stored, "backbone.type") == "ResNet"
    ours["model.backbone.frozen_statistics"] = _get(stored, "backbone.norm_eval", plain)
    if kind == "two_stage":
        ours["model.roi.class_aware"] = not _get(stored, _STAGE2 + "reg_class_agnostic")
        # mmcv has had three names for this; 0 is its adaptive grid.
        grids = (_get(stored, f"{_POOL2}roi_layer.{name}") for name in ("num_samples", "sample_num", "sampling_ratio"))
        ours["model.roi.grid"] = next(filter(None, grids), 2)
    else:
        base, count = _get(stored, _ANCHORS + "octave_base_scale", 4), _get(stored, _ANCHORS + "scales_per_octave", 1)
        scales = _get(stored, _ANCHORS + "scales", [base * 2 ** (i / count) for i in range(count)])
        ours["model.retinanet.scales"] = tuple(scale / 4 for scale in scales)
        ours["model.retinanet.match"] = "enclosing" if _get(stored, "bbox_head.assign_by_circumhbbox") else "auto"
    return {key: value for key, value in (ours | _input_settings(stored)).items() if value is not None}


def retinanet_units(stored: Stored) -> np.ndarray:
    """[5]: what RetinaNet's deltas are multiplied by before they are decoded.

    Its anchors are upright, so nothing else tells the oc, le90 and le135 coders' rectangles apart.
    """
    stds = _get(stored, "bbox_head.bbox_coder.target_stds", (1.0,) * 5)
    angle_unit = _get(stored, "bbox_head.bbox_coder.norm_factor", 0) * math.pi or 1.0
    return (np.array(stds, float) * (1, 1, 1, 1, angle_unit)).astype(np.float32)


def _input_settings(stored: Stored) -> dict[str, Any]:
    """The size of the network's input, and whether images are resized or cut to it."""
    ours: dict[str, Any] = {}
    if key := _test_key(stored, "img_scale"):
        sides = np.array(stored[key], int).reshape(-1, 2)[0]  # the first, if there are several
        ours["data.tile"] = tuple(math.ceil(side / 32) * 32 for side in sorted(sides))
        ours["data.gap"] = round(ours["data.tile"][0] * 200 / 1024)
        ours["data.scales"] = (1.0,)
    if dataset := stored.get("data.test.type"):
        ours["data.fit"] = dataset in _FITTED_DATASETS
    if dataset == "HRSCDataset":
        ours["data.name"] = ours["data.protocol"] = "hrsc2016"
    return ours


def _get(stored: Stored, key: str, default: Any = None) -> Any:
    value = stored.get(f"model.{key}")
    return default if value is None else value


def _test_key(stored: Stored, name: str) -> str | None:
    """The key of an argument of any step in the test pipeline."""
    keys = (key for key, value in stored.items() if key.startswith("data.test.pipeline.") and value is not None)
    return next((key for key in keys if key.endswith(f".{name}")), None)
