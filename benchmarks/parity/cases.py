"""What both sides of a comparison share: the models, seeded weights and tiles, and the sampling order.

MMRotate's Python imports this too, so it uses NumPy alone, and the generator whose streams never change.
"""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

STEPS = 3
Arrays = dict[str, np.ndarray]


class Case(NamedTuple):
    """One detector on both sides."""

    ours: str  # a shipped config
    theirs: str  # one of MMRotate's
    line: str = "0.x"  # of MMRotate: "0.x" or "1.x"
    terms: Mapping[str, str | None] = {}  # MMRotate's loss terms -> ours, beyond `TERMS`. None is not compared
    changes: Mapping[str, Any] = {}  # to MMRotate's config, by dotted key
    narrowing: Mapping[str, Any] = {}  # and those that a narrow case needs beyond the usual ones
    outputs: Mapping[str, tuple[float, float]] = {}  # an output layer, such as "fc_reg" -> its mean and spread
    overrides: tuple[str, ...] = ()  # KEY=VALUE, for `convert`
    steps: int = STEPS  # of training
    fitted_tiles: int = 1  # that the weights are scaled on
    depth: int = 50  # of a ResNet
    narrow: bool = False  # few channels, classes and proposals, and only a sample of each output is recorded


TERMS = {"loss_rpn_cls": "rpn_class", "loss_rpn_bbox": "rpn_box", "loss_cls": "class", "loss_bbox": "box"}
_STAGE = {"loss_cls": "stage1_class", "loss_bbox": "stage1_box"}
_GLIDING = _STAGE | {"loss_fix": "stage1_glides", "loss_ratio": "stage1_ratio"}
_STAGES = {
    "s0.loss_cls": "stage1_class",
    "s0.loss_bbox": "stage1_box",
    "s1.loss_cls": "stage2_class",
    "s1.loss_bbox": "stage2_box",
}
_ORIENTED = "oriented_rcnn/oriented_rcnn_r50_fpn_1x_dota_le90.py"
_GLIDING_VERTEX = "gliding_vertex/gliding_vertex_r50_fpn_1x_dota_le90.py"
_RETINANET = "rotated_retinanet/rotated_retinanet_obb_r50_fpn_1x_dota_le90.py"
_NEAR_ANCHORS = {"rpn_reg": (0.0, 0.2)}  # Wilder proposals are often lines, and so are their detections.
_FEW_SCORES = {"model.test_cfg.score_thr": 0.005}  # One box a cell leaves a small tile few scores to pass.


def _refined(first: str, second: str) -> dict[str, str]:
    """The terms of two dense stages, by MMRotate's names for those."""
    stages = {first: "first", second: "refine1"}
    return {f"{a}.{term}": f"{b}_{TERMS[term]}" for a, b in stages.items() for term in ("loss_cls", "loss_bbox")}


FULL = {
    "redet": Case("redet", "redet/redet_re50_refpn_1x_dota_le90.py", terms=_STAGES),
    "roi_transformer": Case("roi_transformer", "roi_trans/roi_trans_r50_fpn_1x_dota_le90.py", terms=_STAGES),
    "retinanet": Case("retinanet", _RETINANET),
    "oriented_rcnn": Case("oriented_rcnn", _ORIENTED, terms=_STAGE, outputs=_NEAR_ANCHORS),
    "gliding_vertex": Case("gliding_vertex", _GLIDING_VERTEX, terms=_GLIDING, outputs=_NEAR_ANCHORS),
    "s2anet": Case(
        "s2anet",
        "s2anet/s2anet_r50_fpn_1x_dota_le135.py",
        terms=_refined("fam", "odm"),
        narrowing=_FEW_SCORES,
        outputs={"retina_reg": (0.0, 0.2), "odm_reg": (0.0, 0.2)},
    ),
    "r3det": Case(
        "r3det",
        "r3det/r3det_r50_fpn_1x_dota_oc.py",
        terms=_refined("s0", "sr0"),
        narrowing={"model.bbox_head.stacked_convs": 1, "model.refine_heads.0.stacked_convs": 1, **_FEW_SCORES},
        outputs={"retina_reg": (0.0, 0.2)},
    ),
    "csl": Case(
        "csl",
        "csl/rotated_retinanet_obb_csl_gaussian_r50_fpn_fp16_1x_dota_le90.py",
        terms={"loss_angle": "angle"},
        narrowing={"model.bbox_head.stacked_convs": 1},
    ),
    "rtmdet_r": Case(
        "rtmdet_r",
        "rotated_rtmdet/rotated_rtmdet_tiny-3x-dota.py",
        line="1.x",
        changes={"param_scheduler.0.start_factor": 1.0},  # At the warm-up's start, an update is lost in rounding.
        overrides=("train.warmup_start=1",),
        outputs={"rtm_reg": (2.0, 0.4)},
        fitted_tiles=2,  # On a tile that they were not scaled on, so many random layers saturate every score.
        steps=1,
    ),
}


def _later(name: str, theirs: str, steps: int = 0, **fields: Any) -> Case:
    """A detector of 0.3 as 1.x has it."""
    return FULL[name]._replace(theirs=theirs, line="1.x", steps=steps, **fields)


LATER = {
    "redet_1x": _later("redet", "redet/redet-le90_re50_refpn_1x_dota.py"),
    "roi_transformer_1x": _later("roi_transformer", "roi_trans/roi-trans-le90_r50_fpn_1x_dota.py"),
    "retinanet_1x": _later("retinanet", "rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota.py"),
    "retinanet_oc_1x": _later("retinanet", "rotated_retinanet/rotated-retinanet-hbox-oc_r50_fpn_1x_dota.py"),
    "oriented_rcnn_1x": _later("oriented_rcnn", "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py"),
    "gliding_vertex_1x": _later("gliding_vertex", "gliding_vertex/gliding-vertex-rbox_r50_fpn_1x_dota.py"),
    "s2anet_1x": _later("s2anet", "s2anet/s2anet-le135_r50_fpn_1x_dota.py"),
    "r3det_1x": _later(
        "r3det",
        "r3det/r3det-oc_r50_fpn_1x_dota.py",
        steps=1,  # Its oc has other angles than 0.3's.
        terms={
            "loss_cls_init": "first_class",
            "loss_bbox_init": "first_box",
            "loss_cls_refine_0": "refine1_class",
            "loss_bbox_refine_0": "refine1_box",
        },
        narrowing={"model.bbox_head_init.stacked_convs": 1, "model.bbox_head_refine.0.stacked_convs": 1, **_FEW_SCORES},
    ),
    "csl_1x": _later("csl", "csl/rotated-retinanet-rbox-le90_r50_fpn_csl-gaussian_amp-1x_dota.py"),
}

# The cases of the tests. ReDet's is HRSC2016's, which differs more from RoI Transformer's.
NARROW = {name: case._replace(depth=18, narrow=True) for name, case in (FULL | LATER).items()}
NARROW["redet_hrsc"] = NARROW.pop("redet")._replace(theirs="redet/redet_re50_refpn_3x_hrsc_le90.py")
# This coder's deltas are in other units than ours, and so is their loss.
NARROW["retinanet_hbb_le135"] = NARROW["retinanet"]._replace(
    theirs=_RETINANET.replace("obb", "hbb").replace("le90", "le135"), terms={"loss_bbox": None}, steps=1, depth=50
)
# AdamW's first update is only the gradient's sign, so SGD tests more.
NARROW["rtmdet_r"] = NARROW["rtmdet_r"]._replace(
    narrowing={
        "model.backbone.widen_factor": 0.125,
        "model.neck.in_channels": [32, 64, 128],
        "optim_wrapper.optimizer": {"_delete_": True, "type": "SGD", "lr": 0.001, "momentum": 0.9},
        "optim_wrapper.paramwise_cfg": {"_delete_": True, "bypass_duplicate": True},
    },
    overrides=("train.warmup_start=1", "train.optimizer=sgd", "train.weight_decay=0"),
    outputs={"rtm_reg": (1.5, 0.3), "rtm_cls": (2.0, 1.0)},
    fitted_tiles=1,
)


class Tiles(NamedTuple):
    images: np.ndarray  # [B, H, W, 3] uint8
    extents: np.ndarray  # [B, 2]
    boxes: np.ndarray  # [B, N, 5] le90; the valid ones come first
    labels: np.ndarray  # [B, N]
    valid: np.ndarray  # [B, N] bool


def seeded_tiles() -> Tiles:
    """Two small tiles of coloured blocks and noise, with boxes at random."""
    random = np.random.RandomState(0)
    blocks = random.randint(0, 160, (2, 12, 16, 3)).repeat(8, axis=1).repeat(8, axis=2)
    images = (blocks + random.randint(0, 96, blocks.shape)).astype(np.uint8)
    boxes = random.uniform((15, 15, 30, 14, -np.pi / 2), (105, 75, 70, 30, np.pi / 2), (2, 6, 5)).astype(np.float32)
    extents = np.array([[96, 128], [90, 116]], np.int32)
    return Tiles(images, extents, boxes, random.randint(0, 3, (2, 6)), np.arange(6) < np.array([[6], [4]]))


def seeded_tensors(shapes: dict[str, list[int]], gains: Arrays, seed: int = 0) -> Arrays:
    """A state dict in which no norm is the identity and no bias is zero. `gains` multiply tensors by name."""
    last_norm = ".bn3." if any(".bn3." in name for name in shapes) else ".bn2."
    tensors = {}
    for name, shape in shapes.items():
        random = np.random.RandomState([seed, zlib.crc32(name.encode())])
        if name.endswith(("bias", "running_mean")):
            values = 0.1 * random.standard_normal(shape)
        elif name.endswith("weights") or len(shape) > 1:
            values = random.standard_normal(shape)
        else:
            values = random.uniform(0.7, 1.4, shape)
        # A random network amplifies rounding errors unless its residual branches are weak.
        damping = 0.1 if last_norm in name and name.endswith(("weight", "bias")) else 1.0
        tensors[name] = (damping * values).astype(np.float32) * np.float32(gains.get(name, 1.0))
    return tensors


def priorities(count: int, shuffled: bool) -> np.ndarray:
    """[count] in [0, 1): both sides' samplers take the candidates with the highest first.

    Anchors are shuffled. RoIs are taken in their order, so that two proposals whose scores are equal but for rounding
    can swap places without changing the sample.
    """
    ranks = np.random.RandomState(0).permutation(count) if shuffled else np.arange(count)[::-1]
    return (ranks / count).astype(np.float32)


def thin(values: np.ndarray, case: Case) -> np.ndarray:
    """All of `values`, or for a narrow case 16 of them."""
    values = np.asarray(values)
    return values.ravel()[np.random.RandomState(0).randint(values.size, size=16)] if case.narrow else values
