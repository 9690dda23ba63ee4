"""MMRotate 0.3 on the CPU. This runs in its own Python, and peer_1x.py has the same functions for 1.x."""

import copy
import logging
from pathlib import Path
from typing import Any

import mmcv
import mmrotate
import numpy as np
import torch
from mmcv.runner import EpochBasedRunner, Hook, OptimizerHook, build_optimizer
from mmrotate.core import norm_angle
from mmrotate.datasets import DOTADataset
from mmrotate.models import build_detector

from benchmarks.parity import peer_models
from benchmarks.parity.cases import Case, Tiles


def peer_config(case: Case) -> mmcv.Config:
    config = mmcv.Config.fromfile(str(Path(mmrotate.__path__[0], ".mim", "configs", case.theirs)))
    peer_models.adapt(config, case)
    if case.narrow:
        config.optimizer.lr = 0.001  # At the recipes' learning rates, rounding errors multiply in so small a network.
    return config


def learning_rate(config: mmcv.Config) -> float:
    return config.optimizer.lr


def build(config: mmcv.Config) -> torch.nn.Module:
    return peer_models.for_cpu(build_detector(copy.deepcopy(config.model)))


def metadata(config: mmcv.Config, classes: int) -> dict:
    """What a checkpoint says of its config and classes."""
    return {"config": config.pretty_text, "CLASSES": DOTADataset.CLASSES[:classes]}


def as_batch(tiles: Tiles, config: mmcv.Config) -> dict:
    """The arguments of a training step."""
    mean, std = (np.array(config.img_norm_cfg[name], np.float32) for name in ("mean", "std"))
    common = {"pad_shape": tiles.images.shape[1:], "scale_factor": np.ones(4, np.float32), "flip": False}
    boxes = _in_version(tiles.boxes, config.angle_version)
    return {
        "img": torch.from_numpy((tiles.images - mean) / std).permute(0, 3, 1, 2).contiguous(),
        "img_metas": [{"img_shape": (*extent.tolist(), 3), **common} for extent in tiles.extents],
        "gt_bboxes": [torch.from_numpy(x[valid]) for x, valid in zip(boxes, tiles.valid, strict=True)],
        "gt_labels": [torch.from_numpy(x[valid]).long() for x, valid in zip(tiles.labels, tiles.valid, strict=True)],
    }


def _in_version(boxes: np.ndarray, version: str) -> np.ndarray:
    """le90 boxes as MMRotate's loader gives them. Its oc has angles in (0, π/2]."""
    if version == "oc":
        return np.where(boxes[..., 4:] > 0, boxes, boxes[..., [0, 1, 3, 2, 4]] + np.float32([0, 0, 0, 0, np.pi / 2]))
    return np.concatenate([boxes[..., :4], norm_angle(boxes[..., 4:], version)], axis=-1)


def features(model: torch.nn.Module, batch: dict) -> list[torch.Tensor]:
    return model.extract_feat(batch["img"])


def detect(model: torch.nn.Module, batch: dict) -> list[np.ndarray]:
    """Each tile's rows of (cx, cy, w, h, θ, score, class)."""
    found = model.simple_test(batch["img"], batch["img_metas"], rescale=True)  # by 1; Gliding Vertex fails without
    return [np.vstack([np.c_[x, [label] * len(x)] for label, x in enumerate(tile)]) for tile in found]


def losses(model: torch.nn.Module, batch: dict) -> dict[str, float]:
    return model.train_step(batch, None)["log_vars"]


def train(model: torch.nn.Module, config: mmcv.Config, batches: list[dict], meta: dict, folder: Path) -> list[dict]:
    """Each step's losses under mmcv's own runner, which first writes before.pth as it writes any checkpoint."""
    logged = []

    class Watch(Hook):
        def after_train_iter(self, runner: EpochBasedRunner) -> None:
            logged.append(runner.outputs["log_vars"])

    OptimizerHook.clip_grads = _clip_in_float64
    model.CLASSES, optimizer = meta["CLASSES"], build_optimizer(model, config.optimizer)
    runner = EpochBasedRunner(model, None, optimizer, str(folder), logging.getLogger("peer"), meta, max_epochs=1)
    runner.register_lr_hook(dict(config.lr_config))
    runner.register_optimizer_hook(dict(config.optimizer_config))
    runner.register_hook(Watch())
    runner.save_checkpoint(str(folder), "before.pth", create_symlink=False)
    runner.run([batches], [("train", 1)])
    return logged


def _clip_in_float64(hook: OptimizerHook, parameters: Any) -> torch.Tensor:
    """On a CPU, PyTorch's float32 norm of a tensor with millions of values is too low in its fourth digit."""
    trained = [x for x in parameters if x.grad is not None]
    norm = sum(x.grad.double().square().sum() for x in trained).sqrt().float()
    torch.nn.utils.clip_grads_with_norm_(trained, hook.grad_clip["max_norm"], norm)
    return norm
