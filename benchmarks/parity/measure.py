"""Runs jaxrot on the weights and tiles of a recording, and measures how far it is from MMRotate."""

import json
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from benchmarks.parity.cases import STEPS, Arrays, Case, Tiles, lots, seeded_tensors, thin
from jaxrot import geometry
from jaxrot.models.build import Variables, build_model, trainable_mask
from jaxrot.models.detector import Detector
from jaxrot.models.weights.files import WeightsFile
from jaxrot.models.weights.names import TorchLayout
from jaxrot.ops import sampling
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

    def compute(model: Detector, images: jax.Array, rois: list[jax.Array]) -> tuple[dict, dict, Detections]:
        head, levels, stages = model.head, model.features(images), {}
        outputs = [head.rpn(level) for level in levels] if rois else [output[1:] for output in head(levels)]
        maps = {f"level{i}": level for i, level in enumerate(levels)}
        for i, (logits, deltas) in enumerate(outputs):
            maps |= {f"logits{i}": logits, f"deltas{i}": deltas}
        for i, boxes in enumerate(rois):
            cells, layout = flatten_levels([level[:1] for level in levels], head.rpn.strides)
            boxes = geometry.rect_to_box(boxes) if i == 0 else boxes
            stages[f"stage_logits{i}"], stages[f"stage_deltas{i}"] = head.stages[i](cells, layout, boxes[None])
        return maps, stages, head.detect(levels, jnp.asarray(tiles.extents))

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
    """How many anchors have another label or object than in MMRotate, and the error of the targets that it sampled."""

    def compute(model: Detector) -> tuple[jax.Array, jax.Array]:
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
        return owners, coder.encode(anchors, jnp.take_along_axis(boxes, assignment.index[..., None], axis=1))

    owners, targets = jax.device_get(jax.jit(lambda v: build_model(config).apply(v, method=compute))(variables))
    theirs = np.stack([recorded[f"owners{i}"] for i in range(len(owners))])
    errors = [relative_error(x[recorded[f"sampled{i}"]], recorded[f"targets{i}"]) for i, x in enumerate(targets)]
    return {
        "anchors": owners.size,
        "positive": int(np.sum(theirs > 0)),
        "different": int(np.sum(owners != theirs)),
        "targets": max(errors),
    }


def train(
    config: ConfigDict, variables: Variables, tiles: Tiles, recorded: Arrays
) -> tuple[dict[str, list], Variables]:
    """The relative error of each loss term at each step, and the variables after the last."""
    config.train.learning_rate = float(recorded["learning_rate"])
    schedule = Schedule.from_config(config.train, tiles_per_epoch=10_000)
    optimizer = Optimizer.from_config(config.train)
    step = TrainStep(build_model(config), lambda _, batch: batch.inputs, optimizer, lambda p: trainable_mask(config, p))
    batch = _Batch((tiles.images, tiles.extents, _targets(tiles)), np.zeros(len(tiles.images), np.int32))
    state, run, theirs = step.initial_state(variables), jax.jit(step.__call__), json.loads(recorded["losses"].item())

    def draw_lots(key: jax.Array, shape: tuple[int]) -> jax.Array:
        return jnp.asarray(lots(shape[0], shuffled=shape[0] == len(recorded["owners0"])))

    errors: dict[str, list] = {name: [] for name in theirs}
    with mock.patch.object(sampling, "draw_lots", draw_lots):
        for i in range(STEPS):
            clock = Clock(np.uint32(0), np.int32(i), np.float32(0), np.float32(schedule.learning_rate(i)))
            state, outcome = jax.device_get(run(state, batch, clock, batch.tiles))
            for name, values in theirs.items():
                errors[name].append(abs(float(outcome.metrics[name]) / values[i] - 1))
    return errors, {kind: state[kind] for kind in variables}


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
    layout = TorchLayout(config.model.backbone.steerable, config.model.pyramid.first_level)
    pairs, after = {kind: [] for kind in before}, flatten_dict(ours)
    for path, value in flatten_dict(before).items():
        name = layout.name(path)
        probe = layout.to_ours(path, probes[name].reshape(shapes[name]), value.shape)
        pairs[path[0]].append((np.sum((after[path] - value) * probe) - theirs[name], theirs[name]))
    return {kind: _ratio(*np.linalg.norm(pairs[kind], axis=0)) for kind in pairs}


def _ratio(error: float, update: float) -> float:
    """Where MMRotate changed nothing, any change of ours is infinitely wrong."""
    return float(error / update) if update else float("inf") if error else 0.0


def _targets(tiles: Tiles) -> Targets:
    return Targets(jnp.asarray(tiles.boxes), jnp.asarray(tiles.labels, jnp.int32), jnp.asarray(tiles.valid))
