"""Every command in docs/ablations.md loads and builds."""

import re
import string
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxrot.config.checks import flatten
from jaxrot.config.loading import load_config
from jaxrot.models.build import build_model
from jaxrot.models.weights.backbone import resolve_backbone
from jaxrot.ops.structures import Targets

PAGE = (Path(__file__).parents[2] / "docs" / "ablations.md").read_text(encoding="utf-8")
VARIABLES = dict(re.findall(r'^(\w+)="(.*)"$', PAGE, re.M))
ROWS = re.findall(r"^\| ([^|]+) \| ([^|]+) \| `(--config=[^`]+)` \| [^|]+ \|$", PAGE, re.M)


def load(arguments):
    spec, *flags = string.Template(arguments).substitute(VARIABLES).split()
    overrides = [flag.removeprefix("--config.") for flag in flags if flag != "--data=DIR"]
    config, _ = load_config(spec.removeprefix("--config="), overrides)
    return config


def build(config):
    config.data.classes = ("ship", "plane")
    config.model.rpn.ratios = config.model.rpn.ratios or (0.5, 1.0, 2.0)
    resolve_backbone(config)
    return build_model(config)


def test_every_row_builds_and_no_two_of_a_table_are_the_same():
    assert len(ROWS) == len(re.findall(r"^\| (SA³|Constraint) [\dF]", PAGE, re.M)) > 70
    seen = set()
    for table, _, arguments in ROWS:
        config = load(arguments)
        seen.add((table, repr(flatten(config))))
        build(config)
        if "retinanet_constraint " in f"{arguments} ":
            load(arguments.replace("retinanet_constraint", "retinanet_constraint_hrsc"))
    assert len(seen) == len(ROWS)


@pytest.mark.parametrize(
    "arguments",
    [
        "--config=retinanet_constraint:demo $HBB --config.loss.name=ciou --config.loss.gates.schedule=overlap",
        "--config=retinanet_constraint:demo --config.model.backbone.steerable=true --config.loss.name=eas",
        "--config=redet:demo --config.loss.name=constraint --config.loss.constraint.form=coupled",
    ],
)
def test_losses_and_backbones_mix_with_either_detector(arguments):
    config = load(arguments)
    model, key = build(config), jax.random.key(0)
    targets = Targets(np.ones((1, 2, 5), np.float32), np.zeros((1, 2), np.int32), np.ones((1, 2), bool))
    inputs = np.zeros((1, 64, 64, 3), np.float32), np.full((1, 2), 64), targets, key, 0.5
    (terms, diagnostics), _ = jax.eval_shape(
        lambda: model.init_with_output(key, *jax.device_put(inputs), method="losses")
    )
    assert any(name.endswith("box") for name in terms)
    assert any("gate_closed" in name for name in diagnostics) == (config.loss.name != "eas")
