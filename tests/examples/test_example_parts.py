"""The example head, backbone and loss. The backbone's weights are downloaded from the Hugging Face hub, once."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.special

import jaxrot
from benchmarks.speed import networks
from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights import hub
from jaxrot.checkpoints.weights.backbone import load_backbone_weights
from jaxrot.checkpoints.weights.files import read_weights
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.cli import main
from jaxrot.config.loading import load_config
from jaxrot.geometry import BoxCoder
from jaxrot.losses import build_box_loss
from jaxrot.models.build import build_backbone, variable_shapes
from jaxrot.training.experiment import build_train_step

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["centre", "convnext", "corner"])
def test_each_configs_training_step_traces(name):
    config, _ = load_config(f"{EXAMPLES}/{name}_config.py:demo", ["model.head.side=20"] * (name == "centre"))
    config.data.classes = ("a", "b")
    step = build_train_step(config)
    state = jax.eval_shape(step.initial_state, variable_shapes(step.model))
    after, outcome = jax.eval_shape(step.__call__, state, *networks.step_arguments(networks.noise_batch(config)))
    assert after == state and {"class", "box", "train_iou"} <= outcome.metrics.keys()


@pytest.mark.parametrize(("knee", "wanted"), [(0.05, 0.5 - 0.025), (2.0, 0.5**2 / 4)])
def test_the_loss_follows_its_setting(knee, wanted):
    config, _ = load_config(f"{EXAMPLES}/corner_config.py", [f"loss.options.knee={knee}"])
    loss, box = build_box_loss(**config.loss.to_dict()), np.float32([0, 0, 8, 2, 0])
    found = jax.jit(lambda deltas: loss(BoxCoder(), box, deltas, box, True, 0.0)[0])(np.float32([0.25, 0, 0, 0, 0]))
    assert found == pytest.approx(wanted)  # Every corner is 2 pixels off, and √area is 4.


def plain_convnext(tensors, x):
    """Each stage's output for one image [H, W, 3], in NumPy and straight from timm's tensors."""

    def layer(name, x):
        weight = tensors[f"{name}.weight"]
        if weight.ndim == 1:
            y = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * weight
        elif weight.shape[1] == 1:
            windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((3, 3), (3, 3), (0, 0))), (7, 7), (0, 1))
            y = np.einsum("yxcij,cij->yxc", windows, weight[:, 0])
        else:
            side = weight.shape[-1]
            y = np.einsum("yixjc,ocij->yxo", x.reshape(len(x) // side, side, -1, side, x.shape[-1]), weight)
        return y + tensors[f"{name}.bias"]

    for stage, blocks in enumerate((2, 2, 6, 2)):
        first = f"stages.{stage}.downsample" if stage else "stem"
        x = layer(f"{first}.1", layer(f"{first}.0", x))
        for block in (f"stages.{stage}.blocks.{number}" for number in range(blocks)):
            y = layer(f"{block}.mlp.fc1", layer(f"{block}.norm", layer(f"{block}.conv_dw", x)))
            x = x + layer(f"{block}.mlp.fc2", y * scipy.special.ndtr(y)) * tensors[f"{block}.gamma"]
        yield x


def test_the_backbone_computes_what_its_published_weights_do():
    config, _ = load_config(f"{EXAMPLES}/convnext_config.py:demo", ["model.dtype=float32"])
    backbone, image = build_backbone(config), np.float32(np.random.default_rng(0).normal(size=(1, 64, 32, 3)))
    shapes = {"params": {"backbone": jax.eval_shape(backbone.init, jax.random.key(0), image)["params"]}}
    params = load_backbone_weights(config, shapes)["params"]["backbone"]
    with jax.default_matmul_precision("highest"):
        found = jax.jit(backbone.apply)({"params": params}, image)
    tensors = read_weights(hub.fetch(config.model.backbone.weights)).tensors
    for ours, wanted in zip(found, plain_convnext(tensors, np.float64(image[0])), strict=True):
        np.testing.assert_allclose(ours[0], wanted, atol=1e-3 * np.abs(wanted).max())

    shapes["params"]["backbone"]["stem"]["bias"] = np.zeros(8)
    with pytest.raises(InputError, match=r"stem\.bias has the shape \(40,\) and not \(8,\)"):
        load_backbone_weights(config, shapes)


def test_all_three_train_resume_export_and_predict_once_their_files_are_gone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLES, "mine")
    settings = (
        "model.kind=centre_head.py:CentreConfig loss.name=corner_loss.py:CornerLoss loss.options.knee=0.2 "
        "model.head.width=8 model.head.cells=16 model.backbone.blocks=1,1,1,1 model.pyramid.channels=8 "
        "data.generated_scenes=5 data.tile=64,64 data.gap=16 data.scales=0.5 train.steps=2 train.log_every=1 "
        "predict.room=1 predict.score_threshold=0"
    )
    flags = [f"--config.{setting}" for setting in settings.split()]
    assert main(["train", "--config=mine/convnext_config.py:demo", "--data=scenes", "--workdir=run", *flags]) == 0
    shutil.rmtree("mine")

    run = Workdir("run")
    assert main(["train", "--workdir=run", "--config.train.steps=3", "--trust-code"]) == 0
    assert [line["step"] for line in run.read_log()] == [1, 2, 3] and 4 < run.read_config().model.head.side < 40
    assert main(["export", "--workdir=run", "--out=model", "--trust-code"]) == 0
    assert main(["export", "--workdir=run", "--out=onnx", "--format=onnx", "--trust-code"]) == 0
    image = next(Path("scenes/val/images").iterdir())
    wanted = jaxrot.load(run, trust_code=True).predict(image)
    shutil.rmtree(run)
    found = jaxrot.load("model", trust_code=True).predict(image)
    assert len(found) > 0
    np.testing.assert_array_equal(found.boxes, wanted.boxes)

    converted = jaxrot.load("onnx").predict(image)  # which needs no trust, as it holds no code
    assert not list(Path("onnx").rglob("*.py")) and len(converted) == pytest.approx(len(wanted), rel=0.05)
    assert np.mean(np.abs(converted.boxes[:, None] - wanted.boxes).max(axis=2).min(axis=0) < 0.01) > 0.9
