"""What can be known about the step on a GPU without one."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from benchmarks.gpu.waits import count_waits
from benchmarks.gpu.worker import UNWANTED
from benchmarks.speed import networks
from benchmarks.speed.timing import ROOT
from jaxrot.config.loading import load_config
from jaxrot.devices.mesh import data_mesh
from jaxrot.models.build import variable_shapes
from jaxrot.target import GPU, targeting
from jaxrot.training.experiment import build_train_step, initial_variables


def tiny_config(dtype):
    config, _ = load_config(str(ROOT / "tests" / "fixtures" / "tiny.py"))
    config.data.classes = ("boat", "pool")
    config.model.dtype = dtype
    config.model.backbone.update(frozen_stages=1, frozen_statistics=False)
    return config


@pytest.fixture(scope="module")
def traced():
    """The bfloat16 step in its accelerator forms, and its arguments."""
    config = tiny_config("bfloat16")
    step = build_train_step(config)
    arguments = (
        step.initial_state(initial_variables(config)),
        *networks.step_arguments(networks.noise_batch(config, 2, 4)),
    )
    with targeting(GPU):
        return step.jit(data_mesh()).trace(*arguments), arguments


def check_lowering(traced):
    lines = traced.lower(lowering_platforms=("cuda",)).as_text().splitlines()
    convolutions = [line for line in lines if "stablehlo.convolution" in line]
    assert all("f32" not in line for line in convolutions)
    assert any("tensor<7x7x3x8xbf16>" in line for line in convolutions), "the stem has its form for the CPU"
    assert not any("callback" in line for line in lines if "custom_call" in line), "the step calls the host"


def test_the_cascades_step_lowers_for_cuda(traced):
    check_lowering(traced[0])


def test_retinanets_step_lowers_for_cuda():
    config = networks.timed_config("retinanet_constraint", "bfloat16", small=True)
    config.model.retinanet.update(levels=1, depth=1)
    step = build_train_step(config)
    state = step.initial_state(variable_shapes(step.model))
    with targeting(GPU):
        check_lowering(step.jit(data_mesh()).trace(state, *networks.step_arguments(networks.noise_batch(config))))


def test_a_bfloat16_step_keeps_float32_and_its_losses_stay_close(traced):
    step, arguments = traced
    state, outcome = step.lower().compile()(*arguments)
    assert outcome.finite
    assert {x.dtype for x in jax.tree.leaves((state, outcome.metrics))} == {np.dtype("float32")}

    terms = [name for name in outcome.metrics if name.endswith(("class", "box"))]
    exact = build_train_step(tiny_config("float32"))
    wanted = jax.jit(lambda *given: [exact(*given)[1].metrics[name] for name in terms])(*arguments)
    found = [outcome.metrics[name] for name in terms]
    assert len(terms) == 8 and found != wanted
    # Rounding may swap a proposal in or out of a sample of eight.
    np.testing.assert_allclose(found, wanted, rtol=0.05, atol=0.02)


def test_a_step_on_real_dota_tiles_seldom_waits_for_the_host(real_data):
    found = count_waits("rebidet_sa3_eas", ["train.batch_size=1"], real_data / "dota", batches=3)
    assert found["crowded"][0] >= 600
    assert max(found["typical"][1]) <= 20 and max(found["typical"][1]) < found["crowded"][1][0] <= 40


def test_the_gpu_check_imports_and_feeds_without_tensorflow_or_rasterio(tmp_path):
    script = f"""
import sys
from benchmarks.gpu import __main__, baseline, training, worker

def train_model(config, workdir, step, *, batches, **_):
    print(next(batches(0)).images.shape, [name for name in {UNWANTED} if name in sys.modules])
    sys.exit()

training.train_model = train_model
training.training(worker.Settings(small=True, batch=2, dtype="bfloat16", out=""))
"""
    env = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=env, capture_output=True, text=True, check=True)
    assert done.stdout == "(2, 128, 128, 3) []\n"
