"""Records what MMRotate computes for some cases. `python -m benchmarks.parity` starts this in MMRotate's own Python."""

import argparse
import copy
import importlib
import json
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from benchmarks.parity.cases import FULL, LATER, NARROW, Arrays, Case, Tiles, priorities, seeded_tensors, thin
from benchmarks.parity.conditioning import condition, learned_shapes

_TIE = 1e-4  # IoUs within this share of each other


def spy(function: Callable, see: Callable[[tuple, Any], None]) -> Callable:
    """A function that shows `see` the arguments and the result of each call."""

    def call(*args: Any, **keywords: Any) -> Any:
        result = function(*args, **keywords)
        see(args, result)
        return result

    return call


@torch.no_grad()
def infer(peer: ModuleType, model: torch.nn.Module, batch: dict, case: Case) -> Arrays:
    """The pyramid, and each tile's best detections as rows of (cx, cy, w, h, θ, score, class, tile)."""
    levels = {f"level{i}": thin(x.permute(0, 2, 3, 1).numpy(), case) for i, x in enumerate(peer.features(model, batch))}
    best = [x[np.argsort(-x[:, 5], kind="stable")[: 10 if case.narrow else 100]] for x in peer.detect(model, batch)]
    return levels | {"detections": np.vstack([np.c_[x, [i] * len(x)] for i, x in enumerate(best)], dtype=np.float32)}


def fix_samplers(model: torch.nn.Module) -> dict[str, int]:
    """Makes an RPN and RoI stages draw in the order of `priorities`. The result comes to hold the count of anchors."""
    seen: dict[str, Any] = {}
    if not hasattr(model, "rpn_head"):
        return seen

    def see_anchors(_: tuple, inside: torch.Tensor) -> None:  # Only those inside the image are assigned.
        seen.update(anchors=len(inside), inside=np.flatnonzero(inside))

    def choose_anchors(gallery: torch.Tensor, count: int) -> torch.Tensor:
        drawn = priorities(seen["anchors"], shuffled=True)[seen["inside"][gallery.numpy()]]
        return gallery[np.argsort(-drawn)[:count]]

    names = model.rpn_head._get_targets_single.__globals__
    names["anchor_inside_flags"] = spy(names["anchor_inside_flags"], see_anchors)
    model.rpn_head.sampler.random_choice = choose_anchors
    samplers = model.roi_head.bbox_sampler
    for sampler in samplers if isinstance(samplers, list) else [samplers]:
        sampler.random_choice = lambda gallery, count: gallery[:count]
    return seen


@torch.no_grad()
def find_ties(peer: ModuleType, model: torch.nn.Module, batch: dict, valid: np.ndarray) -> tuple[np.ndarray, dict]:
    """The objects [B, N] that are rescued by anchors of equal rotated IoU, among which rounding chooses.

    Also returns the losses with those objects, if there are any.
    """
    tied, calls = np.zeros_like(valid), []
    assigners = [vars(head).get("assigner") for head in model.modules()]
    rescuing = [x for x in assigners if getattr(x, "match_low_quality", False) and not x.min_pos_iou]
    if not rescuing:
        return tied, {}
    for assigner in rescuing:
        see = lambda args, _, level=assigner.pos_iou_thr: calls.append((args[0].numpy().copy(), level))  # noqa: E731
        assigner.assign_wrt_overlaps = spy(assigner.assign_wrt_overlaps, see)
    state = copy.deepcopy(model.state_dict())
    losses = peer.losses(model, batch)
    model.load_state_dict(state)  # Its norms have moved.
    for number, (iou, positive) in enumerate(calls):
        best, tile = iou.max(axis=1), number % len(valid)
        tied[tile, valid[tile]] |= (best < positive) & (np.sum(iou >= best[:, None] * (1 - _TIE), axis=1) > 1)
    return tied, losses if tied.any() else {}


def record(case: Case, tiles: Tiles, folder: Path) -> None:
    """Writes recorded.npz, and the checkpoints before.pth and after.pth."""
    peer = importlib.import_module(f"benchmarks.parity.{'peer' if case.line == '0.x' else 'peer_1x'}")
    config = peer.peer_config(case)
    model, batch, meta = (
        peer.build(config),
        peer.as_batch(tiles, config),
        peer.metadata(config, 3 if case.narrow else 15),
    )
    first, shapes = (
        peer.as_batch(Tiles(*(field[: case.fitted_tiles] for field in tiles)), config),
        learned_shapes(model),
    )
    gains, biases = condition(model, lambda: peer.detect(model, first), case)
    recipe = {
        "shapes": shapes,
        "gains": {name: float(gain) for name, gain in gains.items()},
        "biases": {name: bias.tolist() for name, bias in biases.items()},
        "meta": meta,
    }
    recorded = infer(peer, model, batch, case)

    model.train()
    before, seen = copy.deepcopy(model.state_dict()), fix_samplers(model)
    tied, with_ties = find_ties(peer, model, batch, tiles.valid)
    batch = peer.as_batch(tiles._replace(valid=tiles.valid & ~tied), config)
    losses = peer.train(model, config, [batch] * case.steps, dict(meta), folder)
    after = model.state_dict()
    torch.save({"meta": meta, "state_dict": after}, folder / "after.pth")
    training = {
        "losses": losses,
        "with_ties": with_ties,
        "anchors": seen.get("anchors"),
        "learning_rate": peer.learning_rate(config),
    }
    if case.narrow and losses:  # One number for each tensor: its update's dot product with a random direction.
        probes = seeded_tensors({name: [np.prod(shape), 1] for name, shape in shapes.items()}, {}, 1)
        products = [(after[name] - before[name]).numpy().ravel() @ probes[name].ravel() for name in shapes]
        recorded["updates"] = np.array(products, np.float32)
    texts = {"recipe": recipe} | ({"training": training} if losses else {})
    recorded |= {name: np.array(json.dumps(value).encode()) for name, value in texts.items()}
    np.savez(folder / "recorded.npz", tied=tied, **recorded)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiles", type=Path)
    parser.add_argument("out", type=Path, help="each case gets a folder in it")
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--narrow", action="store_true")
    parser.add_argument("--steps", type=int)
    args = parser.parse_args()
    for name in args.cases:
        case = (NARROW if args.narrow else FULL | LATER)[name]
        (args.out / name).mkdir(parents=True, exist_ok=True)
        record(case._replace(steps=args.steps or case.steps), Tiles(**np.load(args.tiles)), args.out / name)


if __name__ == "__main__":
    main()
