"""Every row of every shipped sweep loads and builds."""

from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrot.checkpoints.weights.backbone import resolve_backbone
from jaxrot.config.loading import load_config
from jaxrot.config.stored import differences
from jaxrot.models.build import build_model
from jaxrot.ops.structures import KEYS_PER_IMAGE, Targets
from jaxrot.sweep.plan import load_sweep, plan_runs

ROOT = Path(__file__).parents[2]
NAMES = sorted(path.stem for path in (ROOT / "configs/ablations").glob("[!_]*.py"))


def rows(spec, base=None):
    return {run.row.name: run.config for run in plan_runs(load_sweep(spec, base, [0])[0], Path())}


def build(config):
    config.data.classes = ("ship", "plane")
    config.model.rpn.ratios = config.model.rpn.ratios or (0.5, 1.0, 2.0)
    resolve_backbone(config)
    return build_model(config)


@pytest.mark.parametrize("name", NAMES)
def test_every_row_builds_and_the_sweep_is_in_the_docs(name):
    for config in rows(name).values():
        build(config)
    assert f"`{name}`" in (ROOT / "docs/results.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("sweep", "base", "row", "config"),
    [
        ("sa3_table5", None, "Class-aware + EAS", "rebidet_sa3_eas"),
        ("sa3_table7:submit", None, "+ SA³ + EAS", "rebidet_sa3_eas_ms:submit"),
        ("configs/ablations/sa3_table8.py:cpu", "rebidet_sa3_eas", "ReDet", "redet:cpu"),
        ("constraint_table7", "retinanet_constraint_hrsc", "ResNet-50", "retinanet_constraint_hrsc"),
    ],
)
def test_rows_that_are_a_papers_model_equal_its_config(sweep, base, row, config):
    assert differences(rows(sweep, base)[row], load_config(config)[0]) == {}


@pytest.mark.parametrize(
    "arguments",
    [
        "retinanet_constraint:demo model.retinanet.task=horizontal model.retinanet.anchors=H loss.name=ciou "
        "loss.gates.schedule=overlap",
        "retinanet_constraint:demo model.backbone.steerable=true loss.name=eas",
        "redet:demo loss.name=constraint loss.constraint.form=coupled",
    ],
)
def test_losses_and_backbones_mix_with_either_detector(arguments):
    spec, *overrides = arguments.split()
    config, _ = load_config(spec, overrides)
    model, key = build(config), jax.random.key(0)
    targets = Targets(np.ones((1, 2, 5), np.float32), np.zeros((1, 2), np.int32), np.ones((1, 2), bool))
    inputs = (
        np.zeros((1, 64, 64, 3), np.float32),
        np.full((1, 2), 64),
        targets,
        jax.random.split(key, (1, KEYS_PER_IMAGE)),
        0.5,
    )
    (terms, diagnostics), _ = jax.eval_shape(
        lambda: model.init_with_output(key, *jax.device_put(inputs), method="losses")
    )
    assert any(name.endswith("box") for name in terms)
    assert any("gate_closed" in name for name in diagnostics) == (config.loss.name != "eas")
