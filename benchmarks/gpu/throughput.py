"""Tiles a second in training and prediction, and a profile of each."""

import collections
import time
from collections.abc import Callable
from pathlib import Path

import jax

from benchmarks.gpu.settings import Settings
from benchmarks.speed import networks
from benchmarks.speed.flops import matmul_rate
from benchmarks.speed.timing import Result, median_seconds

_PROFILED = 3  # batches
_LISTED = 12  # operations


def throughput(settings: Settings) -> Result:
    config, batch, batches = settings.config(), settings.noise_batch(), 1 if settings.small else 10
    variables = networks.calibrated_variables(config)
    result = {"device": jax.devices()[0].device_kind, "jax": jax.__version__}
    for name, kind in (("train", networks.Training), ("predict", networks.Prediction)):
        work, start = kind(config, variables, batch), time.perf_counter()
        work()
        first = time.perf_counter() - start
        seconds = median_seconds(lambda work=work: work(batches), 1 if settings.small else 10) / batches
        result[name] = {"tiles": settings.batch / seconds, "flops": work.flops() / seconds, "first": first}
        result[name]["profile"] = _profile(work, Path(settings.out, f"profile-{name}"))
    return result | {"matmul": matmul_rate(256 if settings.small else 8192, settings.dtype)}


def _profile(work: Callable[[int], object], folder: Path) -> list[tuple[str, float]]:
    """Writes a trace for XProf or Perfetto, and gives the dearest operations with their seconds in a batch."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, create_perfetto_trace=True, profiler_options=options):
        work(_PROFILED)
    seconds: collections.Counter = collections.Counter()
    for plane in jax.profiler.ProfileData.from_file(str(max(folder.rglob("*.xplane.pb")))).planes:
        for line in plane.lines:
            on_stream = plane.name.startswith("/device:") and line.name.startswith("Stream")
            for event in line.events:
                if on_stream or (plane.name.startswith("/host:") and "hlo_op" in dict(event.stats)):
                    seconds[event.name] += event.duration_ns / 1e9 / _PROFILED
    return seconds.most_common(_LISTED)
