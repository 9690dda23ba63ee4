"""MMRotate's RoI Transformer and ReDet, and what they share with any detector that has an RPN."""

from collections.abc import Collection
from typing import ClassVar

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.mmrotate.counterpart import DetectorCounterpart, Rules, Values, only

_ANCHORS = "rpn_head.anchor_generator."
_STAGE1, _STAGE2 = "roi_head.bbox_head.0.", "roi_head.bbox_head.1."
_POOL1, _POOL2 = "roi_head.bbox_roi_extractor.0.", "roi_head.bbox_roi_extractor.1."
STAGE, POOL, TRAIN = (
    "roi_head.bbox_head.",
    "roi_head.bbox_roi_extractor.",
    "train_cfg.rcnn.",
)  # where there is one stage
UPRIGHT_PROPOSALS = {
    "rpn_head.bbox_coder.target_means": only((0,) * 4),
    "rpn_head.bbox_coder.target_stds": only((1,) * 4),
}


def stage_layers(ours: str, theirs: str) -> dict[str, str]:
    """The `layers` of a RoI stage, whose paths begin with `ours` and whose names with `theirs`."""
    names = {"fc1": "shared_fcs.0", "fc2": "shared_fcs.1", "classes": "fc_cls", "boxes": "fc_reg"}
    return {ours + layer: theirs + name for layer, name in names.items()}


def stage_rules(pool: str, stage: str) -> Rules:
    """Those of any RoI stage. `pool` and `stage` begin the keys of its extractor and of its head."""
    return {
        pool + "roi_layer.aligned": only(True),
        pool + "featmap_strides": (None, [(4, 8, 16, 32)]),
        stage + "loss_cls.use_sigmoid": only(False),
    }


def upright_rules(pool: str) -> Rules:
    return {pool + "roi_layer.type": (None, ["RoIAlign"]), pool + "roi_layer.pool_mode": only("avg")}


def angle_rules(stage: str) -> Rules:
    """Those of a stage that regresses an angle."""
    return {
        stage + "bbox_coder.angle_range": ("oc", ["le90"]),
        stage + "bbox_coder.edge_swap": (False, [True]),
        stage + "bbox_coder.target_means": only((0,) * 5),
    }


def rotated_rules(pool: str, stage: str, pooling: str) -> Rules:
    """Those of a stage on rotated RoIs."""
    return angle_rules(stage) | {
        pool + "roi_layer.type": (None, [pooling]),
        pool + "roi_layer.clockwise": (False, [True]),
        pool + "roi_layer.num_orientations": only(8),
        stage + "bbox_coder.proj_xy": (False, [True]),
    }


class WithRPN(DetectorCounterpart):
    layers = {"rpn/conv": "rpn_head.rpn_conv", "rpn/objectness": "rpn_head.rpn_cls", "rpn/deltas": "rpn_head.rpn_reg"}
    pooled = (r".*/fc1",)
    section = "model."  # of the head's keys, `rpn` and `roi`

    def rules(self) -> Rules:
        return {
            _ANCHORS + "strides": (None, [(4, 8, 16, 32, 64)]),
            _ANCHORS + "base_sizes": only(None),
            _ANCHORS + "center_offset": only(0),
            _ANCHORS + "scale_major": only(True),
        }

    def settings(self) -> Values:
        sources = {
            "scales": _ANCHORS + "scales",
            "ratios": _ANCHORS + "ratios",
            "candidates": "test_cfg.rpn.nms_pre",
            "proposals": "test_cfg.rpn.max_per_img",
            "nms": "test_cfg.rpn.nms.iou_threshold",
            "train_candidates": "train_cfg.rpn_proposal.nms_pre",
            "train_proposals": "train_cfg.rpn_proposal.max_per_img",
            "samples": "train_cfg.rpn.sampler.num",
        }
        rpn = {f"{self.section}rpn.{key}": self.value(source) for key, source in sources.items()}
        return rpn | self.selection("test_cfg.rcnn")

    def switches(self) -> Values:
        return {self.section + "rpn.keep_empty": self.value("test_cfg.rpn.min_bbox_size", 0) == 0}

    def grid(self, extractor: str) -> int:
        """The samples a side in each bin of a rotated RoI, for which mmcv has had three names."""
        grids = (self.value(f"{extractor}roi_layer.{name}") for name in ("num_samples", "sample_num", "sampling_ratio"))
        return next(filter(None, grids), 2)

    def roi_sizes(self, pool: str, stage: str, train: str) -> Values:
        """What all our stages share, from the stored sections of the first."""
        return {
            "model.roi.samples": self.value(train + "sampler.num"),
            "model.roi.hidden": self.value(stage + "fc_out_channels", 1024),
            "model.roi.pool": self.value(stage + "roi_feat_size", 7),
            "model.roi.finest_size": self.value(pool + "finest_scale", 56),
        }

    def rotated_settings(self, pool: str, stage: str) -> Values:
        return {
            "model.roi.class_aware": not self.value(stage + "reg_class_agnostic"),
            "model.roi.grid": self.grid(pool),
        }

    def stage_coder(self, ours: str, stage: str) -> Values:
        return {
            f"model.roi.{ours}.stds": self.value(stage + "bbox_coder.target_stds", (1.0,) * 5),
            f"model.roi.{ours}.angle_unit": self.value(stage + "bbox_coder.norm_factor", 0.0),
        }


class OneRoIStage(WithRPN):
    """A detector whose one stage has no number in MMRotate."""

    marks: ClassVar[tuple[str, ...]] = (r"roi_head\.bbox_head\.fc_cls\.weight",)
    layers = WithRPN.layers | stage_layers("stages_0/", STAGE)

    def count_classes(self) -> int:
        return self.outputs(STAGE + "fc_cls") - 1

    def needs(self) -> Values:
        return {"model.roi.stages": 1}

    def rules(self) -> Rules:
        return super().rules() | stage_rules(POOL, STAGE)

    def settings(self) -> Values:
        return super().settings() | self.roi_sizes(POOL, STAGE, TRAIN)


class RoITransformer(WithRPN):
    title, recipe = "RoI Transformer", "roi_transformer"
    marks: ClassVar[tuple[str, ...]] = (r"roi_head\.bbox_head\.1\..*",)
    layers = WithRPN.layers | stage_layers(r"stages_(\d)/", r"roi_head.bbox_head.\1.")
    pooling = "RoIAlignRotated"  # of the second stage

    def count_classes(self) -> int:
        return self.outputs(_STAGE1 + "fc_cls") - 1

    def needs(self) -> Values:
        return {"model.roi.stages": 2}

    def rules(self) -> Rules:
        rules = super().rules() | UPRIGHT_PROPOSALS | stage_rules(_POOL1, _STAGE1) | stage_rules(_POOL2, _STAGE2)
        rules |= upright_rules(_POOL1) | angle_rules(_STAGE1) | rotated_rules(_POOL2, _STAGE2, self.pooling)
        return rules | {
            "type": (None, ["ReDet", "RoITransformer", "CascadeRCNN"]),
            _POOL1 + "roi_layer.sampling_ratio": (0, [0, self.grid(_POOL2)]),
            _POOL2 + "finest_scale": (56, [self.value(_POOL1 + "finest_scale", 56)]),
        }

    def settings(self) -> Values:
        sizes = self.roi_sizes(_POOL1, _STAGE1, "train_cfg.rcnn.0.") | self.rotated_settings(_POOL2, _STAGE2)
        return super().settings() | sizes | self.stage_coder("stage1", _STAGE1) | self.stage_coder("stage2", _STAGE2)

    def switches(self) -> Values:
        adaptive = not self.value(_POOL1 + "roi_layer.sampling_ratio")
        return super().switches() | {"model.roi.mmcv_offset": True, "model.roi.adaptive_grid": adaptive}

    def doubt(self, chosen: Collection[str]) -> str:
        stds = " and ".join(str(self.config.model.roi[stage].stds[4]) for stage in ("stage1", "stage2"))
        return (
            f"It is read as le90, with angle stds of {stds}. MMRotate's DOTA configs have 1.0 and 0.5, and its "
            "HRSC2016 config has 0.1 and 0.05: docs/mmrotate.md gives the overrides for that."
        )


class ReDet(RoITransformer):
    title, recipe = "ReDet", "redet"
    marks = (*RoITransformer.marks, r".*\.weights")
    pooling = "RiRoIAlignRotated"

    def switches(self) -> Values:
        return super().switches() | {"model.roi.mmcv_blend": True}

    def doubt(self, chosen: Collection[str]) -> str:
        if self.count_classes() == 1 and not set(chosen) >= {"model.roi.stage1.stds", "model.roi.stage2.stds"}:
            raise InputError(
                f"{self.file.path} holds a ReDet of one class and no config, so its angles may be on HRSC2016's scale "
                "or on DOTA's, which is ten times that. For MMRotate's HRSC2016 model, add "
                "--config.model.roi.stage1.stds=0.1,0.1,0.2,0.2,0.1 "
                "--config.model.roi.stage2.stds=0.05,0.05,0.1,0.1,0.05 --config.data.fit=true "
                "--config.data.tile=512,800 --config.data.protocol=hrsc2016. "
                "For DOTA's scale, end those stds with 1.0 and 0.5."
            )
        return super().doubt(chosen)
