"""The `model` section."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxrot.config import retinanet


def defaults() -> ConfigDict:
    """The network: a backbone, a pyramid, and either `rpn` with `roi`, or `retinanet`."""
    c = ConfigDict()
    c.kind = "two_stage"  # or "retinanet"
    c.dtype = "auto"  # "float32" or "bfloat16"; "auto" takes bfloat16 on accelerators that have it
    c.backbone = _backbone()
    c.pyramid = _pyramid()
    c.rpn = _rpn()
    c.roi = _roi()
    c.retinanet = retinanet.defaults()
    return c


def _backbone() -> ConfigDict:
    c = ConfigDict()
    c.steerable = True  # C8-equivariant layers, in the pyramid too
    c.depth = 50  # 18, 34, 50, 101 or 152
    c.width = 64  # channels of the stem; a multiple of 8 when steerable
    c.weights = "none"  # ImageNet weights: a file, hf://OWNER/NAME, or "none" to train from scratch
    c.follow_weights = False  # take `steerable`, `depth` and `width` from the weights, if there are any
    c.frozen_stages = placeholder(int)  # -1: none, 0: the stem, 1: layer 1 too; None: 1, or -1 from scratch
    c.frozen_statistics = placeholder(bool)  # norms keep their running statistics; None: if plain and pretrained
    c.remat = False  # save memory by recomputing each block's activations in the backward pass
    return c


def _pyramid() -> ConfigDict:
    c = ConfigDict()
    c.channels = 256
    c.passes = 0  # bottom-up passes after the top-down one: 0 is (Re)FPN, 1 is ReBiFPN
    c.first_level = 2  # the finest level has stride 2**first_level; there are five levels
    c.extra_levels = "subsample"  # above level 5: "subsample", or strided convolutions "on_backbone" or "on_pyramid"
    c.upsample = "nearest"  # or "bilinear"
    return c


def _rpn() -> ConfigDict:
    c = ConfigDict()
    c.scales = (8.0,)  # anchor side over the level's stride
    c.ratios = (0.5, 1.0, 2.0)  # height over width; empty: K-means on the training boxes
    c.clusters = 5  # the K of that K-means
    c.positive_iou = 0.7
    c.negative_iou = 0.3
    c.rescue_iou = 0.3  # an object's best anchor is positive from this IoU up
    c.inside_only = True  # do not train on anchors that cross the image's edge
    c.samples = 256
    c.positive_share = 0.5
    c.candidates = 2000  # per level, before NMS
    c.nms = 0.7
    c.proposals = 2000  # over all levels, after it
    c.train_candidates = 2000
    c.train_proposals = 2000
    return c


def _roi() -> ConfigDict:
    c = ConfigDict()
    c.stages = 2  # 1: Faster R-CNN OBB, 2: RoI Transformer or ReDet, 3: SA³
    c.class_aware = True  # stages after the first regress one box per class
    c.hidden = 1024
    c.pool = 7  # bins a side
    c.grid = 2  # samples a side in each bin
    c.finest_size = 56.0  # RoIs under twice this √area are pooled from the finest level
    c.sampler = "random"  # "random", "dprl" or "hardest"
    c.samples = 512
    c.positive_share = 0.25
    c.mmcv_offset = False  # read rotated RoIs half a pixel off, as mmcv's RiRoIAlign does
    c.mmcv_blend = False  # blend orientations towards the neighbour that mmcv's RiRoIAlign takes
    c.stage1 = _stage(0.5, (0.1, 0.1, 0.2, 0.2, 1.0), angle_unit=2.0)
    c.stage2 = _stage(0.5, (0.05, 0.05, 0.1, 0.1, 0.5))
    c.stage3 = _stage(0.6, (0.1 / 3, 0.1 / 3, 0.2 / 3, 0.2 / 3, 1 / 3))
    return c


def _stage(iou: float, stds: tuple[float, ...], angle_unit: float = 0.0) -> ConfigDict:
    c = ConfigDict()
    c.iou = iou  # RoIs are positive from this IoU up
    c.stds = stds
    c.angle_unit = angle_unit  # the angle delta is divided by this many π; 0 leaves it in radians
    c.weight = 1.0
    return c
