"""Compiles the step that `train` runs, or the program that `predict` runs, for GPUs that need not be there."""

import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh
from ml_collections import ConfigDict

from benchmarks.gpu.chips import CHIPS
from benchmarks.gpu.hlo import summarise
from benchmarks.speed import networks
from benchmarks.speed.timing import Result, serve
from jaxrot.config.loading import load_config
from jaxrot.devices.mesh import mesh_of
from jaxrot.inference.jax_network import tiles_per_call, trace_detection
from jaxrot.models.build import build_model, variable_shapes
from jaxrot.target import target_of, targeting
from jaxrot.training.experiment import build_train_step
from jaxrot.training.step import Clock


def compile_program(
    program: str, spec: str, overrides: list[str], small: bool, chip: str, gpus: int, objects: int, out: str
) -> Result:
    """Writes `out`/`program`.hlo. Each GPU gets the config's batch, with room for `objects` in a tile."""
    config = networks.resolved_without_data(load_config(spec, overrides)[0])
    if small:
        networks.narrow(config)
    try:
        topology = topologies.get_topology_desc(
            chip, "cuda", target_config=CHIPS[chip].description(), topology=f"1x1x{gpus}"
        )
    except (RuntimeError, NotImplementedError) as error:
        raise SystemExit(
            f"{error}\nCompiling for a GPU needs jax[cuda13], which `make gpu-compile` installs."
        ) from None
    start = time.process_time()
    with targeting(target_of(topology.devices[0])):
        lower = _lower_training if program == "train" else _lower_prediction
        tiles, lowered = lower(config, mesh_of(topology.devices), objects)
    compiled = lowered.compile()
    seconds, text, memory = time.process_time() - start, compiled.as_text(), compiled.memory_analysis()
    Path(out, f"{program}.hlo").write_text(text, encoding="utf-8")
    summary = summarise(text)
    arrays = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return {
        "jax": jax.__version__,
        "tiles": tiles,
        "seconds": seconds,
        "bytes": arrays + memory.temp_size_in_bytes,
        "kernels": summary.kernels,
        "loops": [loop._asdict() for loop in summary.loops],
        "collectives": [each._asdict() for each in summary.collectives],
        "sorts": summary.sorts,
        "faults": summary.faults,
    }


def _lower_training(config: ConfigDict, mesh: Mesh, objects: int) -> tuple[int, Any]:
    step, size = build_train_step(config), config.train.batch_size * mesh.size
    state = jax.eval_shape(step.initial_state, variable_shapes(step.model))
    batch, clock = networks.noise_batch(config, size, objects), Clock.at(0, 0, 0.0, 0.0)
    return size, step.jit(mesh).lower(state, batch, clock, np.zeros(size, np.int32))


def _lower_prediction(config: ConfigDict, mesh: Mesh, _objects: int) -> tuple[int, Any]:
    model, size = build_model(config), tiles_per_call(mesh, config.data.tile, config.predict.tiles_per_device)
    return size, trace_detection(model, mesh, variable_shapes(model), size, config.data.tile)[1].lower()


if __name__ == "__main__":
    serve(sys.argv[1:], compile_program)
