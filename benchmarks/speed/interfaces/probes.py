"""Single measurements, and the making of inputs. Each runs in a process of its own."""

import itertools
import math
import shutil
import sys
import time
from pathlib import Path

import jax
import numpy as np

import jaxrot
from benchmarks.speed import networks, workloads
from benchmarks.speed.timing import Result, median_seconds, serve
from data_pipeline import loader
from data_pipeline.boxes import box_corners
from data_pipeline.dataset import open_dataset
from data_pipeline.dataset.generated import draw_scene, generate_dataset
from data_pipeline.images import Radiometry
from data_pipeline.labels.dota import DOTA_CLASSES
from data_pipeline.order import BatchOrder
from data_pipeline.tiles import plan_tiles
from data_pipeline.tiles.store import store_tiles
from data_pipeline.tiling import TileSpec
from jaxrot.checkpoints.saved_steps import save_variables
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.loading import load_config
from jaxrot.inference.dota_files import write_results
from jaxrot.inference.predictions import Predictions
from jaxrot.models.build import build_model
from jaxrot.training.experiment import initial_variables

_CHUNK = 512  # positives that RetinaNet gives its box loss at a time
_DETECTIONS_PER_SCENE, _DETECTIONS_PER_OBJECT = 150, 3  # about as in DOTA's validation split


def loss_share(name: str, small: bool) -> Result:
    """The seconds of a step, and of its box loss's value and gradient alone, at the step's shapes."""
    config = networks.timed_config(name, small=small)
    training = networks.Training(config, networks.calibrated_variables(config), networks.noise_batch(config))
    metrics, head = training(), build_model(config).head
    if config.model.kind == "retinanet":
        calls = [(head.box_loss, head.coder, _CHUNK)] * max(1, math.ceil(metrics["positives"] / _CHUNK))
    else:
        calls = [(stage.box_loss, stage.coder, stage.sampler.quota) for stage in head.stages]

    def total(deltas: list, priors: list, boxes: list) -> tuple[jax.Array, list]:
        parts = zip(calls, priors, deltas, boxes, strict=True)
        results = [loss(coder, p, d, b, p[:, 2] > 0, 0.5) for (loss, coder, _), p, d, b in parts]
        return sum(values.sum() for values, _ in results), [diagnostics for _, diagnostics in results]

    priors = [workloads.random_boxes(count, seed=seed) for seed, (*_, count) in enumerate(calls)]
    inputs = [np.full_like(x, 0.1) for x in priors], priors, [x + np.float32([3, -2, 4, 1, 0.2]) for x in priors]
    differentiate, inputs = jax.jit(jax.value_and_grad(total, has_aux=True)), jax.device_put(inputs)
    loss_seconds = median_seconds(lambda: jax.block_until_ready(differentiate(*inputs)))
    start = time.perf_counter()
    training()
    return {"step": time.perf_counter() - start, "loss": loss_seconds}


def loader_rate(folder: str, small: bool) -> Result:
    """Tiles for each second of processor time, summed over the loader's threads."""
    dataset, count = open_dataset(Path(folder), ["train"]), 2 if small else 50
    spec = TileSpec(tile=(workloads.TILE,) * 2, gap=workloads.GAP, scales=(1.0,), fit=False)
    store = store_tiles(plan_tiles(dataset.splits["train"][:30], dataset.classes, spec), Radiometry())
    batches = loader.batches(store, BatchOrder(store, batch_size=4, seed=0))
    next(batches)
    start = time.process_time()
    tiles = sum(len(batch.tiles) for batch in itertools.islice(batches, count))
    return {"rate": tiles / (time.process_time() - start)}


def recompilations(workdir: str) -> Result:
    """How many programs the first image compiles, and how many later ones of other sizes do."""
    events: list[str] = []
    detector, scene = jaxrot.load(workdir), np.asarray(draw_scene(np.random.default_rng(0))[0])
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))

    def compiled_by(*sizes: tuple[int, int]) -> int:
        events.clear()
        for height, width in sizes:
            detector.predict(np.tile(scene, (3, 3, 1))[:height, :width])
        return sum(event.endswith("backend_compile_duration") for event in events)

    return {"first": compiled_by((200, 200)), "later": compiled_by((31, 57), (333, 129), (640, 701))}


def step_growth(objects: int) -> Result:
    """The demo's step. Its network is small, so that whatever the objects cost shows."""
    config, _ = load_config("rebidet_sa3_eas:demo", ["model.rpn.ratios=0.5,1,2"])
    config.data.classes = DOTA_CLASSES["dota-v1.0"]
    config.model.backbone.update(frozen_stages=-1, frozen_statistics=False)
    batch = networks.noise_batch(config, config.train.batch_size, objects)
    return {"seconds": median_seconds(networks.Training(config, initial_variables(config), batch), 2)}


def write_model(workdir: str, image: str, small: bool) -> Result:
    """The full-size model with random weights, and a small image."""
    config = networks.timed_config("rebidet_sa3_eas", small=small)
    variables = networks.calibrated_variables(config)
    config.predict.score_threshold = 0.05
    with Workdir(workdir).lock():
        save_variables(workdir, variables)
        Workdir(workdir).write_config(config)
    draw_scene(np.random.default_rng(0))[0].save(image)
    return {}


def write_datasets(folder: str, sizes: list[int]) -> Result:
    """For each size, a dataset of so many scenes. All repeat five scenes, so that one compiled step serves them all."""
    source = Path(folder, "source")
    generate_dataset(source, 5)
    for size, file in itertools.product(sizes, list(source.glob("*/*/scene*"))):
        target = Path(folder, str(size), file.parent.relative_to(source))
        target.mkdir(parents=True, exist_ok=True)
        for copy in range(max(size // 5, 1)):
            shutil.copy(file, target / f"copy{copy}_{file.name}")
    return {}


def write_scored(folder: str, sizes: list[int]) -> Result:
    """For each size, so many detections near the objects of label files."""
    classes, random = DOTA_CLASSES["dota-v1.0"], np.random.default_rng(0)
    for size in sizes:
        labels, found = Path(folder, str(size), "labelTxt"), {}
        labels.mkdir(parents=True)
        for scene in range(max(size // _DETECTIONS_PER_SCENE, 1)):
            quads = box_corners(workloads.random_boxes(_DETECTIONS_PER_SCENE // _DETECTIONS_PER_OBJECT, 2048, scene))
            kinds = random.integers(len(classes), size=len(quads))
            lines = (
                " ".join([*(f"{x:.1f}" for x in q.ravel()), classes[k], "0\n"])
                for q, k in zip(quads, kinds, strict=True)
            )
            (labels / f"P{scene}.txt").write_text("".join(lines))
            near = quads.repeat(_DETECTIONS_PER_OBJECT, axis=0) + random.normal(0, 3, (_DETECTIONS_PER_SCENE, 1, 2))
            found[f"P{scene}"] = Predictions(near, random.random(len(near)), kinds.repeat(_DETECTIONS_PER_OBJECT))
        write_results(labels.with_name("detections"), found, classes)
    return {}


if __name__ == "__main__":
    serve(sys.argv[1:], loss_share, loader_rate, recompilations, step_growth, write_model, write_datasets, write_scored)
