"""Runs jaxrot on the weights and tiles of a recording, and measures how far it is from MMRotate."""

import copy
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from benchmarks.parity.cases import TERMS, Arrays, Case, Tiles, priorities, seeded_tensors, thin
from jaxrot import geometry
from jaxrot.checkpoints.weights.files import WeightsFile
from jaxrot.checkpoints.weights.mmrotate.importer import find_counterparts
from jaxrot.checkpoints.weights.mmrotate.later_line import renamed
from jaxrot.models.build import Variables, build_model, trainable_mask
from jaxrot.models.detection_model import DetectionModel
from jaxrot.ops import sampling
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
) -> tuple[float, np.ndarray]:
    """The worst relative error of a pyramid level, and which of the recorded detections have twins."""

    def compute(model: DetectionModel, images: jax.Array) -> tuple[list[jax.Array], Detections]:
        levels = model.features(images)
        return levels, model.detect_in(levels, jnp.asarray(tiles.extents))

    run = jax.jit(lambda *arguments: build_model(config).apply(*arguments, method=compute))
    levels, detections = jax.device_get(run(variables, tiles.images))
    errors = [relative_error(thin(level, case), recorded[f"level{i}"]) for i, level in enumerate(levels)]
    return max(errors), has_twin(recorded["detections"], detections)


def has_twin(theirs: np.ndarray, ours: Detections) -> np.ndarray:
    """For each recorded detection [K, 8], whether we have one of its class, in its place and with its score.

    A box without area has no IoU, so sides count as at least a pixel.
    """
    boxes, scores, labels, valid = (field[theirs[:, 7].astype(int)] for field in ours[:4])
    alike = valid & (labels == theirs[:, 6:7]) & (np.abs(scores - theirs[:, 5:6]) <= TWIN_SCORE)
    least = np.float32([-np.inf, -np.inf, 1, 1, -np.inf])
    iou = geometry.iou(np.maximum(theirs[:, None, :5], least), np.maximum(boxes, least))
    return (alike & (np.asarray(iou) > TWIN_IOU)).any(axis=1)


def trainer(config: ConfigDict, variables: Variables, tiles: Tiles, recorded: Arrays, case: Case) -> Callable:
    """A function that takes MMRotate's steps, and returns each loss term's errors and the variables after the last.

    Both sides leave out the objects whose anchors tie. With `ties=True` it takes one step with them.
    """
    config, training = copy.deepcopy(config), json.loads(recorded["training"].item())
    config.train.learning_rate = training["learning_rate"]
    schedule, optimizer = Schedule.from_config(config.train, 10_000), Optimizer.from_config(config.train)
    step = TrainStep(build_model(config), lambda _, batch: batch.inputs, optimizer, lambda p: trainable_mask(config, p))
    names = {name: {**TERMS, **case.terms}[name] for name in training["losses"][0] if "loss_" in name}

    def random_priorities(key: jax.Array, shape: tuple[int]) -> jax.Array:
        return jnp.asarray(priorities(shape[0], shuffled=shape[0] == training["anchors"]))

    @jax.jit
    def take_step(state: dict, batch: _Batch, clock: Clock) -> tuple:
        with mock.patch.object(sampling, "random_priorities", random_priorities):
            return step(state, batch, clock, batch.tiles)

    def train(ties: bool = False) -> tuple[dict[str, list[float]], Variables]:
        targets = Targets(tiles.boxes, tiles.labels.astype(np.int32), tiles.valid & (ties | ~recorded["tied"]))
        batch = _Batch((tiles.images, tiles.extents, targets), np.zeros(len(tiles.images), np.int32))
        state, errors = step.initial_state(variables), {name: [] for name, ours in names.items() if ours}
        for i, theirs in enumerate([training["with_ties"]] if ties else training["losses"]):
            clock = Clock(np.uint32(0), np.int32(i), np.float32(0), np.float32(schedule.learning_rate(i)))
            state, outcome = jax.device_get(take_step(state, batch, clock))
            for name in errors:
                errors[name].append(_ratio(abs(float(outcome.metrics[names[name]]) - theirs[name]), theirs[name]))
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
    detector, parts = find_counterparts(config, seeded_file(recorded))
    probes = seeded_tensors({name: [np.prod(shape), 1] for name, shape in shapes.items()}, {}, 1)
    probes, shapes = (renamed(values, detector.later_tensors) for values in (probes, shapes))
    theirs = dict(zip(shapes, recorded["updates"], strict=True))
    pairs, after = {kind: [] for kind in before}, flatten_dict(ours)
    for path, value in flatten_dict(before).items():
        name = parts[path[1]].name(path[2:])
        probe = parts[path[1]].to_ours(path[2:], probes[name].reshape(shapes[name]), value.shape)
        if detector.bgr and path[1:] == ("backbone", *parts["backbone"].input_layer.split("/")):
            probe = probe[..., ::-1, :]
        pairs[path[0]].append((np.sum((after[path] - value) * probe) - theirs[name], theirs[name]))
    return {kind: _ratio(*np.linalg.norm(pairs[kind], axis=0)) for kind in pairs}


def _ratio(error: float, update: float) -> float:
    """Where MMRotate changed nothing, any change of ours is infinitely wrong."""
    return float(error / update) if update else float("inf") if error else 0.0
