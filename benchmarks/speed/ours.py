"""Our side of each row. `python -m benchmarks.speed` starts one process of this for each."""

import importlib.metadata
import os
import platform
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import workloads
from benchmarks.speed.timing import ROOT, Result, median_seconds, run, sample, serve


def versions() -> Result:
    return {"python": platform.python_version(), "jax": importlib.metadata.version("jax")}


def floor(small: bool) -> Result:
    from benchmarks.speed.flops import matmul_rate

    return {"rate": matmul_rate(256 if small else 2048)}


def _network(model: str, small: bool) -> tuple:
    from benchmarks.speed import networks
    from jaxrot.devices.compilation_cache import enable_compilation_cache

    enable_compilation_cache()
    config = networks.timed_config(model, small=small)
    return config, networks.calibrated_variables(config), networks.noise_batch(config)


def predict(model: str, small: bool) -> Result:
    from benchmarks.speed.networks import Prediction

    prediction = Prediction(*_network(model, small))
    (found,) = prediction()
    return {
        "seconds": statistics.median(sample(prediction)),
        "flops": prediction.flops(),
        "check": f"{len(found)} detections",
    }


def train(model: str, small: bool) -> Result:
    from benchmarks.speed.networks import Training

    training = Training(*_network(model, small))
    loss = training()["loss"]
    return {
        "seconds": statistics.median(sample(training)),
        "flops": training.flops(),
        "check": f"first loss {loss:.2f}",
    }


def iou(count: int, small: bool) -> Result:
    import numpy as np

    from jaxrot import geometry

    a, b = (workloads.random_boxes(workloads.box_count(count, small), seed=seed) for seed in (0, 1))
    seconds = median_seconds(lambda: geometry.pairwise_iou(a, b).block_until_ready())
    return {"seconds": seconds, "check": f"sum {np.asarray(geometry.pairwise_iou(a, b), float).sum():.1f}"}


def nms(count: int, small: bool) -> Result:
    from jaxrot import geometry

    count = workloads.box_count(count, small)
    arguments = workloads.random_boxes(count), workloads.distinct_scores(count), workloads.NMS_THRESHOLD
    seconds = median_seconds(lambda: geometry.nms(*arguments).block_until_ready())
    return {"seconds": seconds, "check": f"{geometry.nms(*arguments).sum()} kept"}


def score(folder: str) -> Result:
    import json

    with tempfile.TemporaryDirectory() as out:
        flags = f"--labels={folder}/labelTxt", f"--detections={folder}/detections", f"--out={out}"
        seconds = median_seconds(lambda: run([sys.executable, ROOT / "run.py", "score", *flags]))
        metrics = json.loads(Path(out, "metrics.json").read_text(encoding="utf-8"))
    return {"seconds": seconds, "check": f"AP50 {metrics['ap50']:.4f}"}


def tiling(folder: str) -> Result:
    from data_pipeline.dataset import open_dataset
    from data_pipeline.images import Radiometry
    from data_pipeline.tiles import plan_tiles
    from data_pipeline.tiles.store import store_tiles
    from data_pipeline.tiling import TileSpec

    spec = TileSpec(tile=(workloads.TILE,) * 2, gap=workloads.GAP, scales=(1.0,), fit=False)
    counts = []

    def cut(scenes: int | None = None) -> None:
        os.environ["JAXROT_CACHE"] = tempfile.mkdtemp(dir=scratch)
        dataset = open_dataset(Path(folder), ["train"])
        # Like MMRotate's script, this writes the tiles without objects too.
        tiles = plan_tiles(dataset.splits["train"][:scenes], dataset.classes, spec, empty_share=1.0)
        store = store_tiles(tiles, Radiometry())
        counts.append(len(store))

    with tempfile.TemporaryDirectory() as scratch:
        cut(1)  # loads the libraries
        return {"seconds": statistics.median(sample(cut)), "check": f"{counts[-1]} tiles"}


if __name__ == "__main__":
    serve(sys.argv[1:], versions, floor, predict, train, iou, nms, score, tiling)
