"""MMRotate's models on the CPU, with well-conditioned seeded weights. This runs in MMRotate's own Python."""

import copy
import math
from pathlib import Path

import e2cnn.nn
import mmcv
import mmcv.ops
import mmrotate
import numpy as np
import torch
from mmrotate.models import build_detector

from benchmarks.parity.cases import Arrays, Case, Tiles, seeded_tensors

_OUTPUTS = ("rpn_cls", "rpn_reg", "fc_cls", "fc_reg", "retina_cls", "retina_reg")
# At a spread of 1, stage 1 would turn each RoI by several full turns, and rounding would decide what stage 2 sees.
_DELTA_SPREADS = {"rpn_reg": 0.2, "fc_reg": 0.1}
_LEARNED = ("weight", "weights", "bias", "running_mean", "running_var")


def peer_config(case: Case) -> mmcv.Config:
    """MMRotate's shipped config, without its ImageNet weights."""
    config = mmcv.Config.fromfile(str(Path(mmrotate.__path__[0], ".mim", "configs", case.theirs)))
    model = config.model
    model.backbone.update(pretrained=None, init_cfg=None, depth=case.depth)
    if not case.narrow:
        return config
    config.optimizer.lr = 0.001  # At the recipes' learning rates, rounding errors multiply in so small a network.
    width = 16 if model.type == "ReDet" else 8
    model.backbone.update(stem_channels=width, base_channels=width)
    model.neck.update(in_channels=[(4 if case.depth >= 50 else 1) * width << i for i in range(4)], out_channels=16)
    if "bbox_head" in model:
        model.bbox_head.update(in_channels=16, feat_channels=16, stacked_convs=2, num_classes=3)
        model.test_cfg.update(nms_pre=100, max_per_img=50)
        return config
    model.rpn_head.update(in_channels=16, feat_channels=16)
    for proposals in (model.train_cfg.rpn_proposal, model.test_cfg.rpn):
        proposals.update(nms_pre=60, max_per_img=100)
    model.train_cfg.rpn.sampler.num = 32
    stages = zip(model.roi_head.bbox_roi_extractor, model.roi_head.bbox_head, model.train_cfg.rcnn, strict=True)
    for pooler, head, train in stages:
        pooler.update(out_channels=16, finest_scale=12)
        head.update(in_channels=16, fc_out_channels=32, num_classes=3)
        train.sampler.num = 48
    return config


def build(config: mmcv.Config) -> torch.nn.Module:
    """The model, with stand-ins for the two parts that need a GPU."""
    mmcv.ops.RiRoIAlignRotated.forward = _riroi_align
    model = build_detector(copy.deepcopy(config.model))
    if hasattr(model, "bbox_head"):
        # The head passes its device in the place of a dtype, which leaves the device at "cuda".
        grid = model.bbox_head.anchor_generator.grid_priors
        model.bbox_head.anchor_generator.grid_priors = lambda sizes, *_, **__: grid(sizes, device="cpu")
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


def as_batch(tiles: Tiles, config: mmcv.Config) -> dict:
    """The arguments of a training step."""
    mean, std = (np.array(config.img_norm_cfg[name], np.float32) for name in ("mean", "std"))
    common = {"pad_shape": tiles.images.shape[1:], "scale_factor": np.ones(4, np.float32), "flip": False}
    return {
        "img": torch.from_numpy((tiles.images - mean) / std).permute(0, 3, 1, 2).contiguous(),
        "img_metas": [{"img_shape": (*extent.tolist(), 3), **common} for extent in tiles.extents],
        "gt_bboxes": [torch.from_numpy(boxes[valid]) for boxes, valid in zip(tiles.boxes, tiles.valid, strict=True)],
        "gt_labels": [torch.from_numpy(x[valid]).long() for x, valid in zip(tiles.labels, tiles.valid, strict=True)],
    }


def learned_shapes(model: torch.nn.Module) -> dict[str, list[int]]:
    return {name: list(x.shape) for name, x in model.state_dict().items() if name.rpartition(".")[2] in _LEARNED}


def condition(model: torch.nn.Module, batch: dict, realistic: bool) -> tuple[Arrays, Arrays]:
    """Gives `model` seeded weights, scaled so that each layer's output on `batch` has a spread of 1.

    Output layers are centred too, and class scores lowered until most are below the threshold. If `realistic`,
    the running statistics are the batch's, disturbed, and the cascade's deltas are small, as a trained one's are.

    Returns the gains, and the output layers' biases.
    """
    shapes = learned_shapes(model)
    seeded = seeded_tensors(shapes, {})
    gains, biases, statistics = {}, {}, {}

    def scale(name: str, layer: torch.nn.Module, output: torch.Tensor) -> None:
        x = getattr(output, "tensor", output)  # e2cnn wraps its tensors
        key, kind = name + (".weights" if x is not output else ".weight"), name.rpartition(".")[2]
        if key not in gains:  # A layer that all levels share is fitted on the finest.
            channels = x.transpose(0, 1).flatten(1)
            centred = channels - channels.mean(1, keepdim=True) if kind in _OUTPUTS else channels
            spread = _DELTA_SPREADS.get(kind, 1.0) if realistic else 1.0
            gains[key] = np.float32(spread / centred.square().mean().sqrt())
            if kind in _OUTPUTS:
                shift = _class_shift(kind, centred * gains[key]) - channels.mean(1) * gains[key]
                biases[name + ".bias"] = seeded[name + ".bias"] + shift.numpy()
        x *= gains[key]
        if layer.bias is not None:
            bias = torch.from_numpy(biases.get(name + ".bias", seeded[name + ".bias"]))
            bias = bias if x is output else layer.bias_expansion @ bias
            x += bias.view(-1, *[1] * (x.ndim - 2))

    def fit(name: str, norm: torch.nn.Module, x: torch.Tensor) -> None:
        variance, mean = torch.var_mean(x.transpose(0, 1).flatten(1), dim=1)
        statistics[name + ".running_mean"] = norm.running_mean.mul_(variance.sqrt()).add_(mean).numpy().copy()
        statistics[name + ".running_var"] = norm.running_var.mul_(variance).numpy().copy()

    hooks, unbiased = [], dict(seeded)
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear | e2cnn.nn.R2Conv):
            hooks.append(layer.register_forward_hook(lambda layer, _, y, name=name: scale(name, layer, y)))
            if layer.bias is not None:
                unbiased[name + ".bias"] = 0 * seeded[name + ".bias"]
        elif realistic and isinstance(layer, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
            hooks.append(layer.register_forward_pre_hook(lambda norm, x, name=name: fit(name, norm, x[0])))
    _load(model, unbiased)
    with torch.no_grad():
        model.simple_test(batch["img"][:1], batch["img_metas"][:1])
    for hook in hooks:
        hook.remove()
    _load(model, seeded_tensors(shapes, gains) | biases | statistics)
    return gains, biases


def _class_shift(kind: str, logits: torch.Tensor) -> torch.Tensor:
    """What to add to an output layer's centred `logits` [channels, ...], so that NMS has a usual amount to do."""
    shift = torch.zeros(len(logits))
    if kind == "fc_cls":
        shift[-1] = math.log(len(logits)) + 0.5  # the background
    elif kind == "retina_cls":
        shift += math.log(0.05 / 0.95) - logits.flatten().topk(min(1000, logits.numel() // 30)).values[-1]
    return shift


def _load(model: torch.nn.Module, tensors: Arrays) -> None:
    model.load_state_dict({name: torch.from_numpy(value) for name, value in tensors.items()}, strict=False)
    model.train()  # e2cnn expands its filters again only when it enters evaluation mode.
    model.eval()
