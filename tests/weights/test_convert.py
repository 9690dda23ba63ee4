"""What `convert` takes from a checkpoint, and what it refuses."""

import jax
import numpy as np
import pytest
import safetensors.numpy

from data_pipeline.errors import InputError
from jaxrot.checkpoints.saved_steps import restore_variables
from jaxrot.checkpoints.weights.mmrotate.stored_config import parse_stored_config
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.cli import main
from tests.weights.recordings import checkpoint, convert, imported

SIZES = ("backbone.depth=18", "backbone.width=8", "pyramid.channels=16", "retinanet.width=16", "retinanet.depth=2")


def edited(name, old, new):
    file = checkpoint(name)
    assert old in file.meta["config"]
    file.meta["config"] = file.meta["config"].replace(old, new)
    return file


def test_the_stored_config_tells_hrsc_from_dota():
    hrsc, dota = imported("redet_hrsc")[0], imported("roi_transformer")[0]
    assert (hrsc.model.roi.stage1.stds[4], hrsc.model.roi.stage2.stds[4]) == (0.1, 0.05)
    assert (dota.model.roi.stage1.stds[4], dota.model.roi.stage2.stds[4]) == (1.0, 0.5)
    assert (hrsc.data.fit, hrsc.data.tile, hrsc.data.protocol) == (True, (512, 800), "hrsc2016")
    assert (dota.data.fit, dota.data.tile, dota.data.gap) == (False, (1024, 1024), 200)
    assert hrsc.model.roi.adaptive_grid and hrsc.model.rpn.keep_empty
    assert (hrsc.model.roi.mmcv_offset, hrsc.model.roi.mmcv_blend) == (True, True)
    assert hrsc.data.classes == ("plane", "baseball-diamond", "bridge")
    assert hrsc.model.backbone.weights == "none"


def test_overrides_win_over_the_checkpoint():
    config, _ = convert(checkpoint("retinanet"), "retinanet", "data.classes=a,b,c", "predict.nms=0.4")
    assert (config.data.classes, config.predict.nms, config.predict.max_detections) == (("a", "b", "c"), 0.4, 50)


@pytest.mark.parametrize("classes", [("a", "b"), ("a", "b", "A"), "abc"])
def test_class_names_must_match_the_outputs(classes):
    file = checkpoint("retinanet")
    file.meta["CLASSES"] = classes
    with pytest.raises(InputError, match=r"scores 3 classes.*--config\.data\.classes"):
        convert(file, "retinanet")


@pytest.mark.parametrize(
    ("name", "spec", "message"),
    [
        ("redet_hrsc", "roi_transformer", "holds ReDet.*--config=redet"),
        ("redet_hrsc", "rebidet_sa3_eas", "model.roi.stages=3"),
        ("roi_transformer", "retinanet", "holds RoI Transformer.*--config=roi_transformer"),
        ("oriented_rcnn", "faster_rcnn_obb", "holds Oriented R-CNN.*--config=oriented_rcnn"),
        ("gliding_vertex", "oriented_rcnn", "holds Gliding Vertex.*--config=gliding_vertex"),
        ("retinanet", "retinanet_constraint", "holds RetinaNet.*anchors=R"),
    ],
)
def test_the_config_of_another_model_is_refused(name, spec, message):
    with pytest.raises(InputError, match=message):
        convert(checkpoint(name), spec)


@pytest.mark.parametrize(
    ("tensor", "message"), [("rbbox_head.fc_cls.bias", "original ReDet"), ("conv1.weight", "parts are conv1")]
)
def test_a_file_of_another_model_is_refused(tensor, message):
    with pytest.raises(InputError, match=message):
        convert(checkpoint("retinanet")._replace(tensors={tensor: np.ones(3)}, meta={}), "redet")


def test_a_faster_rcnn_is_not_taken_for_an_oriented_rcnn():
    file = checkpoint("gliding_vertex")
    tensors = {name: x for name, x in file.tensors.items() if "fc_fix" not in name and "fc_ratio" not in name}
    with pytest.raises(InputError, match="can be converted"):
        convert(file._replace(tensors=tensors, meta={}), "oriented_rcnn")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("angle_range='le90'", "angle_range='oc'", "bbox_coder.angle_range='oc'"),
        ("style='pytorch'", "style='caffe'", "model.backbone.style='caffe'"),
        ("clockwise=True", "", "clockwise=False"),
        ("to_rgb=True", "to_rgb=False", r"mean=\(123.675"),
        ("depth=18", "depth=19", "model.backbone.depth is 19"),
        ("depth=18", "depth='deep'", "stored config is not MMRotate's"),
    ],
)
def test_settings_that_would_give_other_answers_are_refused(old, new, message):
    with pytest.raises(InputError, match=message):
        convert(edited("roi_transformer", old, new), "roi_transformer")


def test_an_early_name_for_le90_is_refused_until_a_flag_corrects_it():
    file = edited("roi_transformer", "'le90'", "'v3'")
    with pytest.raises(InputError, match=r"bbox_coder\.angle_range='v3'.*--stored=angle_range=le90"):
        convert(file, "roi_transformer")
    config, _ = convert(file, "roi_transformer", "model.dtype=float32", stored=["angle_range=le90"])
    assert config.to_dict() == imported("roi_transformer")[0].to_dict()


@pytest.mark.parametrize(("override", "message"), [("range=le90", "no such key"), ("angle_range", "no value")])
def test_a_correction_that_would_do_nothing_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        convert(checkpoint("roi_transformer"), "roi_transformer", stored=[override])


def test_a_file_of_1x_gives_its_own_settings_and_classes():
    config = imported("redet_1x")[0]
    assert (config.model.roi.stage1.stds[4], config.model.roi.stage2.stds[4]) == (0.1, 0.05)
    assert (config.data.fit, config.data.tile, config.predict.nms) == (False, (1024, 1024), 0.1)
    assert config.data.classes == ("plane", "baseball-diamond", "bridge")
    assert config.model.roi.adaptive_grid and not config.model.rpn.keep_empty


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("roi_transformer_1x", {"roi.stage2.stds": (0.05, 0.05, 0.1, 0.1, 0.05), "roi.mmcv_blend": False}),
        ("oriented_rcnn_1x", {"rpn.nms": 0.8, "roi.mmcv_offset": True}),
        ("gliding_vertex_1x", {"gliding.least_area": True, "roi.adaptive_grid": True}),
        ("csl_1x", {"csl.anchors": "mmrotate_le90", "csl.match": "auto"}),
        ("retinanet_oc_1x", {"retinanet.anchors": "mmrotate_oc", "retinanet.project": False}),
    ],
)
def test_the_other_detectors_of_1x_convert(name, values):
    assert {key: imported(name)[0].model[key] for key in values} == values


OWN_PARTS = """
import dataclasses
from jaxrot.models.backbones.resnet import ResNetConfig
from jaxrot.models.backbones.resnet.mmrotate import MMRotateResNet
from jaxrot.models.heads.retinanet import RetinaNetConfig
from jaxrot.models.heads.retinanet.mmrotate import RetinaNet, tower_layers

class Towers(RetinaNet):
    title, marks, first, layers = "Towers", (r"towers\\..*",), "towers", tower_layers("", "towers.")

class Trunk(MMRotateResNet):
    def layer(self, ours):
        return super().layer(ours).replace("backbone.", "trunk.")

@dataclasses.dataclass(frozen=True)
class Head(RetinaNetConfig):
    def mmrotate(self):
        return (Towers,)

@dataclasses.dataclass(frozen=True)
class Backbone(ResNetConfig):
    def mmrotate(self):
        return (Trunk,)
"""


def test_a_users_own_parts_describe_their_own_counterparts(tmp_path):
    (tmp_path / "own.py").write_text(OWN_PARTS)
    file = edited("retinanet", "bbox_head=", "towers=")
    names = {name: name.replace("bbox_head.", "towers.").replace("backbone.", "trunk.") for name in file.tensors}
    file = file._replace(tensors={names[name]: value for name, value in file.tensors.items()})
    parts = f"model.kind={tmp_path}/own.py:Head", f"model.backbone.kind={tmp_path}/own.py:Backbone"
    jax.tree.map(np.testing.assert_array_equal, convert(file, "retinanet", *parts)[1], imported("retinanet")[1])


def test_weights_for_bgr_images_read_the_channels_in_reverse():
    file = edited("retinanet", "to_rgb=True", "to_rgb=False")
    for values in ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]):
        file.meta["config"] = file.meta["config"].replace(str(values), str(values[::-1]))
    kernel = convert(file, "retinanet")[1]["params"]["backbone"]["stem_conv"]["kernel"]
    np.testing.assert_array_equal(kernel[:, :, 0], file.tensors["backbone.conv1.weight"][:, 2].transpose(1, 2, 0))


def test_the_stored_config_is_parsed_and_never_run(tmp_path):
    call, model = f"open({str(tmp_path / 'ran')!r}, 'w')", "model = dict(type='A', heads=[dict(stds=[1, -2.5])])"
    assert parse_stored_config(f"{call}\n{model}") == {"model.type": "A", "model.heads.0.stds": (1, -2.5)}
    for text in (f"model = dict(type={call})", "model = (", "model = " + "[" * 10_000, model + " " * 10**6, None):
        assert parse_stored_config(text) == {}
    assert not (tmp_path / "ran").exists()


def test_a_file_without_metadata_becomes_a_work_directory(tmp_path, capsys):
    source, workdir = tmp_path / "model.safetensors", Workdir(tmp_path / "run")
    safetensors.numpy.save_file(checkpoint("retinanet").tensors, source)
    words = ["convert", "--config=retinanet", f"--from={source}", f"--workdir={workdir.path}"]
    assert main([*words, *(f"--config.model.{size}" for size in SIZES)]) == 0
    messages = capsys.readouterr().err
    assert "does not name its classes" in messages and "holds no readable config" in messages
    assert workdir.read_config().data.classes == ("class0", "class1", "class2")
    jax.tree.map(np.testing.assert_array_equal, restore_variables(workdir)[0], imported("retinanet")[1])

    assert main(words) == 2
    assert "already holds" in capsys.readouterr().err


def test_a_redet_of_one_class_without_metadata_must_be_told_its_angles_scale():
    file = checkpoint("redet_hrsc")
    tensors = {name: value[:2] if ".fc_cls." in name else value for name, value in file.tensors.items()}
    with pytest.raises(InputError, match=r"HRSC2016's scale or on DOTA's.*stage1\.stds="):
        convert(file._replace(tensors=tensors, meta={}), "redet")


def test_a_refused_file_leaves_no_folder(tmp_path, capsys):
    assert main(["convert", "--config=redet", f"--from={tmp_path / 'no.pth'}", f"--workdir={tmp_path / 'run'}"]) == 2
    assert "no.pth: there is no such file" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
