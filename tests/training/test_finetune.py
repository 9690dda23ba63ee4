"""Which settings and layers a new run takes from trained weights. Only the models' shapes are built."""

import logging

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from data_pipeline.errors import InputError
from jaxrot.config.loading import load_config
from jaxrot.models.build import build_model, variable_shapes
from jaxrot.training.exports import export_variables
from jaxrot.training.finetune import inherit, load_trained
from jaxrot.workdir import Workdir


def small(spec="redet:demo", *overrides):
    settings = ("data.classes=a,b", "model.backbone.frozen_stages=-1", "model.backbone.frozen_statistics=false")
    return load_config(spec, [*settings, *overrides])[0]


def filled(config, value):
    shapes = variable_shapes(build_model(config))
    return jax.tree.map(lambda shape: np.full(shape.shape, value, shape.dtype), shapes)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A two-stage ReDet whose every value is 1."""
    workdir = Workdir(tmp_path_factory.mktemp("source"))
    workdir.write_config(small())
    export_variables(workdir, filled(small(), 1))
    return workdir


def fresh_modules(config, source, depth):
    config.train.init_from = str(source.path)
    variables = flatten_dict(load_trained(config, filled(config, 0)))
    return {"/".join(path[1:-1][:depth]) for path, value in variables.items() if not value.all()}


def test_what_the_weights_need_is_inherited_unless_the_user_chose_it():
    converted = small("redet", "model.roi.mmcv_offset=true", "model.roi.mmcv_blend=true", "model.rpn.ratios=1,3")
    converted.model.roi.stage2.stds = converted.model.roi.stage3.stds = (1.0,) * 5  # It has no third stage.
    config, _ = load_config("rebidet_sa3_eas", ["model.rpn.scales=2"])
    config = inherit(config, converted, chosen={"model.rpn.scales"})
    assert (config.model.rpn.ratios, config.model.rpn.scales) == ((1, 3), (2,))
    assert config.model.roi.stage2.stds == (1.0,) * 5 != config.model.roi.stage3.stds
    assert config.model.roi.mmcv_offset and config.model.roi.mmcv_blend
    assert (config.model.backbone.weights, config.model.backbone.frozen_stages) == ("none", -1)
    assert config.model.roi.stages == 3 and config.data.classes == ()


def test_retinanet_inherits_its_anchors():
    config = inherit(load_config("retinanet")[0], small("retinanet", "model.retinanet.anchors=R"))
    assert config.model.retinanet.anchors == "R"


def test_the_same_classes_keep_their_layers_and_an_added_stage_starts_afresh(source, caplog):
    with caplog.at_level(logging.INFO, "jaxrot"):
        assert fresh_modules(small("redet:demo", "model.roi.stages=3"), source, 2) == {"head/stages_2"}
    assert "afresh: head/stages_2/boxes, head/stages_2/classes, head/stages_2/fc1" in caplog.text


def test_more_classes_start_only_the_layers_that_depend_on_them_afresh(source):
    expected = {"head/stages_0/classes", "head/stages_1/classes", "head/stages_1/boxes"}
    assert fresh_modules(small("redet:demo", "data.classes=a,b,c"), source, 3) == expected


def test_another_backbone_is_refused_with_the_setting_that_would_fit(source):
    width = source.read_config().model.backbone.width
    with pytest.raises(InputError, match=rf"--config\.model\.backbone\.width={width}\."):
        fresh_modules(small("redet:demo", f"model.backbone.width={2 * width}"), source, 1)
