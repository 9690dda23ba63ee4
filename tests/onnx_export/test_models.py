"""Every shipped head and backbone gives under onnxruntime what it gives under JAX."""

import json

import jax
import numpy as np
import pytest

from jaxrot.config.loading import load_config
from jaxrot.config.parts import BACKBONE, HEAD
from jaxrot.inference.onnx.graphs import _metadata, build_graphs
from jaxrot.inference.onnx.session import open_session
from jaxrot.models.build import build_model, variable_shapes

SMALL = "data.classes=a,b,c data.tile=64,96 data.gap=16 predict.window=0 predict.room=1 predict.candidates=64"
SMALL += " predict.max_detections=64 data.scales=1.0"
RCNN = "model.backbone.depth=18 model.backbone.width=8 model.pyramid.channels=8 model.pyramid.first_level=4 "
RCNN += "model.pyramid.extra_levels=none model.rpn.scales=2.0 model.rpn.proposals=40 model.roi.hidden=8"
CASES = {
    "oriented_rcnn": RCNN,
    "gliding_vertex": f"{RCNN} model.roi.adaptive_grid=True model.gliding.least_area=True",
    "retinanet_constraint": "model.backbone.depth=18 model.backbone.width=8 model.pyramid.channels=8 "
    "model.pyramid.upsample=bilinear model.retinanet.depth=1 model.retinanet.width=8 model.retinanet.norm_groups=2",
    "retinanet_convnext": "model.backbone.depths=1,1,1,1 model.backbone.widths=4,8,8,8 model.pyramid.channels=8 "
    "model.retinanet.depth=0",
    **{
        name: "model.backbone.kind=convnext model.backbone.depths=1,1,1,1 model.backbone.widths=4,8,8,8 "
        f"model.pyramid.channels=8 model.{name}.depth=0 model.{name}.width=8 model.{name}.levels=2"
        for name in ("s2anet", "r3det", "csl")
    },
    "rtmdet_r": "model.backbone.width=4 model.pyramid.channels=8 model.pyramid.first_level=4 model.rtmdet.depth=1 "
    "model.rtmdet.exponential=True",
    "auto": "data.heading=True model.backbone.stem=8 model.backbone.widths=8,16 model.backbone.depths=1,0 "
    "model.pyramid.channels=8 model.exact.stages=1 model.exact.hidden=8 model.exact.min_score=0.0 "
    "model.pyramid.first_level=2 model.exact.finest_size=20.0 augment.crop=0 model.exact.dense.channels=8 "
    "model.exact.candidates=200 model.exact.proposals=100 predict.score_threshold=0.0 model.backbone.strided=1",
}


def configured(name):
    return load_config(name, [*SMALL.split(), "model.dtype=float32", *CASES[name].split()])[0]


def drawn_variables(model):
    """Weights under which signals neither die nor blow up, and scores differ."""
    random = np.random.default_rng(0)

    def draw(path, leaf):
        if path[-1].key in ("var", "scale"):
            return random.uniform(0.8, 1.2, leaf.shape).astype(np.float32)
        inputs = leaf.size / leaf.shape[0 if path[-1].key == "weights" else -1]
        return (random.normal(size=leaf.shape) * (inputs**-0.5 if leaf.ndim > 1 else 0.1)).astype(np.float32)

    return jax.tree.map_with_path(draw, variable_shapes(model))


def test_the_cases_hold_every_shipped_part():
    configs = list(map(configured, CASES))
    assert {config[HEAD.key] for config in configs} | {"two_stage"} == set(HEAD.shipped())  # That is test_folder's.
    assert {config[BACKBONE.key] for config in configs} == set(BACKBONE.shipped())


@pytest.mark.parametrize("name", CASES)
def test_the_detections_are_the_same(name, tmp_path):
    config = configured(name)
    model = build_model(config)
    variables = drawn_variables(model)
    for file, content in build_graphs(config, variables, {})[1].items():
        (tmp_path / file).write_bytes(content)
    images, extents = np.random.default_rng(1).integers(0, 256, (1, 64, 96, 3), np.uint8), np.int32([[60, 90]])

    wanted = jax.jit(lambda *inputs: model.apply(*inputs, method="detect"))(variables, np.float32(images), extents)
    found = open_session(tmp_path / "window-64x96-room1.onnx").run(None, {"images": images, "extents": extents})
    assert wanted.valid.sum() > 3
    for ours, theirs in zip(found, jax.tree.leaves(wanted), strict=True):
        rows = np.asarray(wanted.valid) if ours.ndim > 1 else ...
        np.testing.assert_allclose(ours[rows], np.asarray(theirs)[rows], rtol=1e-3, atol=1e-3)
    np.testing.assert_array_equal(found[3], wanted.valid)


def test_the_metadata_says_whose_headings_mean_something():
    config = configured("auto")
    config.data.heading, config.data.heading_classes = True, config.data.classes[:1]
    assert json.loads(_metadata(config, (64, 96), {})["heading_classes"]) == [config.data.classes[0]]
