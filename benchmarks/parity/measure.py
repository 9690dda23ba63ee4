"""Runs jaxrot on the weights and tiles of a recording, and measures how far it is from MMRotate."""

import copy
import functools
import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from benchmarks.parity.cases import STEPS, Arrays, Case, Tiles, priorities, seeded_tensors, thin
from jaxrot import geometry
from jaxrot.checkpoints.weights.files import WeightsFile
from jaxrot.checkpoints.weights.mmrotate.importer import find_counterparts
from jaxrot.models.build import Variables, build_model, trainable_mask
from jaxrot.models.detection_model import DetectionModel
from jaxrot.models.heads.retinanet.head import RetinaNetHead
from jaxrot.models.heads.two_stage.rpn import RPN, Proposals
from jaxrot.ops import sampling
from jaxrot.ops.assignment import Assignment
from jaxrot.ops.levels import flatten_levels
from jaxrot.ops.structures import Detections, Targets
from jaxrot.training.optimizer import Optimizer
from jaxrot.training.schedule import Schedule
from jaxrot.training.step import Clock, TrainStep

TWIN_IOU, TWIN_SCORE = 0.98, 0.002


class _Batch(NamedTuple):
    inputs: tuple  # images, extents and targets, as augmentation would return them
    tiles: np.ndarray


def seeded_file(recorded: Arrays) -> WeightsFile:
    """The checkpoint that a narrow case was recorded with."""
    recipe = json.loads(recorded["recipe"].item())
    biases = {name: np.array(bias, np.float32) for name, bias in recipe["biases"].items()}
    return WeightsFile(Path("seeded.pth"), seeded_tensors(recipe["shapes"], recipe["gains"]) | biases, recipe["meta"])


def relative_error(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest difference over the largest magnitude."""
    return float(np.abs(np.reshape(ours, theirs.shape) - theirs).max() / np.abs(theirs).max())


def compare_outputs(
    config: ConfigDict, variables: Variables, tiles: Tiles, recorded: Arrays, case: Case
) -> tuple[dict[str, float], Detections]:
    """The relative error of each pyramid level and head output, and our detections.

    Each RoI stage is given MMRotate's RoIs, so that its outputs can be compared row by row.
    """

    def compute(model: DetectionModel, images: jax.Array, rois: list[jax.Array]) -> tuple[dict, dict, Detections]:
        head, levels, stages = model.head, model.features(images), {}
        outputs = [head.rpn(level) for level in levels] if rois else [output[1:] for output in head(levels)]
        maps = {f"level{i}": level for i, level in enumerate(levels)}
        for i, (logits, deltas) in enumerate(outputs):
            maps |= {f"logits{i}": logits, f"deltas{i}": deltas}
        for i, boxes in enumerate(rois):
            cells, layout = flatten_levels([level[:1] for level in levels], head.rpn.strides)
            boxes = geometry.rect_to_box(boxes) if i == 0 else boxes
            stages[f"stage_logits{i}"], stages[f"stage_deltas{i}"] = head.stages[i](cells, layout, boxes[None])
        return maps, stages, model.detect_in(levels, jnp.asarray(tiles.extents))

    rois = [recorded[name] for name in ("rois0", "rois1") if name in recorded]
    run = jax.jit(lambda *arguments: build_model(config).apply(*arguments, method=compute))
    maps, stages, detections = jax.device_get(run(variables, tiles.images, rois))
    ours = {name: thin(value, case) for name, value in maps.items()} | stages
    return {name: relative_error(value, recorded[name]) for name, value in ours.items()}, detections


def has_twin(theirs: np.ndarray, ours: Detections) -> np.ndarray:
    """For each recorded detection [K, 8], whether we have one of its class, in its place and with its score."""
    boxes, scores, labels, valid = (field[theirs[:, 7].astype(int)] for field in ours[:4])
    alike = valid & (labels == theirs[:, 6:7]) & (np.abs(scores - theirs[:, 5:6]) <= TWIN_SCORE)
    return (alike & (np.asarray(geometry.iou(theirs[:, None, :5], boxes)) > TWIN_IOU)).any(axis=1)


def compare_anchors(config: ConfigDict, variables: Variables, tiles: Tiles, recorded: Arrays) -> dict[str, float]:
    """How many anchors have another label or object than in MMRotate, and the error of the targets that it sampled.

    An anchor is `tied` if its IoU is its object's best but for rounding, which then decides whether it is rescued.
    """

    def compute(model: DetectionModel) -> tuple[jax.Array, ...]:
        head, targets = model.head, _targets(tiles)
        shapes = tuple(tuple(-(-side // s) for side in tiles.images.shape[1:3]) for s in model.pyramid.strides)
        if config.model.kind == "retinanet":
            blank = [jnp.zeros((1, *shape, model.pyramid.channels)) for shape in shapes]
            anchors = jnp.concatenate([output[0] for output in head(blank)])
            (assignment, boxes), anchors, coder = head.assign(anchors, targets), anchors.reshape(-1, 5), head.coder
        else:
            anchors, coder = jnp.concatenate(head.rpn.anchors(shapes)), geometry.RectCoder()
            assignment = jax.vmap(head.rpn.match, (None, 0, 0))(anchors, tiles.extents, targets)
            boxes = geometry.enclosing_rect(targets.boxes)
        owners = jnp.where(assignment.positive, assignment.index + 1, jnp.where(assignment.negative, 0, -1))
        deltas = coder.encode(anchors, jnp.take_along_axis(boxes, assignment.index[..., None], axis=1))
        return owners, deltas, anchors, boxes

    run = jax.jit(lambda variables: build_model(config).apply(variables, method=compute))
    (owners, targets, anchors, boxes), theirs = jax.device_get(run(variables)), _owners(recorded)
    overlap, tied = geometry.iou if anchors.shape[-1] == 5 else geometry.rect_iou, 0
    for tile, anchor in np.argwhere(owners != theirs):
        iou = np.asarray(overlap(boxes[tile, max(owners[tile, anchor], theirs[tile, anchor]) - 1], anchors))
        tied += bool(iou[anchor] > iou.max() * (1 - 1e-5))
    errors = [relative_error(x[recorded[f"sampled{i}"]], recorded[f"targets{i}"]) for i, x in enumerate(targets)]
    return {
        "anchors": owners.size,
        "positive": int(np.sum(theirs > 0)),
        "different": int(np.sum(owners != theirs)),
        "tied": tied,
        "targets": max(errors),
    }


def trainer(config: ConfigDict, variables: Variables, tiles: Tiles, recorded: Arrays) -> Callable[..., tuple]:
    """A function that takes MMRotate's steps, and returns each loss term's errors and the variables after the last.

    With `replay=True` it trains on MMRotate's own samples: the RPN's proposals, if they were recorded, or
    RetinaNet's anchor labels. These carry no gradient, but they are discrete choices, which rounding can change.
    """
    config = copy.deepcopy(config)
    config.train.learning_rate = float(recorded["learning_rate"])
    schedule, optimizer = Schedule.from_config(config.train, 10_000), Optimizer.from_config(config.train)
    step = TrainStep(build_model(config), lambda _, batch: batch.inputs, optimizer, lambda p: trainable_mask(config, p))
    batch = _Batch((tiles.images, tiles.extents, _targets(tiles)), np.zeros(len(tiles.images), np.int32))
    theirs, owners = json.loads(recorded["losses"].item()), _owners(recorded)

    def random_priorities(key: jax.Array, shape: tuple[int]) -> jax.Array:
        return jnp.asarray(priorities(shape[0], shuffled=shape[0] == len(recorded["owners0"])))

    @jax.jit
    def take_step(state: dict, batch: _Batch, clock: Clock, rects: jax.Array | None, replay: jax.Array) -> tuple:
        def replayed(owner: type, method: str, recording: Callable[[Any], Any]) -> Any:
            own = getattr(owner, method)

            def choose(*args: Any, **keywords: Any) -> Any:
                result = own(*args, **keywords)
                return jax.tree.map(functools.partial(jnp.where, replay), recording(result), result)

            return mock.patch.object(owner, method, choose)

        def proposals(own: Proposals) -> Proposals:
            return own._replace(boxes=geometry.rect_to_box(rects), valid=jnp.any(rects, axis=-1))

        def labels(own: tuple[Assignment, jax.Array]) -> tuple[Assignment, jax.Array]:
            return Assignment(np.maximum(owners - 1, 0), own[0].iou, owners > 0, owners == 0), own[1]

        with ExitStack() as stack:
            stack.enter_context(mock.patch.object(sampling, "random_priorities", random_priorities))
            stack.enter_context(replayed(RetinaNetHead, "assign", labels))
            if rects is not None:
                stack.enter_context(replayed(RPN, "propose", proposals))
            return step(state, batch, clock, batch.tiles)

    def train(replay: bool = False) -> tuple[dict[str, list[float]], Variables]:
        state, errors = step.initial_state(variables), {name: [] for name in theirs}
        for i in range(STEPS):
            clock = Clock(np.uint32(0), np.int32(i), np.float32(0), np.float32(schedule.learning_rate(i)))
            rects = recorded["proposals"][i] if "proposals" in recorded else None
            state, outcome = jax.device_get(take_step(state, batch, clock, rects, np.bool_(replay)))
            for name, values in theirs.items():
                errors[name].append(abs(float(outcome.metrics[name]) / values[i] - 1))
        return errors, {kind: state[kind] for kind in variables}

    return train


def update_errors(before: Variables, ours: Variables, theirs: Variables) -> dict[str, float]:
    """For the parameters and for the running statistics: the distance between the two, over MMRotate's update."""

    def distance(a: Any, b: Any) -> float:
        return sum(np.sum((x - y) ** 2.0) for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True)) ** 0.5

    return {kind: _ratio(distance(ours[kind], theirs[kind]), distance(theirs[kind], before[kind])) for kind in before}


def projected_update_errors(
    config: ConfigDict, before: Variables, ours: Variables, recorded: Arrays
) -> dict[str, float]:
    """An estimate of `update_errors`, from the one random projection of each tensor's update that a narrow case has."""
    shapes = json.loads(recorded["recipe"].item())["shapes"]
    probes = seeded_tensors({name: [np.prod(shape), 1] for name, shape in shapes.items()}, {}, 1)
    theirs = dict(zip(shapes, recorded["updates"], strict=True))
    _, parts = find_counterparts(config, seeded_file(recorded), {})
    pairs, after = {kind: [] for kind in before}, flatten_dict(ours)
    for path, value in flatten_dict(before).items():
        name = parts[path[1]].name(path[2:])
        probe = parts[path[1]].to_ours(path[2:], probes[name].reshape(shapes[name]), value.shape)
        pairs[path[0]].append((np.sum((after[path] - value) * probe) - theirs[name], theirs[name]))
    return {kind: _ratio(*np.linalg.norm(pairs[kind], axis=0)) for kind in pairs}


def _ratio(error: float, update: float) -> float:
    """Where MMRotate changed nothing, any change of ours is infinitely wrong."""
    return float(error / update) if update else float("inf") if error else 0.0


def _owners(recorded: Arrays) -> np.ndarray:
    """[2, anchors]: -1 for an ignored anchor, 0 for a negative, and n for a positive of the nth object."""
    return np.stack([recorded["owners0"], recorded["owners1"]]).astype(np.int32)


def _targets(tiles: Tiles) -> Targets:
    return Targets(jnp.asarray(tiles.boxes), jnp.asarray(tiles.labels, jnp.int32), jnp.asarray(tiles.valid))
