"""The example head, backbone and loss."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

import jaxrot
from benchmarks.speed import networks
from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.backbone import load_backbone_weights
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.cli import main
from jaxrot.config.loading import load_config
from jaxrot.geometry import BoxCoder
from jaxrot.losses import build_box_loss
from jaxrot.models.build import build_backbone, variable_shapes
from jaxrot.training.experiment import build_train_step

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["centre", "vgg", "corner"])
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


def test_the_backbone_reads_torchvisions_names_and_their_shapes_are_checked(tmp_path):
    random, tensors, widths = np.random.default_rng(0), {}, (3, 8, 16, 32, 32, 64, 64, 64, 64)
    for index, inputs, outputs in zip((0, 4, 8, 11, 15, 18, 22, 25), widths, widths[1:], strict=False):  # VGG-11's
        tensors[f"features.{index}.weight"] = random.random((outputs, inputs, 3, 3))
        for name in (f"{index}.bias", *(f"{index + 1}.{k}" for k in ("weight", "bias", "running_mean", "running_var"))):
            tensors[f"features.{name}"] = random.random(outputs)
    safetensors.numpy.save_file(tensors, tmp_path / "vgg.safetensors")
    config, _ = load_config(f"{EXAMPLES}/vgg_config.py:demo", [f"model.backbone.weights={tmp_path}/vgg.safetensors"])
    shapes = jax.eval_shape(build_backbone(config).init, jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))
    shapes = {kind: {"backbone": tree} for kind, tree in shapes.items()}
    loaded = load_backbone_weights(config, shapes)
    kernel = loaded["params"]["backbone"]["conv3_1"]["kernel"]
    np.testing.assert_allclose(kernel[0, 2, 5, 7], tensors["features.18.weight"][7, 5, 0, 2], rtol=1e-6)
    variance = loaded["batch_stats"]["backbone"]["norm4_1"]["var"]
    np.testing.assert_allclose(variance, tensors["features.26.running_var"], rtol=1e-6)

    shapes["params"]["backbone"]["conv0_0"]["bias"] = np.zeros(4)
    with pytest.raises(InputError, match=r"conv0_0\.bias has the shape \(8,\) and not \(4,\)"):
        load_backbone_weights(config, shapes)


def test_all_three_train_resume_export_and_predict_once_their_files_are_gone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLES, "mine")
    settings = (
        "model.kind=centre_head.py:CentreConfig loss.name=corner_loss.py:CornerLoss loss.options.knee=0.2 "
        "model.head.width=8 model.head.cells=16 model.backbone.layers=1,1,1,1,1 model.pyramid.channels=8 "
        "data.generated_scenes=5 data.tile=64,64 data.gap=16 data.scales=0.5 train.steps=2 train.log_every=1 "
        "predict.room=1 predict.score_threshold=0"
    )
    flags = [f"--config.{setting}" for setting in settings.split()]
    assert main(["train", "--config=mine/vgg_config.py:demo", "--data=scenes", "--workdir=run", *flags]) == 0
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
