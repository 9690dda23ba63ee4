"""Every row of every shipped sweep loads, and its network traces."""

import functools
from pathlib import Path

import jax
import numpy as np
import pytest

from benchmarks.speed.networks import resolved_without_data
from jaxrot.config.loading import load_config
from jaxrot.config.parts import head_config
from jaxrot.config.stored import differences
from jaxrot.models.build import build_model
from jaxrot.ops.structures import KEYS_PER_IMAGE, Targets
from jaxrot.sweep.plan import load_sweep, plan_runs
from tests.config.stages import roi_stages

ROOT = Path(__file__).parents[2]
NAMES = sorted(path.stem for path in (ROOT / "configs/ablations").glob("[!_]*.py"))


def rows(spec, base=None):
    return {run.row.name: run.config for run in plan_runs(load_sweep(spec, base, [0])[0], Path())}


def build(config):
    config.data.classes = ("ship", "plane")
    config.model.rpn.ratios = config.model.rpn.ratios or (0.5, 1.0, 2.0)
    if "follow_weights" in config.model.backbone:
        config.model.backbone.follow_weights = False
    return build_model(resolved_without_data(config))


def outputs(module, *inputs, **keywords):
    """The shapes of what a module returns as it is initialised. Nothing is compiled."""
    return jax.eval_shape(lambda *given: module.init_with_output(jax.random.key(0), *given, **keywords)[0], *inputs)


@functools.cache
def stages(backbone):
    return outputs(backbone, np.zeros((1, 64, 64, 3), np.float32), train=True)


@functools.cache
def levels(backbone, pyramid):
    return outputs(pyramid, stages(backbone))


def trace_losses(model):
    """The names of the loss terms, and of the diagnostics. Rows share their backbones, so each is traced once."""
    targets = Targets(np.ones((1, 2, 5), np.float32), np.zeros((1, 2), np.int32), np.ones((1, 2), bool))
    keys = jax.random.split(jax.random.key(0), (1, KEYS_PER_IMAGE))
    inputs = levels(model.backbone, model.pyramid), np.full((1, 2), 64), targets, keys, 0.5
    return map(list, outputs(model.head, *inputs, method="losses"))


@pytest.fixture(scope="module")
def traced():
    return set()


@pytest.mark.parametrize("name", NAMES)
def test_every_rows_network_traces_and_the_sweep_is_in_the_docs(name, traced):
    for config in rows(name).values():
        model = build(config)
        shapes = levels(model.backbone, model.pyramid)
        # Of a gate's radius, only whether it is given and whether it is 0 changes the program.
        config.loss.gates.update({key: config.loss.gates[key] and 1.0 for key in ("alpha", "beta")})
        head = str([shapes, head_config(config), config.loss])
        if head not in traced:
            traced.add(head)
            terms, _ = trace_losses(model)
            boxes, stages = sum(term.endswith("box") for term in terms), roi_stages(config)
            assert boxes > 0 if stages is None else boxes == stages + 1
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
    terms, diagnostics = trace_losses(build(config))
    assert any(name.endswith("box") for name in terms)
    assert any("gate_closed" in name for name in diagnostics) == (config.loss.name != "eas")
