"""What ConvNeXt does in training. Its features are compared with timm's in tests/weights."""

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from jaxrot.config.loading import load_config
from jaxrot.models.build import build_model, trainable_mask, variable_shapes
from jaxrot.ops.structures import KEYS_PER_IMAGE, Targets
from jaxrot.training.optimizer import Optimizer

SMALL = "data.classes=a model.dtype=float32 model.backbone.widths=4,4,4,4 model.backbone.drop_path=0.6"


def configured(*overrides):
    return load_config("retinanet_convnext:demo", [*SMALL.split(), *overrides])[0]


@pytest.fixture(scope="module")
def params():
    random = np.random.default_rng(0)
    shapes = variable_shapes(build_model(configured()))["params"]
    return jax.tree.map(lambda leaf: np.float32(random.normal(size=leaf.shape)), shapes)


def test_each_image_skips_blocks_at_a_rate_that_rises_and_the_mean_residual_stays(params):
    backbone, count = build_model(configured("model.backbone.output_norms=false")).backbone, 600
    params = dict(params["backbone"])
    for stage in range(1, 5):  # Each block adds 1 to an input of 0.
        block = jax.tree.map(np.zeros_like, params[f"stage{stage}_0"]) | {"scale": np.ones(4, np.float32)}
        params[f"stage{stage}_0"] = block | {"project": block["project"] | {"bias": np.ones(4, np.float32)}}
        before = f"stage{stage}_conv" if stage > 1 else "stem_norm"
        params[before] = jax.tree.map(np.zeros_like, params[before])

    @jax.jit
    def residuals(keys):
        images = np.zeros((count, 32, 32, 3), np.float32)
        passes = (backbone.apply({"params": params}, images, train, keys) for train in (True, False))
        return [[output[:, 0, 0, 0] for output in outputs] for outputs in passes]

    keys = jax.random.split(jax.random.key(0), count)
    trained, predicted = np.array(residuals(keys))
    np.testing.assert_array_equal(predicted, 1)
    np.testing.assert_allclose((trained == 0).mean(axis=1), [0, 0.2, 0.4, 0.6], atol=0.06)
    np.testing.assert_allclose(trained.max(axis=1), [1, 1 / 0.8, 1 / 0.6, 1 / 0.4], rtol=1e-6)
    np.testing.assert_array_equal(np.array(residuals(keys[::-1]))[0], trained[:, ::-1])  # A draw goes with its key.


def test_the_losses_hand_the_backbone_its_images_keys(params):
    model = build_model(configured())
    images = np.float32(np.random.default_rng(0).uniform(0, 255, (1, 32, 32, 3)))
    targets = Targets(np.float32([[[16, 16, 20, 10, 0]]]), np.zeros((1, 1), np.int32), np.ones((1, 1), bool))

    @jax.jit
    def loss(seed):
        keys = jax.random.split(jax.random.key(seed), (1, KEYS_PER_IMAGE))
        terms, _ = model.apply({"params": params}, images, np.int32([[32, 32]]), targets, keys, 0.0, method="losses")
        return terms["class"].value  # RetinaNet itself draws nothing.

    assert len({float(loss(seed)) for seed in range(8)}) > 1


def test_frozen_stages_leave_the_outputs_norms_to_train(params):
    mask = flatten_dict(trainable_mask(configured("model.backbone.frozen_stages=1"), params)["backbone"])
    assert {path[0] for path, trains in mask.items() if not trains} == {"stem_conv", "stem_norm", "stage1_0"}


def test_adamw_decays_no_norm_bias_or_layer_scale(params):
    flat, optimizer = flatten_dict(params["backbone"]["stage1_0"], sep="/"), Optimizer("adamw", weight_decay=0.5)
    gradients = jax.tree.map(np.zeros_like, flat)
    after, *_ = jax.jit(optimizer.update)(flat, gradients, optimizer.init(flat), np.int32(0), np.float32(1))
    decayed = {path for path in flat if not np.array_equal(after[path], flat[path])}
    assert decayed == {"depthwise/kernel", "expand/kernel", "project/kernel"}
