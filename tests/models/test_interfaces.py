"""A backbone unlike a ResNet under each shipped head, and parts that break their promises. Nothing is compiled."""

import jax
import numpy as np
import pytest

from benchmarks.speed import networks
from data_pipeline.dataset import open_dataset
from data_pipeline.dataset.generated import generate_dataset
from data_pipeline.errors import InputError
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.loading import load_config
from jaxrot.models.build import build_model, variable_shapes
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.training.experiment import build_train_step
from jaxrot.training.resolve import resolve_config

PARTS = """
import dataclasses

import flax.linen as nn

from jaxrot.parts import Candidates, FeatureSpec

@dataclasses.dataclass(frozen=True)
class Patches:
    side: int = 16

    def build(self, dtype):
        return Embedding(self.side)

class Embedding(nn.Module):
    side: int
    spec = FeatureSpec((16,), (8,), (8.0,), multiple=48)

    def is_frozen(self, path):
        return path[-1] == "bias"

    @nn.compact
    def __call__(self, images, train):
        return [nn.Conv(8, (self.side,) * 2, self.side, name="patches")(images)]

@dataclasses.dataclass(frozen=True)
class Through:
    gain: float = 1.0

    def build(self, spec):
        return Scaling(self.gain)

class Scaling(nn.Module):
    gain: float

    @nn.nowrap
    def spec(self, backbone):
        return backbone

    @nn.compact
    def __call__(self, stages, train=False):
        return [x * self.param("scale", nn.initializers.constant(self.gain), ()) for x in stages]

@dataclasses.dataclass(frozen=True)
class Flat:
    def build(self, spec, num_classes, box_loss):
        return FlatHead()

class FlatHead(nn.Module):
    def candidates(self, features, extents):
        return Candidates(features[0][:, 0, :, :5], features[0][:, 0, :, :2])
"""


@pytest.fixture
def configure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PARTS)
    usual = "model.backbone.kind=mine.py:Patches model.pyramid.first_level=4 data.tile=96,96 data.classes=a,b"
    return lambda name, *more: load_config(f"{name}:demo", [*usual.split(), *more])[0]


@pytest.mark.parametrize("name", ["faster_rcnn_obb", "retinanet"])
def test_a_backbone_with_one_stride_trains_under_a_shipped_head(configure, name):
    config = configure(name)
    step = build_train_step(config)
    state = jax.eval_shape(step.initial_state, variable_shapes(step.model))
    after, _ = jax.eval_shape(step.__call__, state, *networks.step_arguments(networks.noise_batch(config)))
    trained = [path for path in state["optimizer"]["momentum"] if path.startswith("backbone")]
    assert after == state and trained == ["backbone/patches/kernel"]


def test_a_users_neck_has_its_own_keys_and_is_kept_with_the_run(configure, tmp_path):
    config = configure("retinanet", "model.pyramid.kind=mine.py:Through", "model.pyramid.gain=2")
    assert set(config.model.pyramid) == {"kind", "channels", "first_level", "gain"}
    workdir = Workdir(tmp_path / "run")
    workdir.write_config(config)
    with pytest.raises(InputError, match="--trust-code"):
        workdir.open_config(trust_code=False)
    model = build_model(workdir.open_config(trust_code=True))
    assert model.pyramid.gain == 2 and list(variable_shapes(model)["params"]["pyramid"]) == ["scale"]


def test_a_derived_tile_suits_the_backbone(configure, tmp_path):
    generate_dataset(tmp_path / "data", 2)
    config = configure("retinanet", "data.tile=()", "data.classes=()", "augment.crop=-1")
    config = resolve_config(config, open_dataset(tmp_path / "data", ["train"]))
    assert config.data.tile == (192, 192) and config.augment.crop == 192


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.tile=128,96", "needs multiples of 48"),
        ("model.pyramid.first_level=3", r"strides are \(16,\), and the pyramid needs 8"),
        ("model.backbone.side=8", r"gives \[\(24, 24, 8\)\], and its spec promises \[\(12, 12, 8\)\]"),
        ("model.kind=mine.py:Flat", r"Give \[B, R, 1 or classes, 5\]"),
    ],
)
def test_misfits_name_their_remedy(configure, override, message):
    with pytest.raises(InputError, match=message):
        variable_shapes(build_model(configure("retinanet", override)))


def test_cell_centres_are_x_and_y_row_by_row():
    centres = FeatureSpec((4, 8), (1, 1), (2.0, 4.0)).centres(1, (2, 3))
    np.testing.assert_array_equal(centres, [[4, 4], [12, 4], [20, 4], [4, 12], [12, 12], [20, 12]])
