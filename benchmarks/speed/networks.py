"""The product's own training step and predictor, set up for timing without data or trained weights."""

import copy
import functools
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks.speed import workloads
from benchmarks.speed.flops import count_flops
from data_pipeline.batch import Batch
from data_pipeline.boxes import box_corners
from data_pipeline.labels.dota import DOTA_CLASSES
from data_pipeline.labels.objects import Objects
from data_pipeline.scene import Scene
from jaxrot.checkpoints.weights.backbone import prepare_backbone, resolve_backbone
from jaxrot.config.loading import load_config
from jaxrot.config.part_types import DataStats
from jaxrot.config.parts import HEAD, head_config
from jaxrot.devices.mesh import data_mesh, replicate, shard_batch, to_host
from jaxrot.inference.jax_network import JaxNetwork
from jaxrot.inference.predictions import Predictions
from jaxrot.models.build import Variables, build_model
from jaxrot.training.auto import choose_open_keys
from jaxrot.training.experiment import build_train_step, initial_variables
from jaxrot.training.step import Clock

_DERIVED_TILE, _DERIVED_CROP = (224, 352), 160  # of the `:cpu` recipes that size their input by the data


def resolved_without_data(config: ConfigDict) -> ConfigDict:
    """`config`, with typical values for what it leaves to the data. It is frozen as its weights would have it."""
    model, data = config.model, config.data
    quads = box_corners(workloads.random_boxes(workloads.OBJECTS))
    objects = Objects(quads, ("ship",) * len(quads), np.zeros(len(quads), bool))
    choose_open_keys(config, [Scene("typical", Path(), workloads.TILE, workloads.TILE, objects)])
    if model.backbone.get("follow_weights"):
        model.backbone.update(prepare_backbone(config).model.backbone.to_dict())
    resolve_backbone(config)
    model.backbone.weights = "none"
    no_sides = np.zeros((0, 2))  # Only the number of anchors costs time.
    HEAD.write(config, head_config(config).resolve(DataStats(no_sides, no_sides, np.zeros(0), np.zeros(0, int))))
    data.classes = data.classes or DOTA_CLASSES.get(data.name, ("ship",))
    data.tile = data.tile or _DERIVED_TILE
    config.augment.crop = _DERIVED_CROP if config.augment.crop < 0 else config.augment.crop
    return config


def narrow(config: ConfigDict) -> None:
    """Makes the network narrow and its tile small, in place."""
    model = config.model
    config.data.update(tile=(workloads.tile_size(small=True),) * 2, gap=32)
    if model.backbone.kind == "resnet":
        model.backbone.update(depth=18, width=8)
    model.pyramid.channels = 16
    model.retinanet.update(width=16, depth=2, candidates=100)
    model.rpn.update(samples=32, candidates=60, proposals=100, train_candidates=60, train_proposals=100)
    model.roi.update(hidden=32, samples=48)


def timed_config(name: str, dtype: str = "float32", small: bool = False, overrides: Sequence[str] = ()) -> ConfigDict:
    """A shipped config, resolved, with a fixed number of boxes into NMS. A `small` one is narrow."""
    config, _ = load_config(name, overrides)
    config.model.dtype = dtype
    # MMRotate's ReDet is for DOTA-v1.0.
    config.data.protocol = "dota-v1.5" if name.startswith("rebidet") else "dota-v1.0"
    config.data.classes = DOTA_CLASSES[config.data.protocol]
    config.predict.update(score_threshold=0.0, candidates=workloads.CANDIDATES)
    if small:
        narrow(config)
    return resolved_without_data(config)


def calibrated_variables(config: ConfigDict) -> Variables:
    """Random variables whose running statistics are those of a tile. With 0 and 1, frozen norms let values explode."""
    variables, model = initial_variables(config), build_model(config)
    model = model.clone(backbone=model.backbone.clone(frozen_stages=-1, frozen_statistics=False))
    images = workloads.noise_tiles(min(workloads.CALIBRATION_SIZE, *config.data.tile), 1).images

    def update(variables: Variables, images: jax.Array) -> dict:
        return model.apply(variables, images, True, method="features", mutable=["batch_stats"])[1]["batch_stats"]

    update = jax.jit(update, compiler_options={"xla_backend_optimization_level": 0})

    def updated_from(value: float) -> dict:
        start = jax.tree.map(lambda x: np.full_like(x, value), variables["batch_stats"])
        return to_host(update(variables | {"batch_stats": start}, images))

    # An update is linear in the old value, so two of them give its fixed point.
    statistics = jax.tree.map(lambda zero, one: zero / (1 - (one - zero)), updated_from(0), updated_from(1))
    return variables | {"batch_stats": statistics}


def noise_batch(config: ConfigDict, size: int = 1, objects: int = workloads.OBJECTS) -> Batch:
    """`size` of the tiles that MMRotate is given, as the loader would yield them."""
    tiles = workloads.noise_tiles(max(config.data.tile), len(config.data.classes), size, objects)
    quads = box_corners(tiles.boxes.reshape(-1, 5)).reshape(size, objects, 4, 2).astype(np.float32)
    height, width = config.data.tile
    extents = np.minimum(tiles.extents, np.int32([height, width]))
    return Batch(
        tiles.images[:, :height, :width], extents, quads, tiles.labels, tiles.valid, np.arange(size, dtype=np.int32)
    )


def step_arguments(batch: Batch, step: int = 0) -> tuple:
    """What follows the state in a call of the step."""
    batch, signals = shard_batch((batch, np.zeros(len(batch.tiles), np.int32)), data_mesh())
    return batch, Clock.at(0, step, 0.0, workloads.LEARNING_RATE), signals


class Training:
    """Steps on one batch, as `train` takes them: from NumPy arrays through augmentation to the optimiser."""

    def __init__(self, config: ConfigDict, variables: Variables, batch: Batch) -> None:
        step, mesh = build_train_step(config), data_mesh()
        self.state = replicate(step.initial_state(variables), mesh)
        self._plain, self._step, self._batch, self._done = step.__call__, step.jit(mesh), batch, 0

    def __call__(self, steps: int = 1) -> dict[str, float]:
        """Waits for the last of `steps` steps, and gives its metrics."""
        for _ in range(steps):
            self.state, outcome = self._step(self.state, *step_arguments(self._batch, self._done))
            self._done += 1
        jax.block_until_ready(self.state)
        if not outcome.finite:
            raise FloatingPointError(f"Step {self._done} is not finite.")
        return {name: float(value) for name, value in jax.device_get(outcome.metrics).items()}

    def flops(self) -> int:
        return count_flops(self._plain, self.state, *step_arguments(self._batch))


class Prediction:
    """Predictions on one batch, as `predict` makes them: from NumPy pixels through NMS to NumPy boxes."""

    def __init__(self, config: ConfigDict, variables: Variables, batch: Batch) -> None:
        config = copy.deepcopy(config)
        config.predict.tiles_per_device = len(batch.images)
        network = JaxNetwork(config, build_model(config), variables)
        self._start = lambda: network.start(batch.images, batch.extents, 1)
        detect = functools.partial(build_model(config).apply, method="detect")
        self._traced = detect, variables, batch.images.astype(np.float32), batch.extents

    def __call__(self, batches: int = 1) -> list[Predictions]:
        """The last of `batches` batches' detections. Each batch starts before the one before it is fetched."""
        running = self._start()
        for _ in range(batches - 1):
            finished, running = running, self._start()
            finished.result()
        return running.result()

    def flops(self) -> int:
        return count_flops(*self._traced)
