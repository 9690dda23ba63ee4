"""The reader of compiled programs, on programs whose faults are known. XLA writes the same text for a CPU."""

import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.gpu.hlo import summarise
from benchmarks.gpu.waits import calling_at_each_wait
from benchmarks.speed.timing import ROOT
from jaxrot import geometry
from jaxrot.target import CPU, GPU, targeting


def summary(function, *arguments):
    return summarise(jax.jit(function).lower(*arguments).compile().as_text())


def test_the_cpus_nms_has_nested_loops_and_the_gpus_has_one():
    arguments = np.ones((3000, 4), np.float32), np.ones(3000, np.float32), 0.5
    with targeting(CPU):
        assert "data-dependent loop inside another" in summary(geometry.rect_nms, *arguments).faults[0]
    with targeting(GPU):
        found = summary(geometry.rect_nms, *arguments)
    assert not found.faults and found.sorts == [[3000]]
    assert sum(loop.trips is None for loop in found.loops) == 1


def test_a_loop_over_a_split_batch_has_a_collective_inside():
    script = """
import jax, json, numpy as np
from benchmarks.gpu.hlo import summarise
from jaxrot.devices.mesh import data_mesh, over_batch

halve = jax.vmap(lambda x: jax.lax.while_loop(lambda x: x > 1, lambda x: x / 2, x))
compiled = jax.jit(halve, in_shardings=over_batch(data_mesh())).lower(np.ones(4, np.float32)).compile()
print(json.dumps(summarise(compiled.as_text()).faults))
"""
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=env, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == ["all-reduce inside a loop"]


def test_waits_are_the_checks_of_loops_whose_length_the_data_decide():
    def loops(trips):
        fixed = lax.fori_loop(0, 9, lambda _, x: x + 1, 0)
        return fixed + lax.fori_loop(0, trips, lambda _, x: x + 1, 0) + lax.while_loop(lambda x: x < 2, jnp.exp, 0.0)

    notes = []
    with calling_at_each_wait(lambda: notes.append(None)):
        jax.jit(jax.vmap(loops))(np.array([3, 5])).block_until_ready()
    jax.effects_barrier()
    assert len(notes) == (5 + 1) + (2 + 1)
