"""The time of each stage, compiled alone and given the real outputs of the one before."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.gpu.settings import Settings
from benchmarks.speed import networks, workloads
from benchmarks.speed.timing import Result, median_seconds
from jaxrot.models.detection_model import IMAGENET_MEAN, IMAGENET_STD, DetectionModel
from jaxrot.ops.selection import detect
from jaxrot.ops.structures import KEYS_PER_IMAGE, Candidates, Detections
from jaxrot.training.experiment import build_train_step


def stages(settings: Settings) -> Result:
    config, batch = settings.config(), jax.device_put(settings.noise_batch())
    step, variables = build_train_step(config), jax.device_put(networks.calibrated_variables(config))
    rows: list[tuple[str, float]] = []

    def timed(title: str, function: Callable, *arguments: Any) -> Any:
        call = functools.partial(jax.jit(function), *arguments)
        rows.append((title, median_seconds(lambda: jax.block_until_ready(call()), 1)))
        return call()

    def forward(title: str, method: Callable, *inputs: Any) -> Any:
        return timed(f"Predict: {title}", functools.partial(step.model.apply, method=method), variables, *inputs)

    def both_ways(title: str, part: str, method: Callable, x: Any, *rest: Any) -> dict:
        def total(params: dict, x: Any, variables: dict, rest: tuple) -> jax.Array:
            variables = variables | {"params": variables["params"] | {part: params}}
            outputs, _ = step.model.apply(variables, x, *rest, method=method, mutable=["batch_stats"])
            return sum(jnp.square(y).sum(dtype=jnp.float32) for y in jax.tree.leaves(outputs))

        differentiate = jax.grad(total, (0,) if part == "backbone" else (0, 1))
        return timed(f"Train: {title}, both ways", differentiate, variables["params"][part], x, variables, rest)[0]

    maps = forward("backbone", _backbone, batch.images)
    levels = forward("pyramid", _pyramid, maps)
    candidates = forward("head", _candidates, levels, batch.extents)
    forward("the last NMS", _select, candidates)

    key = jax.random.key(0)
    keys = jax.random.split(key, (settings.batch, KEYS_PER_IMAGE))
    images, extents, targets = timed("Train: augmentation", step.augmentation, key, batch)
    both_ways("backbone", "backbone", functools.partial(_backbone, train=True), images)
    both_ways("pyramid", "pyramid", _pyramid, maps)
    both_ways("head and losses", "head", _losses, levels, extents, targets, keys)

    moments = jax.device_put(step.initial_state(variables)["optimizer"])
    like_params = moments["momentum"]  # the trained arrays' shapes; their values do not change the time
    timed("Train: optimiser", step.optimizer.update, like_params, like_params, moments, 0, workloads.LEARNING_RATE)
    return {"rows": rows}


def _backbone(model: DetectionModel, images: jax.Array, train: bool = False) -> list[jax.Array]:
    return model.backbone((images - IMAGENET_MEAN) / IMAGENET_STD, train)


def _pyramid(model: DetectionModel, maps: list[jax.Array]) -> list[jax.Array]:
    return model.pyramid(maps)


def _candidates(model: DetectionModel, levels: list[jax.Array], extents: jax.Array) -> Candidates:
    return model.head.candidates(levels, extents)


def _select(model: DetectionModel, candidates: Candidates) -> Detections:
    return jax.vmap(detect, (0, None))(candidates, model.selection)


def _losses(model: DetectionModel, levels: list[jax.Array], *rest: Any) -> dict[str, jax.Array]:
    return {name: term.value for name, term in model.head.losses(levels, *rest, 0.5)[0].items()}
