"""Records what MMRotate computes for one case. `python -m benchmarks.parity` starts this in MMRotate's own Python."""

import argparse
import json
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch
from mmcv.runner import EpochBasedRunner, Hook, OptimizerHook, build_optimizer
from mmrotate.datasets import DOTADataset

from benchmarks.parity import peer
from benchmarks.parity.cases import FULL, NARROW, STEPS, Arrays, Case, Tiles, priorities, seeded_tensors, thin

_TERMS = {
    **{"loss_rpn_cls": "rpn_class", "loss_rpn_bbox": "rpn_box", "loss_cls": "class", "loss_bbox": "box"},
    **{
        f"s{i}.loss_{theirs}": f"stage{i + 1}_{ours}"
        for i in (0, 1)
        for theirs, ours in [("cls", "class"), ("bbox", "box")]
    },
}


def spy(owner: Any, method: str, see: Callable[[tuple, Any], None]) -> None:
    """Shows `see` the arguments and the result of each call of a method."""
    original = getattr(owner, method)

    def call(*args: Any, **keywords: Any) -> Any:
        result = original(*args, **keywords)
        see(args, result)
        return result

    setattr(owner, method, call)


@torch.no_grad()
def infer(model: torch.nn.Module, batch: dict, case: Case) -> Arrays:
    """The pyramid, the heads' outputs and the best detections."""
    recorded, metas = {}, batch["img_metas"]
    levels = model.extract_feat(batch["img"])
    outputs = _dense_head(model)(levels)
    for name, maps in zip(("level", "logits", "deltas"), (levels, *outputs), strict=True):
        recorded |= {f"{name}{i}": thin(x.permute(0, 2, 3, 1).numpy(), case) for i, x in enumerate(maps)}
    if hasattr(model, "bbox_head"):
        found = model.bbox_head.get_bboxes(*outputs, metas)
        return recorded | {"detections": _best([np.c_[boxes, labels] for boxes, labels in found], case)}

    def detect() -> np.ndarray:
        found = model.roi_head.simple_test(levels, model.rpn_head.get_bboxes(*outputs, metas), metas)
        return _best([np.vstack([np.c_[x, [k] * len(x)] for k, x in enumerate(image)]) for image in found], case)

    def see_stage(args: tuple, result: dict) -> None:
        stage, _, rois = args
        first = np.flatnonzero(rois[:, 0] == 0)[: 4 if case.narrow else None]  # of the first tile
        recorded[f"rois{stage}"] = rois[first, 1:].numpy()
        recorded[f"stage_logits{stage}"] = result["cls_score"][first].numpy()
        recorded[f"stage_deltas{stage}"] = result["bbox_pred"][first].numpy()

    if not case.narrow:
        recorded["detections_as_shipped"] = detect()
    # Our two departures, which stay on for training: a fixed grid in stage 1, and no proposals without area.
    for layer in model.roi_head.bbox_roi_extractor[0].roi_layers:
        layer.sampling_ratio = 2
    if not case.narrow:
        recorded["detections_fixed_grid"] = detect()
    model.rpn_head.test_cfg.min_bbox_size = model.train_cfg.rpn_proposal.min_bbox_size = 1e-9
    spy(model.roi_head, "_bbox_forward", see_stage)
    recorded["detections"] = detect()
    del model.roi_head._bbox_forward
    return recorded


def _dense_head(model: torch.nn.Module) -> torch.nn.Module:
    return model.bbox_head if hasattr(model, "bbox_head") else model.rpn_head


def _best(images: list[np.ndarray], case: Case) -> np.ndarray:
    """Rows of (cx, cy, w, h, θ, score, class, tile): each tile's best."""
    best = [found[np.argsort(-found[:, 5], kind="stable")[: 10 if case.narrow else 100]] for found in images]
    return np.vstack([np.c_[found, [tile] * len(found)] for tile, found in enumerate(best)]).astype(np.float32)


def watch_anchors(model: torch.nn.Module) -> list[Arrays]:
    """Fixes the sampling order. The list that is returned gains each tile's anchor labels and targets as they come."""
    head, seen, now = _dense_head(model), [], {}
    targets_of = head._get_targets_single

    def get_targets(anchors: torch.Tensor, *args: Any, **keywords: Any) -> tuple:
        now["anchors"] = anchors
        result = targets_of(anchors, *args, **keywords)
        sampled = result[3].any(dim=1).nonzero()[:, 0]
        seen[-1] |= {"sampled": sampled.numpy().astype(np.int32), "targets": result[2][sampled].numpy()}
        return result

    def see_assignment(args: tuple, result: Any) -> None:
        # Only the anchors inside the image are assigned. Each is found again by its coordinates.
        everywhere, inside = (
            np.ascontiguousarray(x).view(f"V{4 * x.shape[1]}")[:, 0] for x in (now["anchors"], args[0])
        )
        now["inside"] = np.flatnonzero(np.isin(everywhere, inside))
        owners = np.full(len(everywhere), -1, np.int16)  # -1: ignored, 0: negative, n: of the nth object
        owners[now["inside"]] = result.gt_inds.numpy()
        seen.append({"owners": owners})

    def choose_anchors(gallery: torch.Tensor, count: int) -> torch.Tensor:
        drawn = priorities(len(now["anchors"]), shuffled=True)[now["inside"][gallery.numpy()]]
        return gallery[np.argsort(-drawn)[:count]]

    head._get_targets_single = get_targets
    spy(head.assigner, "assign", see_assignment)
    head.sampler.random_choice = choose_anchors
    for sampler in model.roi_head.bbox_sampler if hasattr(model, "roi_head") else ():
        sampler.random_choice = lambda gallery, count: gallery[:count]
    return seen


def train(model: torch.nn.Module, config: mmcv.Config, batch: dict, folder: Path, case: Case) -> Arrays:
    """Trains with mmcv's own runner, which writes before.pth and after.pth as it writes any checkpoint."""
    losses, anchors, proposals = [], watch_anchors(model), []
    if hasattr(model, "roi_head") and not case.narrow:
        spy(model.rpn_head, "get_bboxes", lambda _, tiles: proposals.extend(x[:, :4].detach().numpy() for x in tiles))

    class Watch(Hook):
        def after_train_iter(self, runner: EpochBasedRunner) -> None:
            losses.append({ours: runner.outputs["log_vars"].get(theirs) for theirs, ours in _TERMS.items()})

    optimizer, meta = build_optimizer(model, config.optimizer), {"config": config.pretty_text}
    runner = EpochBasedRunner(model, None, optimizer, str(folder), logging.getLogger("peer"), meta, max_epochs=1)
    runner.register_lr_hook(dict(config.lr_config))
    runner.register_optimizer_hook(dict(config.optimizer_config))
    runner.register_hook(Watch())
    model.train()
    runner.save_checkpoint(str(folder), "before.pth", create_symlink=False)
    before = {name: model.state_dict()[name].numpy().copy() for name in peer.learned_shapes(model)}
    runner.run([[batch] * STEPS], [("train", 1)])
    runner.save_checkpoint(str(folder), "after.pth", save_optimizer=False, create_symlink=False)

    terms = {name: [step[name] for step in losses] for name, value in losses[0].items() if value is not None}
    recorded = {"losses": np.array(json.dumps(terms).encode()), "learning_rate": np.array(config.optimizer.lr)}
    for tile in range(len(batch["img"])):
        recorded |= {f"{name}{tile}": value for name, value in anchors[tile].items()}
    if proposals:  # [steps, tiles, proposals, 4]; a proposal of zeros is padding
        padded = [np.pad(x, ((0, config.model.train_cfg.rpn_proposal.max_per_img - len(x)), (0, 0))) for x in proposals]
        recorded["proposals"] = np.reshape(padded, (STEPS, len(batch["img"]), -1, 4))
    if case.narrow:  # One number for each tensor: its update's dot product with a random direction.
        after, probes = model.state_dict(), seeded_tensors({name: [x.size, 1] for name, x in before.items()}, {}, 1)
        products = [(after[name].numpy() - x).ravel() @ probes[name].ravel() for name, x in before.items()]
        recorded["updates"] = np.array(products, np.float32)
    return recorded


def _clip_in_float64(hook: OptimizerHook, parameters: Any) -> torch.Tensor:
    """On a CPU, PyTorch's float32 norm of a tensor with millions of values is too low in its fourth digit."""
    trained = [x for x in parameters if x.grad is not None]
    norm = sum(x.grad.double().square().sum() for x in trained).sqrt().float()
    torch.nn.utils.clip_grads_with_norm_(trained, hook.grad_clip["max_norm"], norm)
    return norm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case")
    parser.add_argument("tiles", type=Path)
    parser.add_argument("out", type=Path, help="the .npz to write; a full case's checkpoints go beside it")
    parser.add_argument("--narrow", action="store_true")
    parser.add_argument("--native", action="store_true", help="train with PyTorch's own convolutions, not oneDNN's")
    parser.add_argument("--float64-norm", action="store_true")
    args = parser.parse_args()
    case = (NARROW if args.narrow else FULL)[args.case]

    config = peer.peer_config(case)
    model, batch = peer.build(config), peer.as_batch(Tiles(**np.load(args.tiles)), config)
    model.CLASSES = DOTADataset.CLASSES[: 3 if case.narrow else None]
    gains, biases = peer.condition(model, batch, realistic=not case.narrow)
    recipe = {
        "shapes": peer.learned_shapes(model),
        "gains": {name: float(gain) for name, gain in gains.items()},
        "biases": {name: bias.tolist() for name, bias in biases.items()},
        "meta": {"config": config.pretty_text, "CLASSES": model.CLASSES},
    }
    recorded = {"recipe": np.array(json.dumps(recipe).encode())} | infer(model, batch, case)
    torch.backends.mkldnn.enabled = not args.native
    if args.float64_norm:
        OptimizerHook.clip_grads = _clip_in_float64
    with tempfile.TemporaryDirectory() as scratch:
        recorded |= train(model, config, batch, Path(scratch) if case.narrow else args.out.parent, case)
    np.savez(args.out, **recorded)


if __name__ == "__main__":
    main()
