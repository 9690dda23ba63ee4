"""MMRotate's RoI Transformer and ReDet, and what they share with any detector that has an RPN."""

from collections.abc import Collection

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.mmrotate.counterpart import DetectorCounterpart, Rules, Values, only

_ANCHORS = "rpn_head.anchor_generator."
_STAGE1, _STAGE2 = "roi_head.bbox_head.0.", "roi_head.bbox_head.1."
_POOL1, _POOL2 = "roi_head.bbox_roi_extractor.0.", "roi_head.bbox_roi_extractor.1."


def stage_layers(ours: str, theirs: str) -> dict[str, str]:
    """The `layers` of a RoI stage, whose paths begin with `ours` and whose names with `theirs`."""
    names = {"fc1": "shared_fcs.0", "fc2": "shared_fcs.1", "classes": "fc_cls", "boxes": "fc_reg"}
    return {ours + layer: theirs + name for layer, name in names.items()}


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


class RoITransformer(WithRPN):
    title, recipe = "RoI Transformer", "roi_transformer"
    marks = (r"roi_head\.bbox_head\.1\..*",)
    layers = WithRPN.layers | stage_layers(r"stages_(\d)/", r"roi_head.bbox_head.\1.")
    pooling = "RoIAlignRotated"  # of the second stage

    def count_classes(self) -> int:
        return self.outputs(_STAGE1 + "fc_cls") - 1

    def needs(self) -> Values:
        return {"model.roi.stages": 2}

    def rules(self) -> Rules:
        rules = super().rules() | {
            "type": (None, ["ReDet", "RoITransformer", "CascadeRCNN"]),
            "rpn_head.bbox_coder.target_means": only((0,) * 4),
            "rpn_head.bbox_coder.target_stds": only((1,) * 4),
            _POOL1 + "roi_layer.type": (None, ["RoIAlign"]),
            _POOL1 + "roi_layer.pool_mode": only("avg"),
            _POOL1 + "roi_layer.sampling_ratio": (0, [0, self.grid(_POOL2)]),
            _POOL2 + "roi_layer.type": (None, [self.pooling]),
            _POOL2 + "roi_layer.clockwise": (False, [True]),
            _POOL2 + "roi_layer.num_orientations": only(8),
            _POOL2 + "finest_scale": (56, [self.value(_POOL1 + "finest_scale", 56)]),
            _STAGE2 + "bbox_coder.proj_xy": (False, [True]),
        }
        for pool, stage in ((_POOL1, _STAGE1), (_POOL2, _STAGE2)):
            rules |= {
                pool + "roi_layer.aligned": only(True),
                pool + "featmap_strides": (None, [(4, 8, 16, 32)]),
                stage + "bbox_coder.angle_range": ("oc", ["le90"]),
                stage + "bbox_coder.edge_swap": (False, [True]),
                stage + "bbox_coder.target_means": only((0,) * 5),
                stage + "loss_cls.use_sigmoid": only(False),
            }
        return rules

    def settings(self) -> Values:
        roi = {
            "samples": self.value("train_cfg.rcnn.0.sampler.num"),
            "hidden": self.value(_STAGE1 + "fc_out_channels", 1024),
            "pool": self.value(_STAGE1 + "roi_feat_size", 7),
            "finest_size": self.value(_POOL1 + "finest_scale", 56),
            "class_aware": not self.value(_STAGE2 + "reg_class_agnostic"),
            "grid": self.grid(_POOL2),
        }
        for name, stage in {"stage1": _STAGE1, "stage2": _STAGE2}.items():
            roi[f"{name}.stds"] = self.value(stage + "bbox_coder.target_stds", (1.0,) * 5)
            roi[f"{name}.angle_unit"] = self.value(stage + "bbox_coder.norm_factor", 0.0)
        return super().settings() | {f"model.roi.{key}": value for key, value in roi.items()}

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
        protocol = {"data.protocol": "hrsc2016-redet"} if self.config.data.protocol == "hrsc2016" else {}
        return super().switches() | {"model.roi.mmcv_blend": True} | protocol

    def doubt(self, chosen: Collection[str]) -> str:
        if self.count_classes() == 1 and not set(chosen) >= {"model.roi.stage1.stds", "model.roi.stage2.stds"}:
            raise InputError(
                f"{self.file.path} holds a ReDet of one class and no config, so its angles may be on HRSC2016's scale "
                "or on DOTA's, which is ten times that. For MMRotate's HRSC2016 model, add "
                "--config.model.roi.stage1.stds=0.1,0.1,0.2,0.2,0.1 "
                "--config.model.roi.stage2.stds=0.05,0.05,0.1,0.1,0.05 --config.data.fit=true "
                "--config.data.tile=512,800 --config.data.protocol=hrsc2016-redet. "
                "For DOTA's scale, end those stds with 1.0 and 0.5."
            )
        return super().doubt(chosen)
