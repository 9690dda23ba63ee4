import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.speed import networks
from data_pipeline.errors import InputError
from jaxrot import geometry
from jaxrot.config.loading import load_config
from jaxrot.config.stored import config_from_dict
from jaxrot.losses import build_box_loss
from jaxrot.models.build import build_model, variable_shapes
from jaxrot.models.heads.retinanet import RetinaNetConfig
from jaxrot.models.heads.retinanet.anchors import FAMILIES, cell_anchors, level_anchors
from jaxrot.models.heads.retinanet.towers import Tower
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.ops.anchor_assignment import assign_anchors
from jaxrot.ops.selection import Selection, detect
from jaxrot.ops.structures import Targets
from jaxrot.target import CPU, targeting
from tests.geometry.oracles import polygon_iou, random_boxes

DEFAULTS = RetinaNetConfig()
STRIDES = (8, 16, 32, 64, 128)


def anchors_of(name, side, levels=5):
    cell = cell_anchors(FAMILIES[name], DEFAULTS.scales, DEFAULTS.angles if name == "R" else (0,))
    return jnp.concatenate([level_anchors((-(-side // s),) * 2, s, FAMILIES[name], cell) for s in STRIDES[:levels]])


def test_the_three_families_of_anchors():
    names = "mmrotate", "H", "R"
    mmrotate, upright, rotated = map(np.asarray, jax.jit(lambda: [anchors_of(name, 16, 1) for name in names])())
    assert [a.shape for a in (mmrotate, upright, rotated)] == [(4, 9, 5), (4, 21, 5), (4, 54, 5)]
    np.testing.assert_array_equal(mmrotate[:, 0, :2], [[0, 0], [8, 0], [0, 8], [8, 8]])
    np.testing.assert_allclose(mmrotate[0, [1, 3], 2:], [[40.3175, 40.3175, 0], [45.2548, 22.6274, 0]], rtol=1e-5)
    np.testing.assert_array_equal(upright[1, ::3, 2:4] / 8, [(4, 4), (6, 3), (3, 6), (7, 2), (2, 6), (2, 10), (9, 2)])
    np.testing.assert_array_equal(upright[1, 0, :2], [9.5, 1.5])
    np.testing.assert_allclose(rotated[1, 19], [12, 4, 32 * 3**0.5, 32 / 3**0.5, math.radians(-75)], rtol=1e-6)
    assert jax.eval_shape(lambda: anchors_of("R", 1024)).shape == (21824, 54, 5)


def plain_assignment(overlap, valid, rescue, positive_iou=0.5, negative_iou=0.4):
    """From IoUs [N, M], each anchor's object, or -1 for negative and -2 for ignored."""
    overlap = np.where(valid[:, None], overlap, 0)
    best = overlap.max(0)
    label = np.where(best >= positive_iou, overlap.argmax(0), np.where(best < negative_iou, -1, -2))
    for slot, row in enumerate(overlap if rescue else ()):
        label[(row == row.max()) & (row > 0)] = slot
    return label


@pytest.mark.parametrize(
    ("family", "side", "rescue"), [("R", 296, False), ("mmrotate", 296, True), ("mmrotate", 360, True)]
)
def test_assignment_is_that_of_the_full_overlap_matrix(target, family, side, rescue):
    rng = np.random.default_rng(0)
    anchors = np.asarray(jax.jit(lambda: anchors_of(family, side))())
    boxes = np.stack([random_boxes(rng, 30, 296, sides) for sides in ((2, 60), (10, 400), (10, 60))])
    boxes[0, 0], boxes[0, 1, 2:4], boxes[0, 2, :2], boxes[0, 4] = (150, 150, 280, 2, 0.7), 0, -900, boxes[0, 3]
    valid = rng.random((3, 30)) < [[0.9], [0.8], [0]]
    valid[0, :5], boxes[~valid] = True, np.nan
    found = jax.jit(functools.partial(assign_anchors, positive_iou=0.5, negative_iou=0.4, rescue=rescue))(
        anchors, boxes, valid
    )
    labels = np.where(found.positive, found.index, np.where(found.negative, -1, -2))
    for image in range(3):
        overlap = np.asarray(geometry.pairwise_iou(boxes[image], anchors.reshape(-1, 5)))
        differing = labels[image] != plain_assignment(overlap, valid[image], rescue)
        # Rounding may break a tie between an object's best anchors, and nothing else.
        nearly_best = (overlap > overlap.max(1, keepdims=True) * (1 - 1e-5)).any(0)
        assert not (differing & ~(rescue & nearly_best)).any() and differing.sum() < 0.01 * len(differing)
    assert set(labels[0]) >= {-1, -2} and (labels[1] >= 0).sum() > 20 and (labels[2] == -1).all()
    assert (0 in labels[0]) == rescue and not {1, 2} & set(labels[0])  # the sliver; the empty and the distant box


def test_a_million_anchors_and_3000_objects_need_no_overlap_matrix():
    assignment = jax.jit(lambda boxes, valid: assign_anchors(anchors_of("R", 1024), boxes, valid, 0.5, 0.4, True))
    boxes = random_boxes(np.random.default_rng(0), 3000, 1024, (12, 50))[None]
    with targeting(CPU):
        compiled = assignment.lower(boxes, np.ones((1, 3000), bool)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 200e6  # the matrix would take 14 GB
    found = compiled(boxes, np.arange(3000)[None] % 100 == 99)
    assert set(np.asarray(found.index)[np.asarray(found.positive)]) == set(range(99, 3000, 100))


def values(means):
    return {name: mean.value for name, mean in means.items()}


def build(loss="l1", classes=2, **fields):
    settings = RetinaNetConfig(**{"levels": 2, "depth": 1, "width": 8, **fields})
    return settings.build(FeatureSpec(STRIDES, (8,) * 5, (0.5,) * 5), classes, build_box_loss(name=loss))


def inputs():
    rng = np.random.default_rng(1)
    features = [np.float32(rng.normal(size=(2, 64 // stride, 64 // stride, 8))) for stride in STRIDES[:2]]
    boxes = np.float32([[[21, 23, 40, 19, 0.3], [44, 41, 37, 30, -1.2], [0, 0, 1, 1, 0]]] * 2)
    targets = Targets(boxes, np.int32([[1, 0, 0]] * 2), np.array([[True, True, False], [False] * 3]))
    return features, np.full((2, 2), 64), targets


def random_parameters(head, features):
    rng = np.random.default_rng(2)
    shapes = jax.eval_shape(head.init, jax.random.key(0), features)
    return jax.tree.map(lambda leaf: np.float32(rng.normal(0, 0.1, leaf.shape)), shapes)


@pytest.mark.parametrize("fields", [{}, {"match": "enclosing"}, {"task": "horizontal"}])
def test_losses_are_those_of_a_plain_loop_over_the_anchors(target, fields):
    head, (features, extents, targets) = build(**fields), inputs()
    variables = random_parameters(head, features)

    @jax.jit
    def run(variables):
        return head.apply(variables, features), head.apply(
            variables, features, extents, targets, None, 0.0, method="losses"
        )

    levels, means = run(variables)
    found, diagnostics = map(values, means)
    anchors = np.concatenate([level[0] for level in levels]).reshape(-1, 5)
    logits, deltas = (np.concatenate([level[k] for level in levels], axis=1) for k in (1, 2))
    boxes = targets.boxes[0]
    upright = np.asarray(jax.jit(lambda: geometry.rect_to_box(geometry.enclosing_rect(boxes)))())
    overlap = polygon_iou((upright if fields else boxes)[:, None], anchors).round(6)
    owner = np.stack([plain_assignment(overlap, valid, rescue=True) for valid in targets.valid])

    truth = (owner >= 0)[..., None] & (targets.labels[0][owner][..., None] == np.arange(2))
    right = np.where(truth, 1, 0) + np.where(truth, -1, 1) / (1 + np.exp(np.float64(logits)))
    focal = -np.where(truth, 0.25, 0.75) * (1 - right) ** 2 * np.log(right)
    (chosen,) = np.nonzero(owner[0] >= 0)
    wanted = jax.jit(geometry.BoxCoder().encode)(
        anchors[chosen], (upright if head.settings.horizontal else boxes)[owner[0, chosen]]
    )
    normaliser = len(chosen) + 1  # the empty image counts as one
    assert len(chosen) > 2 and diagnostics["positives"] == len(chosen) / 2
    assert found["class"] == pytest.approx(focal[owner != -2].sum() / normaliser, rel=1e-4)
    assert found["box"] == pytest.approx(np.abs(deltas[0, chosen] - wanted).sum() / normaliser, rel=1e-4)
    assert diagnostics["train_score"] == pytest.approx(right[truth].mean(), rel=1e-4)
    decoded = np.asarray(jax.jit(geometry.BoxCoder().decode)(anchors[chosen], deltas[0, chosen]))
    objects = (upright if head.settings.horizontal else boxes)[owner[0, chosen]]
    assert diagnostics["train_iou"] == pytest.approx(polygon_iou(decoded, objects).mean(), rel=1e-3)


def test_the_constraint_head_ignores_padding_and_logs_its_gates():
    head, (features, extents, targets) = build("constraint", anchors="R", norm_groups=2), inputs()
    variables = random_parameters(head, features)

    def total(variables, targets, progress):
        terms, diagnostics = map(
            values, head.apply(variables, features, extents, targets, None, progress, method="losses")
        )
        return sum(terms.values()), diagnostics

    run = jax.jit(jax.value_and_grad(total, has_aux=True))
    (_, early), gradients = clean = run(variables, targets, 0.0)
    assert all(np.isfinite(leaf).all() and leaf.any() for leaf in jax.tree.leaves(gradients))
    assert 0 < early["centre_gate_closed"] < 1 and run(variables, targets, 0.9)[0][1]["centre_gate_closed"] == 0
    junk = targets._replace(boxes=np.where(targets.valid[..., None], targets.boxes, np.float32(np.nan)))
    jax.tree.map(np.testing.assert_array_equal, run(variables, junk, 0.0), clean)


@pytest.mark.parametrize("task", ["oriented", "horizontal"])
def test_detect_decodes_the_anchor_that_fires(task):
    head = build(task=task, depth=0, candidates=2)
    features = [np.zeros((3, 128 // stride, 128 // stride, 1), np.float32) for stride in STRIDES[:2]]
    features[1][:2, 2, 6] = features[0][2, ::8, ::8] = 1  # the second image's content ends before that cell
    variables = jax.tree.map(np.zeros_like, random_parameters(head, features))
    classes, boxes = (variables["params"][tower]["output"] for tower in ("class_tower", "box_tower"))
    classes["bias"][:], classes["kernel"][1, 1, 0, 3 * 2 + 1] = -9, 10  # the fourth anchor's second class
    boxes["bias"].reshape(9, -1)[3] = [0.1, 0, 0, math.log(0.5), 0.4][: 4 if head.settings.horizontal else 5]
    extents = np.array([[128, 128], [128, 32], [128, 128]])
    candidates = jax.jit(functools.partial(head.apply, method="candidates"))(variables, features, extents)
    found = jax.jit(jax.vmap(functools.partial(detect, selection=Selection(0.05, 0.1, 200, 20))))(candidates)
    assert found.valid.sum(1).tolist() == [1, 0, 2] and found.capped.tolist() == [False, False, True]
    width = 64 * 2**0.5
    np.testing.assert_allclose(
        found.boxes[0, 0], [96 + width / 10, 32, width, width / 4, 0 if head.settings.horizontal else 0.4], 1e-5
    )
    assert found.labels[0, 0] == 1 and found.scores[0, 0] == pytest.approx(1 / (1 + math.exp(-1)))


def test_the_head_has_mmrotates_parameters_and_starts_at_its_prior():
    features = [np.zeros((1, 1, 1, 256), np.float32)]
    shapes = jax.eval_shape(build(classes=15, depth=4, width=256).init, jax.random.key(0), features)
    tower, outputs = 4 * (9 * 256 + 1) * 256, (9 * 256 + 1) * 9 * (15 + 5)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == 2 * tower + outputs
    logits = jax.jit(lambda key: build(depth=0).init_with_output(key, features)[0][0][1])(jax.random.key(0))
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), 0.01, rtol=1e-5)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"anchors": "r"}, "mmrotate, .*, H, R"),
        ({"anchors": "R", "task": "horizontal"}, "must be 'H'"),
        ({"norm_groups": 3}, "multiple of norm_groups"),
        ({"levels": 6}, "1, 2, 3, 4, 5"),
    ],
)
def test_wrong_fields_name_the_remedy(fields, message):
    with pytest.raises(InputError, match=message):
        load_config("retinanet", [f"model.retinanet.{key}={value}" for key, value in fields.items()])


@pytest.mark.parametrize(("width", "groups"), [(16, 2), (16, 8), (48, 4)])
def test_a_steerable_towers_hidden_features_turn_with_its_input_whatever_its_weights(width, groups):
    tower = Tower(2, width, groups, steerable=True, field_norm=True, outputs=1, bias=0.0, dtype=jnp.float32)
    x = np.random.default_rng(0).normal(size=(1, 7, 7, 8)).astype(np.float32)

    def turn(features):
        fields = np.rot90(features, axes=(1, 2)).reshape(1, 7, 7, -1, 8)
        return np.roll(fields, 2, axis=-1).reshape(features.shape)

    @jax.jit
    def hidden(x):
        _, state = tower.apply(random_parameters(tower, x), x, capture_intermediates=True, mutable=True)
        return state["intermediates"]["norm1"]["__call__"][0]

    np.testing.assert_allclose(hidden(turn(x)), turn(np.asarray(hidden(x))), atol=1e-5)
    assert np.std(hidden(x), axis=(1, 2)).max() > 0.01


def test_a_stored_model_keeps_its_norms_scale_for_each_channel():
    config = networks.resolved_without_data(load_config("retinanet_constraint_hrsc:cpu")[0])
    stored = config.to_dict()
    del stored["model"]["retinanet"]["field_norm"]
    for each, scales in ((config_from_dict(config.to_dict()), 8), (config_from_dict(stored, 1), 64)):
        head = variable_shapes(build_model(each))["params"]["head"]
        assert head["box_tower"]["norm0"]["scale"].shape == (scales,)
