"""Prints real detectors' first two steps for several ways of cutting up one batch. It needs four devices."""

import json
import sys

import jax
import numpy as np

from benchmarks.gpu.hlo import summarise
from benchmarks.speed import networks
from jaxrot.config.loading import load_config
from jaxrot.devices.mesh import mesh_of, replicate
from jaxrot.target import CPU, GPU, targeting
from jaxrot.training.experiment import build_train_step, initial_variables
from jaxrot.training.step import Clock

OBJECTS = np.array([12, 0, 1, 0, 9, 2, 12, 1])  # so that no two shares have the same counts


def first_steps(config, variables, devices, accumulate, forms):
    config.train.accumulate = accumulate
    step, mesh = build_train_step(config), mesh_of(jax.devices()[:devices])
    batch = networks.noise_batch(config, len(OBJECTS), OBJECTS.max())
    batch = batch._replace(valid=np.arange(OBJECTS.max()) < OBJECTS[:, None])
    state, signals, metrics = replicate(step.initial_state(variables), mesh), np.zeros(len(OBJECTS), np.int32), []
    with targeting({"cpu": CPU, "gpu": GPU}[forms]):
        compiled = step.jit(mesh).lower(state, batch, Clock.at(0, 0, 0, 0), signals).compile()
    for number in range(2):
        state, outcome = compiled(state, batch, Clock.at(0, number, 0.5, 0.01), signals)
        metrics.append({name: float(value) for name, value in outcome.metrics.items()})
    collectives = summarise(compiled.as_text()).collectives
    return {"metrics": metrics, "collectives": len(collectives), "in_loops": sum(each.in_loop for each in collectives)}


def each_way(spec, overrides, ways):
    config = networks.resolved_without_data(load_config(spec, overrides)[0])
    variables = initial_variables(config)
    return [first_steps(config, variables, *way) for way in ways]


if __name__ == "__main__":
    print(json.dumps({name: each_way(*case) for name, case in json.loads(sys.argv[1]).items()}))
