import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.errors import InputError
from jaxrot.config.loading import load_config
from jaxrot.config.schema import default_config
from jaxrot.config.settings import flatten
from jaxrot.config.stored import config_from_dict


def test_the_paper_recipe():
    config, name = load_config("configs/rebidet_sa3_eas.py")
    assert name == "rebidet_sa3_eas"
    assert (config.data.tile, config.data.tile[0] - config.data.gap) == ((1024, 1024), 824)
    assert (config.train.epochs, config.train.batch_size, config.train.base_learning_rate) == (12, 4, 0.01)
    assert (config.model.roi.stages, config.model.roi.sampler, config.loss.name) == (3, "dprl", "eas")


def test_a_bare_name_finds_a_shipped_config_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config, name = load_config("redet:submit")
    assert (name, config.data.train_splits, config.data.eval_split) == ("redet-submit", ("train", "val"), "test")


@pytest.mark.parametrize(
    ("override", "wanted"),
    [
        ("train.steps=7", 7),
        ("train.steps=None", None),
        ("train.learning_rate=1", 1.0),
        ("model.roi.class_aware=False", False),
        ("model.backbone.weights=hf://a/b=c", "hf://a/b=c"),
        ("data.scales=[0.5, 1]", (0.5, 1)),
        ("data.scales=0.5", (0.5,)),
        ("data.train_splits=train,val", ("train", "val")),
        ("data.classes=small-vehicle, ship", ("small-vehicle", "ship")),
        ("model.rpn.ratios=()", ()),
    ],
)
def test_overrides(override, wanted):
    assert load_config("redet:cpu", [override])[0][override.partition("=")[0]] == wanted


@pytest.mark.parametrize(
    ("spec", "override", "message"),
    [
        ("redet", "train.stepz=5", "Did you mean train.steps"),
        ("redet", "batch_size=5", "Did you mean train.batch_size"),
        ("redet", "train.steps=many", "whole number"),
        ("redet", "train.steps=0", "above 0"),
        ("redet", "train.log_every=None", "must be set"),
        ("redet", "data.tile=500,500", "multiples of 32"),
        ("redet", "data.tile=512", "2 numbers"),
        ("redet", "data.gap=1024", "less than data.tile"),
        ("redet", "model.backbone.width=12", "multiple of 8"),
        ("redet", "model.roi.sampler=best", "random, dprl, hardest"),
        ("redet:gpu", "seed=1", ":demo, :cpu, :cpu_fit or :submit"),
        ("configs/rednet.py", "seed=1", "one of: .*redet"),
    ],
)
def test_mistakes_name_their_remedy(spec, override, message):
    with pytest.raises(InputError, match=message):
        load_config(spec, [override])


def test_a_mistyped_key_in_a_file_names_its_line(tmp_path):
    path = tmp_path / "mine.py"
    lines = ["from configs import redet", "def get_config():", "  c = redet.get_config()", "  c.train.epoch = 3"]
    path.write_text("\n".join(lines))
    with pytest.raises(InputError, match=r'(?s)mine.py:4: .*Did you mean "epochs"'):
        load_config(str(path))


@given(
    st.sampled_from(sorted(flatten(default_config()))),
    st.sampled_from(["", "-1", "nan", "None", "x", "(", "{1}", "0,"]),
)
def test_any_override_is_taken_or_refused_with_its_key(key, text):
    try:
        load_config("redet", [f"{key}={text}"])
    except InputError as error:
        assert key in str(error)


def test_a_config_survives_json():
    config, _ = load_config("retinanet_constraint", ["data.stretch=((0, 9),(0, 9),(1, 8))"])
    assert config_from_dict(json.loads(json.dumps(config.to_dict()))).to_dict() == config.to_dict()
