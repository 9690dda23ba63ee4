"""Which settings and layers a new run takes from trained weights. Only the models' shapes are built."""

import logging

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from data_pipeline.dataset import Scene
from data_pipeline.errors import InputError
from jaxrot.checkpoints.exports import export_variables
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.loading import load_config
from jaxrot.models.build import build_model, variable_shapes
from jaxrot.models.heads.two_stage import TwoStageConfig
from jaxrot.parts import ClassLayout
from jaxrot.training.class_weights import carry_classes
from jaxrot.training.finetune import load_trained
from jaxrot.training.inheritance import box_coding, inherit, inherit_values
from tests.data_pipeline.writers import raster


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
    quirks = ("model.roi.mmcv_offset", "model.roi.mmcv_blend", "model.roi.adaptive_grid", "model.rpn.keep_empty")
    converted = small("redet", *(f"{key}=true" for key in quirks), "model.rpn.ratios=1,3")
    converted.model.roi.stage2.stds = converted.model.roi.stage3.stds = (1.0,) * 5  # It has no third stage.
    config, _ = load_config("rebidet_sa3_eas", ["model.rpn.scales=2"])
    config = inherit(config, converted, chosen={"model.rpn.scales"})
    assert (config.model.rpn.ratios, config.model.rpn.scales) == ((1, 3), (2,))
    assert config.model.roi.stage2.stds == (1.0,) * 5 != config.model.roi.stage3.stds
    assert all(config[key] for key in quirks)
    assert (config.model.backbone.weights, config.model.backbone.frozen_stages) == ("none", -1)
    assert config.model.roi.stages == 3 and config.data.classes == ()


def test_retinanet_inherits_its_anchors():
    config = inherit(load_config("retinanet")[0], small("retinanet", "model.retinanet.anchors=R"))
    assert config.model.retinanet.anchors == "R"


def test_the_same_classes_keep_their_layers_and_an_added_stage_starts_afresh(source, caplog):
    with caplog.at_level(logging.INFO, "jaxrot"):
        assert fresh_modules(small("redet:demo", "model.roi.stages=3"), source, 2) == {"head/stages_2"}
    assert "afresh: head/stages_2/boxes, head/stages_2/classes, head/stages_2/fc1" in caplog.text


def test_wholly_other_classes_start_only_the_layers_that_depend_on_them_afresh(source):
    expected = {"head/stages_0/classes", "head/stages_1/classes", "head/stages_1/boxes"}
    assert fresh_modules(small("redet:demo", "data.classes=c,d"), source, 3) == expected


def with_a_class_added(workdir, spec):
    """The heads' variables: random ones for (a, b, c d), and what (C_D, new, a, newer) makes of them and of zeros."""
    random = np.random.default_rng(0)
    before, after = small(spec, "data.classes=a,b,c d"), small(spec, "data.classes=C_D,new,a,newer")
    trained = jax.tree.map(lambda x: random.normal(size=x.shape).astype(x.dtype), filled(before, 0))
    workdir.write_config(before)
    export_variables(workdir, trained)
    after.train.init_from = str(workdir.path)
    return trained["params"]["head"], load_trained(after, filled(after, 0))["params"]["head"]


def test_a_cascade_scores_and_refines_its_old_classes_as_before(workdir):
    old, new = (head["stages_1"] for head in with_a_class_added(workdir, "redet:demo"))
    x = np.random.default_rng(1).normal(size=(50, len(old["classes"]["kernel"])))
    was, now = ({name: x @ s[name]["kernel"] + s[name]["bias"] for name in ("classes", "boxes")} for s in (old, new))
    np.testing.assert_allclose(now["classes"][:, [0, 2, 4]], was["classes"][:, [2, 0, 3]])
    np.testing.assert_allclose(now["boxes"].reshape(50, 4, 5)[:, [0, 2]], was["boxes"].reshape(50, 3, 5)[:, [2, 0]])
    assert (now["classes"][:, 1] < was["classes"][:, :3].max(axis=1) + np.log(0.01)).all()
    assert not now["boxes"].reshape(50, 4, 5)[:, [1, 3]].any()


def test_each_of_retinanets_anchors_keeps_its_old_classes(workdir):
    old, new = (head["class_tower"]["output"] for head in with_a_class_added(workdir, "retinanet:demo"))
    for name in old:
        for anchor in range(len(old["bias"]) // 3):
            np.testing.assert_array_equal(new[name][..., 4 * anchor], old[name][..., 3 * anchor + 2])
            np.testing.assert_array_equal(new[name][..., 4 * anchor + 2], old[name][..., 3 * anchor])
            assert not new[name][..., 4 * anchor + 1].any()


def test_the_exact_head_keeps_its_old_classes_in_every_layer(workdir):
    old, new = map(flatten_dict, with_a_class_added(workdir, "exact_sa3"))
    grown = [path for path in old if old[path].shape != new[path].shape]
    assert {path[-2] for path in grown} == {"classes", "shifts", "shapes"}
    for path in grown:
        each = {"shifts": 2, "shapes": 3}.get(path[-2], 1)
        np.testing.assert_array_equal(new[path][..., :each], old[path][..., 2 * each : 3 * each])
        np.testing.assert_array_equal(new[path][..., 2 * each : 3 * each], old[path][..., :each])


def test_a_users_head_with_one_output_a_class_declares_nothing():
    fresh, trained = ({("params", "head", "classes", "bias"): np.array(v)} for v in ([0.0] * 3, [1.0, 2.0]))
    before, after = (small("examples/centre_config.py", f"data.classes={names}") for names in ("a,b", "b,c,a"))
    after.model.head.side = 16.0
    assert [each.tolist() for each in carry_classes(after, before, fresh, trained).values()] == [[2, 0, 1]]


def test_a_layer_whose_order_is_not_declared_starts_afresh(source, monkeypatch, caplog):
    monkeypatch.setattr(TwoStageConfig, "class_layers", (("*/classes", ClassLayout(before=1)),))
    assert "head/stages_1/boxes" in fresh_modules(small("redet:demo", "data.classes=b,a"), source, 3)
    assert "stages_1/boxes/kernel" in caplog.text
    path = ("params", "head", "stages_0", "classes", "bias")
    after = small("redet:demo", "data.classes=b,c,a")
    carried = carry_classes(after, small(), {path: np.zeros(4)}, {path: np.array([9.0, 1.0, 2.0])})
    assert carried[path].tolist() == [9, 2, 0, 1]


def test_another_backbone_is_refused_with_the_setting_that_would_fit(source):
    width = source.read_config().model.backbone.width
    with pytest.raises(InputError, match=rf"--config\.model\.backbone\.width={width}\."):
        fresh_modules(small("redet:demo", f"model.backbone.width={2 * width}"), source, 1)


def test_the_box_coder_the_upsampling_and_the_scale_are_inherited():
    source = small("retinanet_constraint", "loss.name=l1", "data.resolution=0.3", "model.retinanet.norm_groups=4")
    config = inherit(load_config("retinanet:cpu")[0], source)
    assert (box_coding(config), config.model.pyramid.upsample) == ("opencv", "bilinear")
    assert (config.data.scales, config.data.resolution) == ((800 / 600,), 0.3)
    assert (config.model.pyramid.extra_levels, config.model.retinanet.norm_groups) == ("on_pyramid", 4)
    assert inherit(load_config("retinanet:cpu")[0], source, {"data.object_size"}).data.scales == ()


def test_the_coder_is_the_one_that_the_sources_loss_imposed():
    source = small("retinanet_constraint")
    assert source.loss.coder == "opencv" and inherit(load_config("retinanet")[0], source).loss.coder == "le90"


def test_a_fitted_models_scale_is_its_tile():
    config = inherit(load_config("rebidet_sa3_eas_hrsc:cpu")[0], small("rebidet_sa3_eas_hrsc"))
    assert config.data.tile == (512, 800)


def test_anchors_that_were_not_clustered_stay_so():
    config = inherit(load_config("retinanet_constraint_hrsc:cpu")[0], small("retinanet"))
    assert (config.model.retinanet.ratios, config.model.retinanet.clusters) == ((), 0)


@pytest.mark.parametrize(
    ("spec", "layers"),
    [("redet:demo", {"head/stages_0/boxes", "head/stages_1/boxes"}), ("retinanet:demo", {"head/box_tower/output"})],
)
def test_a_loss_that_imposes_another_coder_starts_the_box_layers_afresh(workdir, spec, layers):
    workdir.write_config(small(spec))
    export_variables(workdir, filled(small(spec), 1))
    assert fresh_modules(inherit(small(spec, "loss.name=rsdet"), small(spec)), workdir, 3) == layers


@pytest.mark.parametrize(("fitted", "used"), [((40.0, 1700.0), (0.0, 2000.0)), ((0.0, 0.4), (0.0, 0.4))])
def test_the_stretch_is_kept_for_values_of_the_same_kind(fitted, used):
    config = small("redet:demo", f"data.stretch={(fitted,) * 3}")
    inherit_values(config, small(), small("redet:demo", "data.stretch=((0.0, 2000.0),)"), [])
    assert set(config.data.stretch) == {used}


def test_bands_that_could_be_either_must_be_chosen(tmp_path):
    four, three = (
        [Scene("a", raster(tmp_path / f"{count}.tif", np.ones((count, 8, 8), np.uint16)), 8, 8, None)]
        for count in (4, 3)
    )
    source = small("redet:demo", "data.bands=4,1,2")
    with pytest.raises(InputError, match=r"--config\.data\.bands=4,1,2"):
        inherit_values(small(), small(), source, four)
    inherit_values(small(), small(), source, three)
    inherit_values(small(), small("redet:demo", "data.bands=1,2,3"), source, four)
