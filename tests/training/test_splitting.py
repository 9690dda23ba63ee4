"""The real detectors take the same step however a batch is cut among devices and micro-batches."""

import json
import os
import subprocess
import sys

import pytest

from tests.training.launch import ROOT

TINY = str(ROOT / "tests/fixtures/tiny.py")
FROZEN = "model.backbone.frozen_statistics=true"
# More samples than there are candidates, so that each image's count depends on its objects and its proposals.
UNEVEN = ["model.roi.samples=32", "model.roi.positive_share=0.125", "model.backbone.frozen_stages=1"]
RETINANET = ["data.tile=64,64", "data.gap=16", "model.backbone.width=8", "model.pyramid.channels=8"]
RETINANET += ["train.optimizer=sgd"]
CASES = {  # a config, its overrides, and the (devices, micro-batches, forms) to compare with the first
    # tests/cli/test_end_to_end.py has the cascade's CPU forms on four devices.
    "cascade": (TINY, [*UNEVEN, FROZEN], [(1, 1, "cpu"), (4, 2, "gpu")]),
    "retinanet": ("retinanet_constraint:demo", [*RETINANET, FROZEN], [(1, 1, "cpu"), (2, 4, "gpu")]),
    "norms over each micro-batch": ("retinanet:demo", RETINANET, [(1, 2, "cpu"), (4, 2, "cpu")]),
}


@pytest.fixture(scope="module")
def steps():
    command = [sys.executable, "-m", "tests.training.splitting", json.dumps(CASES)]
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("case", CASES)
def test_the_first_two_steps_agree_and_no_loop_holds_a_collective(steps, case):
    whole, *cut_up = steps[case]
    assert whole["metrics"][0]["loss"] != whole["metrics"][1]["loss"]
    for found in cut_up:
        assert found["collectives"] > 0 and found["in_loops"] == 0
        for step, wanted in zip(found["metrics"], whole["metrics"], strict=True):
            assert step.pop("gradient_norm") == pytest.approx(wanted["gradient_norm"], rel=1e-3)
            assert step == pytest.approx({name: wanted[name] for name in step}, rel=1e-4, abs=1e-7)
