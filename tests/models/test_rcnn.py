"""Oriented R-CNN's and Gliding Vertex's heads. tests/weights compares them with MMRotate's."""

import functools

import jax
import numpy as np
import pytest

from data_pipeline.errors import InputError
from jaxrot import geometry
from jaxrot.config.loading import load_config
from jaxrot.models.build import build_model, variable_shapes
from jaxrot.models.heads.two_stage.roi_stage import Examples
from jaxrot.ops.structures import KEYS_PER_IMAGE, Targets
from tests.geometry.oracles import polygon_iou

NAMES = ("oriented_rcnn", "gliding_vertex")
NARROW = "model.pyramid.channels=8 model.pyramid.first_level=4 model.pyramid.extra_levels=none model.roi.hidden=8"
FEATURES = [np.random.default_rng(0).normal(size=(2, side, side, 8)).astype(np.float32) for side in (4, 2)]
EXTENTS = np.array([[64, 64], [50, 60]])


def model(spec, overrides="", classes=3):
    config, _ = load_config(spec, ["model.backbone.frozen_stages=1", *overrides.split()])
    config.model.backbone.frozen_statistics, config.data.classes = True, tuple(map(str, range(classes)))
    return build_model(config)


def narrow_head(name, overrides=""):
    """The head, and the shapes of its variables."""
    head = model(f"{name}:demo", f"{NARROW} {overrides}").head
    return head, jax.eval_shape(functools.partial(head.init, method="candidates"), jax.random.key(0), FEATURES, EXTENTS)


def total_loss(head, variables, boxes, valid):
    targets = Targets(boxes, jax.numpy.ones(valid.shape, int), valid)
    keys = jax.random.split(jax.random.key(0), (2, KEYS_PER_IMAGE))
    terms = head.apply(variables, FEATURES, EXTENTS, targets, keys, 0.5, method="losses")[0]
    return sum(term.value for term in terms.values()), terms


def test_oriented_rcnn_has_the_published_number_of_parameters():
    shapes = variable_shapes(model("oriented_rcnn", classes=15))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes["params"])) == 41_365_098


@pytest.mark.parametrize("name", NAMES)
def test_naming_the_head_gives_its_recipes_model(name):
    assert load_config("retinanet", [f"model.kind={name}"])[0].model.roi == load_config(name)[0].model.roi
    assert load_config(name, ["model.kind=two_stage"])[0].model == load_config("roi_transformer")[0].model


@pytest.mark.parametrize(
    ("name", "loss"), [("oriented_rcnn", "eas"), ("gliding_vertex", "constraint")], ids=lambda value: value
)
def test_every_layer_learns_under_a_papers_loss_and_hard_tiles_have_finite_gradients(name, loss):
    head, shapes = narrow_head(name, f"loss.name={loss}")
    random = np.random.default_rng(0)
    variables = jax.tree.map(lambda x: random.normal(0, 0.1, x.shape).astype(np.float32), shapes)
    gradient = jax.jit(jax.grad(functools.partial(total_loss, head), has_aux=True))

    boxes = np.tile(np.float32([[32, 32, 50, 30, 0.4], [16, 30, 40, 20, 0], [30, 20, 30, 30, -np.pi / 4]]), (2, 1, 1))
    valid = np.ones((2, 3), bool)
    assert all(np.any(leaf) for leaf in jax.tree.leaves(gradient(variables, boxes, valid)[0]))
    for hard in ((boxes, ~valid), (boxes * np.float32([1, 1, 1, 0, 1]), valid), (0 * boxes, valid)):
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradient(variables, *hard)))


def test_oriented_proposals_can_start_a_cascade_under_the_constraint_loss_and_be_given_room():
    head, shapes = narrow_head("oriented_rcnn", "model.roi.stages=2 loss.name=constraint model.rpn.proposals=10")
    _, terms = jax.eval_shape(functools.partial(total_loss, head), shapes, np.ones((2, 1, 5)), np.ones((2, 1), bool))
    assert "stage2_box" in terms and not any(stage.horizontal for stage in head.stages)
    found = jax.eval_shape(functools.partial(head.with_room(3).apply, method="candidates"), shapes, FEATURES, EXTENTS)
    assert found.boxes.shape == (2, 30, 1, 5)


def test_gliding_losses_are_weighted_smooth_l1_and_vanish_at_the_deltas_that_decode_to_the_object():
    stage = model("gliding_vertex", "loss.name=constraint loss.gates.schedule=none").head.stages[0]
    rois = np.tile(np.float32([30, 30, 20, 40, 0]), (1, 3, 1))  # taller than wide, which le90 would rewrite
    boxes = np.tile(geometry.quad_to_box([[32, 20], [40, 36], [32, 40], [24, 24]]), (1, 3, 1))
    exact = [0.1 / 0.1, 0, np.log(0.8) / 0.2, np.log(0.5) / 0.2, 0.5, 0.8, 0.5, 0.8, 0.5]
    deltas = np.float32([[exact, exact + np.r_[0.25, 0, 0, 0, 0.5, 0, 0, -0.1, 0.2], np.zeros(9)]])
    positive = np.array([[True, True, False]])
    examples = Examples(rois, None, boxes, positive, None, None, None)
    terms, _ = jax.jit(functools.partial(stage.apply, {}, method="box_terms"))(examples, deltas, 0.5)
    wanted = {"box": 0.25, "glides": (0.5 - 1 / 6) + 1.5 * 0.1**2, "ratio": 16 * 1.5 * 0.2**2}
    for term, value in wanted.items():
        np.testing.assert_allclose(terms[term][0], [0, value, 0], atol=1e-4)
    decoded = jax.jit(functools.partial(stage.apply, {}, method="decode"))(rois, deltas[:, :, None], EXTENTS[:1])
    assert polygon_iou(decoded[0, 0, 0], boxes[0, 0]) > 0.9999


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("gliding_vertex", "loss.name=eas", "regresses no angle.*use smooth_l1"),
        ("gliding_vertex", "loss.name=constraint loss.constraint.form=decoupled_90", "regresses no angle"),
        ("gliding_vertex", "model.roi.stages=2", "model.roi.stages is 2, but must be 1"),
        ("oriented_rcnn", "model.midpoints.stds=1,1", "must be 6 numbers"),
    ],
)
def test_what_a_head_cannot_do_is_refused(name, overrides, message):
    with pytest.raises(InputError, match=message):
        model(name, overrides)
