"""Every shipped config and variant builds, and its training step traces."""

import functools
import json
import re
from pathlib import Path

import jax
import numpy as np
import pytest

from data_pipeline.batch import Batch
from jaxrot.config.loading import load_config
from jaxrot.config.parts import BACKBONE, NECK
from jaxrot.config.schema import default_config
from jaxrot.config.settings import flatten
from jaxrot.config.stored import config_from_dict
from jaxrot.models.build import variable_shapes
from jaxrot.training.experiment import build_train_step
from jaxrot.training.step import Clock
from tests.config.stages import roi_stages

ROOT = Path(__file__).parents[2]
NAMES = sorted(path.stem for path in (ROOT / "configs").glob("[!_]*.py") if path.stem != "auto")  # It needs data.


@functools.cache
def trace(settings):
    """The state before and after a step, and the step's outcome, as shapes. Equal settings are traced once."""
    config = config_from_dict(json.loads(settings))
    step, size = build_train_step(config), config.train.batch_size
    state = jax.eval_shape(step.initial_state, variable_shapes(step.model))
    shapes = [((*config.data.tile, 3), "uint8"), ((2,), "int32"), ((8, 4, 2), "float32"), ((8,), "int32")]
    shapes += [((8,), "bool"), ((), "int32")]
    batch = Batch(*(jax.ShapeDtypeStruct((size, *shape), dtype) for shape, dtype in shapes))
    clock = Clock(np.uint32(0), np.int32(0), np.float32(0), np.float32(0.01))
    return state, *jax.eval_shape(step.__call__, state, batch, clock, np.zeros(size, np.int32))


@pytest.mark.parametrize("variant", ["", ":demo", ":cpu", ":submit"])
@pytest.mark.parametrize("name", NAMES)
def test_the_training_step_traces(name, variant):
    config, _ = load_config(name + variant)
    config.model.rpn.ratios = config.model.rpn.ratios or (0.25, 0.5, 1.0, 2.0, 4.0)
    config.data.tile = config.data.tile or (160, 256)
    config.augment.crop = 128 if config.augment.crop else 0
    pretrained = config.model.backbone.weights != "none"
    assert pretrained == (variant in ("", ":submit"))
    BACKBONE.write(config, BACKBONE.read(config).resolve())
    settings = config.to_dict()
    settings["data"] = {**default_config().data, "classes": ["ship", "storage-tank"], "tile": config.data.tile}

    before, after, outcome = trace(json.dumps(settings))
    assert after == before
    assert any(name.endswith("box") for name in outcome.metrics)
    if (stages := roi_stages(config)) is not None:
        assert sum(bool(re.fullmatch(r"stage\d_box", name)) for name in outcome.metrics) == stages
    assert (outcome.metrics["loss"].shape, outcome.metrics["loss"].dtype) == ((), np.float32)


def test_every_config_key_is_in_the_docs():
    text = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    configs = [load_config("redet", [f"{role.key}={name}"])[0] for role in (BACKBONE, NECK) for name in role.shipped()]
    keys = {re.sub(r"stage\d", "stageN", key) for config in configs for key in flatten(config)}
    assert sorted(key for key in keys if f"`{key}`" not in text) == []
