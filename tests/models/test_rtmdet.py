"""RTMDet-R's sizes, its assignment against a plain loop, and its losses. tests/weights compares it with MMRotate."""

import functools

import jax
import numpy as np
import pytest
import shapely
from scipy.special import expit

from data_pipeline.errors import InputError
from jaxrot import geometry
from jaxrot.config.loading import load_config
from jaxrot.losses import build_box_loss
from jaxrot.models.build import build_model, variable_shapes
from jaxrot.models.heads.rtmdet import RTMDetConfig, matching
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.ops.structures import Targets

SHAPES, STRIDES = [(8, 12), (4, 6)], (8, 16)


@pytest.mark.parametrize(
    ("size", "count"), [("tiny", 4_877_544), ("s", 8_862_156), ("m", 24_672_132), ("l", 52_266_460)]
)
def test_each_size_has_mmrotates_parameters(size, count):
    config, _ = load_config(f"rtmdet_r:{size}", ["data.classes=" + ",".join("abcdefghijklmno")])
    assert sum(leaf.size for leaf in jax.tree.leaves(variable_shapes(build_model(config))["params"])) == count


def test_variants_combine():
    config, _ = load_config("rtmdet_r:submit+l+aug")
    assert (config.model.backbone.width, config.augment.mosaic, config.data.eval_split) == (64, 1.0, "test")
    with pytest.raises(InputError, match="a size"):
        load_config("rtmdet_r:xl+submit")


def plain_matching(points, logits, boxes, targets):
    x, y, stride = map(np.float64, points)
    found, objects = (shapely.polygons(np.asarray(geometry.box_to_quad(b))) for b in (boxes, targets.boxes))
    slots = np.flatnonzero(targets.valid)
    candidates = [i for i in range(len(x)) if shapely.contains_xy(objects[slots], x[i], y[i]).any()]
    costs, votes = {}, {}
    for slot in slots:
        shared = shapely.area(shapely.intersection(found, objects[slot]))
        iou = shared / (shapely.area(found) + objects[slot].area - shared)
        for i in candidates:
            p, label = expit(np.float64(logits[i])), iou[i] * (np.arange(logits.shape[1]) == targets.labels[slot])
            entropy = -label * np.log(p) - (1 - label) * np.log(1 - p)
            distance = np.hypot(x[i] - targets.boxes[slot, 0], y[i] - targets.boxes[slot, 1]) / stride[i]
            costs[i, slot] = np.sum(entropy * (label - p) ** 2) - 3 * np.log(iou[i] + 1e-7) + 10 ** (distance - 3)
        wanted = max(int(np.sort(iou[candidates])[-13:].sum()), 1)
        for i in sorted(candidates, key=lambda i: costs[i, slot])[:wanted]:
            votes.setdefault(i, []).append(slot)
    owner = np.full(len(x), -1)
    for i, voters in votes.items():
        owner[i] = voters[0] if len(voters) == 1 else min(slots, key=lambda slot: costs[i, slot])
    return owner, sum(len(voters) > 1 for voters in votes.values())


def test_the_assignment_is_that_of_a_plain_loop(target, monkeypatch):
    monkeypatch.setattr(matching, "_PAIRS", 4 * 120)  # so that an accelerator takes chunks, the last one partly empty
    points, contested = matching.Points.of(SHAPES, STRIDES), 0
    match = jax.jit(lambda *arrays: matching.match_by_cost(points, *arrays, 13))
    for seed, share in enumerate([0.0, 0.2, 0.7, 0.7, 1.0]):
        random = np.random.default_rng(seed)
        boxes = random.uniform((-6, -6, 20, 12, -2), (6, 6, 40, 24, 2), (120, 5)).astype(np.float32)
        boxes[:, :2] += np.column_stack(points[:2])
        objects = random.uniform((0, 0, 6, 3, -1.5), (96, 64, 50, 30, 1.5), (10, 5)).astype(np.float32)
        targets = Targets(objects, random.integers(0, 3, 10), random.random(10) < share)
        logits = random.normal(-1, 2, (120, 3)).astype(np.float32)
        wanted, count = plain_matching(points, logits, boxes, targets)
        np.testing.assert_array_equal(match(logits, boxes, targets), wanted)
        contested += count
    assert contested > 3


def head_with(name):
    spec = FeatureSpec((8,), (5,), (0.5,))
    return RTMDetConfig(depth=0, exponential=True).build(spec, 1, build_box_loss(name=name))


def passing_through():
    """Variables under which a cell's five features are its log distances and its angle."""
    kernels = {"classes0": np.zeros((5, 1)), "distances0": np.eye(5)[:, :4], "angle0": np.eye(5)[:, 4:]}
    layers = {
        name: {"kernel": np.float32(x[None, None]), "bias": np.zeros(x.shape[1], "f")} for name, x in kernels.items()
    }
    return {"params": layers}


@pytest.mark.parametrize("name", ["eas", "constraint"])
def test_a_box_loss_brings_the_cells_boxes_onto_their_object(name):
    head, wanted = head_with(name), np.float32([13, 11, 30, 12, 0.5])
    targets = Targets(np.float32([[wanted, [0, 0, 1, 1, 0]]]), np.zeros((1, 2), int), np.array([[True, False]]))
    apply = functools.partial(head.apply, passing_through())

    @jax.jit
    def descend(features, rate):
        def loss(features):
            terms, diagnostics = apply([features], None, targets, None, 1.0, method="losses")
            return terms["box"].value, diagnostics["train_iou"].value

        slope, iou = jax.grad(loss, has_aux=True)(features)
        return features - rate * slope / (abs(slope).max(-1, keepdims=True) + 1e-9), iou

    features, ious = np.zeros((1, 4, 4, 5), np.float32), []
    for rate in np.linspace(0.05, 0.002, 150):
        features, iou = descend(features, rate)
        ious.append(iou)
    assert ious[0] < 0.5 and ious[-1] > 0.9


def test_cells_beyond_the_content_find_nothing():
    features, extents = np.zeros((1, 4, 4, 5), np.float32), np.int32([[8, 16]])
    found = jax.jit(functools.partial(head_with("iou").apply, method="candidates"))(
        passing_through(), [features], extents
    )
    np.testing.assert_array_equal(found.scores.reshape(4, 4), np.outer([1, 1, 0, 0], [1, 1, 1, 0]) / 2)
    np.testing.assert_allclose(found.boxes[0, 6, 0, :4], [16, 8, 16, 16])
