"""S²A-Net and R3Det. tests/weights compares them with MMRotate."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters.partial_eval import dce_jaxpr

from data_pipeline.errors import InputError
from jaxrot.config.loading import load_config
from jaxrot.losses import build_box_loss
from jaxrot.models.heads.r3det import R3DetConfig
from jaxrot.models.heads.r3det.refiner import FeatureRefinement
from jaxrot.models.heads.s2anet import S2ANetConfig
from jaxrot.models.heads.s2anet.refiner import AlignConv, OrientedConv
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.ops.direct_convolution import direct_convolve
from jaxrot.target import GPU, targeting
from tests.geometry.oracles import polygon_iou
from tests.models.test_retinanet import STRIDES, inputs, plain_assignment, values

SPEC = FeatureSpec(STRIDES, (8,) * 5, (0.5,) * 5)
HEADS = {"s2anet": S2ANetConfig(levels=1, depth=0, width=8), "r3det": R3DetConfig(levels=1, depth=0, width=8)}


def drawn(module, *arguments, **keywords):
    rng = np.random.default_rng(2)
    shapes = jax.eval_shape(lambda: module.init(jax.random.key(0), *arguments, **keywords))
    return jax.tree.map(lambda leaf: np.float32(rng.normal(0, 0.03, leaf.shape)), shapes)


def cell_boxes(rows, columns, w, h, angle):
    """A box on the centre of each cell, measured in cells: [1, rows · columns, 5]."""
    return np.float32([[(x, y, w, h, angle) for y in range(rows) for x in range(columns)]])


def test_an_aligned_convolution_turns_and_stretches_its_taps_with_the_box():
    x, layer = inputs()[0][0][:1, :6], AlignConv(jnp.float32)
    variables = drawn(layer, x, cell_boxes(6, 8, 3, 3, 0))
    kernel, run = variables["params"]["kernel"], jax.jit(functools.partial(layer.apply, variables, x))
    spread = np.zeros((5, 5, 8, 8), np.float32)
    spread[1:4, ::2] = kernel  # a box of 6 × 3 cells
    for angle, turns in ((0, 0), (math.pi / 2, -1)):
        wanted = direct_convolve(x, np.rot90(spread, turns), 1, (2, 2))
        np.testing.assert_allclose(run(cell_boxes(6, 8, 6, 3, angle)), wanted, atol=1e-5)


def test_an_oriented_filter_turns_clockwise_by_one_tap_a_channel():
    x, kernel = np.zeros((1, 3, 3, 1), np.float32), np.zeros((3, 3, 1, 2), np.float32)
    x[0, 1, 1], kernel[..., 0, 1] = 1, [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    variables = {"params": {"kernel": kernel, "bias": np.zeros(16, np.float32)}}
    filters = np.asarray(jax.jit(OrientedConv(16, jnp.float32).apply)(variables, x))[0, ::-1, ::-1]
    np.testing.assert_array_equal(filters[..., 9], [[4, 1, 2], [7, 5, 3], [8, 9, 6]])
    for turn in range(8):
        np.testing.assert_array_equal(filters[..., 8 + turn], np.rot90(filters[..., 8 + turn % 2], -(turn // 2)))
    assert not filters[..., :8].any()


@pytest.mark.parametrize(("transposed", "wanted"), [(False, [12.5, 5, 0]), (True, [26, 0, 0])])
def test_r3det_reads_a_boxs_own_centre_unless_its_weights_are_mmcvs(transposed, wanted):
    x = np.float32(10 * np.arange(4)[:, None] + np.arange(6))[None, ..., None]
    boxes = cell_boxes(4, 6, 1, 1, 0)
    boxes[0, :3, :2] = (2.5, 1), (5.7, 0), (-1.2, 2)  # between cells, within a cell of the edge, and further out
    stage = FeatureRefinement(R3DetConfig(depth=0, mmcv_transpose=transposed), SPEC, 1)
    variables = jax.tree.map(np.zeros_like, drawn(stage, 0, x, boxes))
    variables["params"]["pointwise"]["kernel"][:] = variables["params"]["class_tower"]["output"]["kernel"][1, 1] = 1
    refined, _ = jax.jit(lambda: stage.apply(variables, 0, x, boxes))()
    np.testing.assert_allclose((refined - 2 * x).ravel()[:3], wanted, atol=1e-5)


def test_each_stage_is_matched_and_scored_on_the_best_boxes_of_the_one_before():
    ious = {"refine_positive_ious": (0.45, 0.5), "refine_negative_ious": (0.3, 0.45)}
    head = dataclasses.replace(HEADS["r3det"], **ious).build(SPEC, 2, build_box_loss(name="l1", coder="oc"))
    features, extents, targets = inputs()
    features, targets = [features[0][::-1]], jax.tree.map(lambda x: x[::-1], targets)  # the objects come second
    variables = drawn(head, features, extents, method="candidates")
    apply = functools.partial(head.apply, variables, features)
    stages, means = jax.jit(lambda: (apply(method="stages"), apply(extents, targets, None, 0.0, method="losses")))()
    (stages,), (losses, diagnostics) = zip(*jax.device_get(stages), strict=True), map(values, means)

    objects = np.float32([[21, 23, 40, 19, 0.3], [44, 41, 30, 37, math.pi / 2 - 1.2]])  # with θ in (0°, 90°]
    for number, thresholds in enumerate(zip(*ious.values(), strict=True), 1):
        before, (anchors, _, deltas) = stages[number - 1], stages[number]
        best = np.arange(64), before.logits[1].reshape(64, -1).argmax(1) // 2
        prior, step = before.anchors[1 if number > 1 else ...][best], before.deltas[1].reshape(64, -1, 5)[best]
        boxes = np.hstack(
            [prior[:, :2] + prior[:, 2:4] * step[:, :2], prior[:, 2:4] * np.exp(step[:, 2:4]), (prior + step)[:, 4:]]
        )
        np.testing.assert_allclose(anchors[1, :, 0], boxes, rtol=1e-5, atol=1e-4)

        owner = plain_assignment(polygon_iou(objects[:, None], boxes), np.ones(2, bool), True, *thresholds)
        own, prior = objects[owner[owner >= 0]], boxes[owner >= 0]
        wanted = np.hstack(
            [(own - prior)[:, :2] / prior[:, 2:4], np.log(own[:, 2:4] / prior[:, 2:4]), (own - prior)[:, 4:]]
        )
        error = np.abs(deltas[1, owner >= 0] - wanted).sum()
        assert losses[f"refine{number}_box"] == pytest.approx(error / (len(own) + 1), rel=1e-4)
    assert diagnostics["positives"] == len(own) / 2 and {"first_positives", "refine1_train_iou"} <= set(diagnostics)


@pytest.mark.parametrize(("name", "loss"), [("s2anet", "constraint"), ("r3det", "eas")])
def test_the_papers_losses_train_every_layer_in_bfloat16_with_no_loop_on_a_gpu(name, loss):
    head = HEADS[name].build(dataclasses.replace(SPEC, dtype=jnp.bfloat16), 2, build_box_loss(name=loss))
    features, extents, targets = inputs()
    variables = drawn(head, features, extents, method="candidates")

    def total(variables):
        return sum(values(head.apply(variables, features, extents, targets, None, 0.9, method="losses")[0]).values())

    with targeting(GPU):
        traced = jax.jit(jax.value_and_grad(total)).trace(variables)
    value, gradients = traced.lower().compile()(variables)
    assert "while[" not in str(traced.jaxpr) and value.dtype == np.float32
    assert all(np.isfinite(leaf).all() and leaf.any() for leaf in jax.tree.leaves(gradients))


def test_s2anet_predicts_without_its_first_class_tower_and_not_from_padding():
    head = dataclasses.replace(HEADS["s2anet"], candidates=16).build(SPEC, 2, build_box_loss())
    features, extents = inputs()[0], np.array([[64, 64], [64, 8]])
    variables = drawn(head, features, extents, method="candidates")
    found = jax.jit(lambda: head.with_room(4).apply(variables, features, extents, method="candidates"))()
    assert (found.scores[..., 0] > 0).sum(1).tolist() == [64, 24] and found.boxes[1, ..., 0].max() <= 7

    traced = jax.make_jaxpr(lambda variables: head.apply(variables, features, extents, method="candidates"))(variables)
    _, used = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals))
    paths = [path for path, _ in jax.tree.leaves_with_path(variables)]
    assert {path[1].key for path, is_used in zip(paths, used, strict=True) if not is_used} == {"class_tower"}


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("s2anet", "width=12", "multiple of 8"),
        ("r3det", "refine_positive_ious=0.6,0.7", "one value for each"),
        ("r3det", "refine_negative_ious=0.7", "at most that"),
    ],
)
def test_wrong_fields_name_the_remedy(name, setting, message):
    with pytest.raises(InputError, match=message):
        load_config(name, [f"model.{name}.{setting}"])
