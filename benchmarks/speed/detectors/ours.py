"""Our side: the converted checkpoint, in the programs that `predict` and `train` run."""

import statistics
import sys
from pathlib import Path

from benchmarks.parity.cases import FULL
from benchmarks.speed import networks, workloads
from benchmarks.speed.timing import Result, processor_seconds, serve
from jaxrot.checkpoints.weights.files import read_weights
from jaxrot.checkpoints.weights.mmrotate.importer import import_detector
from jaxrot.config.loading import load_config
from jaxrot.devices.compilation_cache import enable_compilation_cache


def converted(name: str, size: int, checkpoint: str) -> tuple:
    """The config, the variables and a batch."""
    enable_compilation_cache()
    overrides = [*FULL[name].overrides, "model.dtype=float32", f"data.tile={size},{size}"]
    overrides += [f"predict.candidates={workloads.CANDIDATES}"]
    chosen = [override.partition("=")[0] for override in overrides]
    config, _ = load_config(FULL[name].ours, overrides)
    config, variables = import_detector(config, read_weights(Path(checkpoint)), chosen)
    return config, variables, networks.noise_batch(config)


def predict(name: str, size: int, repeats: int, checkpoint: str) -> Result:
    work = networks.Prediction(*converted(name, size, checkpoint))
    (found,) = work()
    return {"seconds": statistics.median(processor_seconds(work, repeats)), "detections": len(found)}


def train(name: str, size: int, repeats: int, checkpoint: str) -> Result:
    work = networks.Training(*converted(name, size, checkpoint))
    work()
    return {"seconds": statistics.median(processor_seconds(work, repeats))}


if __name__ == "__main__":
    serve(sys.argv[1:], predict, train)
