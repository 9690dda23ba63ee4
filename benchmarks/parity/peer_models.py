"""What both lines of MMRotate share: narrow configs, and stand-ins for the operators that need a GPU."""

import math
from typing import Any

import mmcv.ops
import mmcv.ops.diff_iou_rotated as diff_iou
import torch

from benchmarks.parity.cases import Case

# By key, wherever in a model it holds one number.
_NARROW = {
    **dict.fromkeys(("in_channels", "feat_channels", "out_channels", "channels"), 16),
    **{"num_classes": 3, "fc_out_channels": 32, "stacked_convs": 2, "nms_pre": 100, "max_per_img": 50},
}
_PROPOSALS = {"nms_pre": 60, "max_per_img": 100}


def adapt(config: Any, case: Case) -> None:
    """Makes a shipped config the case's, without its ImageNet weights."""
    model = config.model
    model.backbone.init_cfg = None
    model.backbone.pop("pretrained", None)
    if "depth" in model.backbone:
        model.backbone.depth = case.depth
    if case.narrow:
        _narrow(model, ())
    if case.narrow and "depth" in model.backbone:
        width = 16 if model.backbone.type == "ReResNet" else 8
        model.backbone.update(stem_channels=width, base_channels=width)
        model.neck.in_channels = [(4 if case.depth >= 50 else 1) * width << i for i in range(4)]
    config.merge_from_dict({**case.changes, **(case.narrowing if case.narrow else {})})


def _narrow(section: Any, path: tuple) -> None:
    for key, value in section.items() if isinstance(section, dict) else enumerate(section):
        if isinstance(value, dict | list):
            _narrow(value, (*path, key))
        elif key in _NARROW:
            section[key] = (_NARROW | (_PROPOSALS if path[-1] in ("rpn", "rpn_proposal") else {}))[key]
    if path[-1:] == ("sampler",) and "num" in section:
        section.num = 32 if "rpn" in path else 48
    if "roi_layer" in section:
        section.finest_scale = 12


def for_cpu(model: torch.nn.Module) -> torch.nn.Module:
    """The model, with stand-ins for the parts that need a GPU."""
    mmcv.ops.RiRoIAlignRotated.forward = _riroi_align
    diff_iou.sort_indices = _sort_vertices
    for head in model.modules():
        # Some heads pass their device in the place of a dtype, which leaves the device at "cuda".
        if anchors := vars(head).get("anchor_generator"):
            anchors.grid_priors = lambda sizes, *_, grid=anchors.grid_priors, **__: grid(sizes, device="cpu")
    return model


def _riroi_align(self: torch.nn.Module, features: torch.Tensor, rois: torch.Tensor) -> torch.Tensor:
    """mmcv's RiRoIAlignRotated is its unaligned RoIAlignRotated, then a blend of two shifts of the orientations."""
    settings = self.out_size, self.spatial_scale, self.num_samples, False, self.clockwise
    pooled, count = mmcv.ops.roi_align_rotated(features, rois, *settings), self.num_orientations
    turns = (rois[:, 5].detach() * count).double().div(2 * math.pi).to(pooled.dtype)
    share = (turns - turns.floor())[:, None, None]
    source, eye = (torch.arange(count) - turns.floor().long()[:, None]) % count, torch.eye(count)
    blend = (1 - share) * eye[source] + share * eye[(source + 1) % count]
    return (blend[:, None] @ pooled.view(len(rois), -1, count, pooled[0, 0].numel())).reshape(pooled.shape)


def _sort_vertices(vertices: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The order of an intersection's vertices [B, N, 24, 2] by their angle, which is all that mmcv's kernel finds."""
    count, points = mask.sum(2, keepdim=True), vertices.detach()
    centred = points - (points * mask[..., None]).sum(2, keepdim=True) / count[..., None].clamp(min=1)
    order = torch.atan2(centred[..., 1], centred[..., 0]).masked_fill(~mask, 4.0).argsort(2)[..., :9]
    return torch.where(torch.arange(9) < count, order, order[..., :1])  # The first again adds no area.
