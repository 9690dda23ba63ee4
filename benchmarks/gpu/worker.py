"""Runs one part of the check. `python -m benchmarks.gpu` starts a process of this for each."""

import json
import sys

import jax

from benchmarks.gpu.numerics import numerics, reference
from benchmarks.gpu.settings import Settings
from benchmarks.gpu.stages import stages
from benchmarks.gpu.throughput import throughput
from benchmarks.gpu.training import training
from jaxrot.devices.compilation_cache import enable_compilation_cache
from jaxrot.target import CPU, GPU, targeting

UNWANTED = ("tensorflow", "tensorflow_datasets", "rasterio")


def main(name: str, arguments: str) -> None:
    part = {part.__name__: part for part in (throughput, stages, reference, numerics, training)}[name]
    settings = Settings(**json.loads(arguments))
    if part is not reference and not settings.small and jax.default_backend() != "gpu":
        raise SystemExit("JAX sees no GPU. Install jax[cuda12], or prove the command on the CPU with --small.")
    enable_compilation_cache()
    with targeting(CPU if part is reference else GPU):
        result = part(settings)
    if loaded := [package for package in UNWANTED if package in sys.modules]:
        raise SystemExit(f"This check must not need {' or '.join(loaded)}, but it was imported.")
    print("\n" + json.dumps(result, default=float))


if __name__ == "__main__":
    main(*sys.argv[1:])
