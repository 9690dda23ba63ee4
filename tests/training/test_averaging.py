"""The moving average of the weights, on the stand-in model."""

import math

import jax
import numpy as np
import pytest

from jaxrot.checkpoints.saved_steps import Checkpoint, restore_variables
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.training.averaging import MovingAverage
from tests.training.comparing import assert_same_run

EMA = {"ema_rate": 0.1, "ema_warmup_steps": 2}


def test_the_model_is_the_average_of_every_step(train, workdir, unbroken, monkeypatch):
    monkeypatch.setenv("SAMPLED", "6")
    assert train(workdir, **EMA, checkpoint_every=1, keep_checkpoints=12).returncode == 0
    assert_same_run(workdir, unbroken, 1e-5)  # It does not change the training.

    for step in range(1, 13):
        own = Checkpoint(workdir.checkpoints / str(step), step, 12).read("params", "batch_stats")
        if step == 1:
            wanted = own
        share = 0.1 + 0.9 * math.exp(-step / 2)
        wanted = jax.tree.map(lambda old, new, share=share: (1 - share) * old + share * new, wanted, own)
        if step == 6:
            assert workdir.read_log()[5]["sample_bias"] == pytest.approx(wanted["params"]["out"]["bias"][0], abs=1e-6)
    found, _ = restore_variables(workdir)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, wanted)
    assert np.abs(found["params"]["out"]["kernel"] - own["params"]["out"]["kernel"]).max() > 1e-3
    np.testing.assert_array_equal(found["params"]["frozen"]["kernel"], own["params"]["frozen"]["kernel"])


def test_it_resumes_exactly(train, workdir, tmp_path):
    whole = Workdir(tmp_path / "whole")
    assert train(whole, **EMA).returncode == 0
    assert train(workdir, **EMA, mishaps="SIGTERM@7").returncode != 0
    assert train(workdir, **EMA).returncode == 0
    jax.tree.map(np.testing.assert_array_equal, restore_variables(workdir), restore_variables(whole))


def test_without_a_warm_up_it_starts_from_the_first_step():
    moved = [MovingAverage(0.25).update({"x": 0.0}, {"x": 8.0}, np.int32(step))["x"] for step in (0, 1)]
    assert moved == [8.0, 2.0]
