"""CSL's bins. tests/weights compares the rest with MMRotate."""

import functools
import math

import jax
import numpy as np
import pytest

from data_pipeline.errors import InputError
from jaxrot import geometry
from jaxrot.config.loading import load_config
from jaxrot.losses import build_box_loss
from jaxrot.models.heads.csl import CSLConfig
from jaxrot.ops.structures import Targets
from jaxrot.training.inheritance import inherit
from tests.geometry.oracles import polygon_iou
from tests.models.test_refining import SPEC
from tests.models.test_retinanet import inputs, plain_assignment, random_parameters, values


def build(loss, **fields):
    return CSLConfig(levels=1, depth=0, **fields).build(SPEC, 2, build_box_loss(**loss))


def test_the_labels_are_a_gaussian_around_the_circle(target):
    head, (features, extents, _) = build({"name": "constraint"}, stds=(1.0,) * 4 + (0.2,)), inputs()
    degrees = np.array([87.0, -31.0])  # the first one's window goes on beyond −90°
    boxes = np.float32([[[21, 23, 40, 19, math.radians(degrees[0])], [44, 41, 37, 30, math.radians(degrees[1])]]] * 2)
    targets = Targets(boxes, np.zeros((2, 2), np.int32), np.array([[True, True], [False, False]]))
    apply = functools.partial(head.apply, random_parameters(head, features), features)
    (level,), (losses, _) = jax.jit(lambda: (apply(), apply(extents, targets, None, 0.0, method="losses")))()

    anchors, logits = np.reshape(level.anchors, (-1, 5)), np.float64(level.deltas[1][0])
    owner = plain_assignment(polygon_iou(boxes[0, :, None], anchors).round(6), targets.valid[0], rescue=True)
    total = 0.0
    for anchor in np.flatnonzero(owner >= 0):
        turn = degrees[owner[anchor]] + 90 * (anchors[anchor, 2] < anchors[anchor, 3])  # from the anchor's long side
        for number, logit in enumerate(logits[anchor]):
            apart = abs(number - int((turn + 90) % 180 / 4))
            label, p = math.exp(-(min(apart, 45 - apart) ** 2) / 18), 1 / (1 + math.exp(-logit))
            entropy = -label * math.log(p) - (1 - label) * math.log(1 - p)
            total += entropy * (0.25 * label + 0.75 * (1 - label)) * (label * (1 - p) + (1 - label) * p) ** 2
    assert set(owner) >= {0, 1}
    assert values(losses)["angle"] == pytest.approx(0.8 * total / ((owner >= 0).sum() + 1), rel=1e-4)


def test_the_likeliest_bin_gives_the_angle_whatever_the_fifth_delta_and_its_unit():
    head = build({"name": "eas"}, scales=(1.0,), ratios=(0.5,), stds=(1.0,) * 4 + (0.2,), candidates=1)
    features, extents, _ = inputs()
    variables = jax.tree.map(np.zeros_like, random_parameters(head, features))
    tower = variables["params"]["box_tower"]
    tower["output"]["bias"][4], tower["angles"]["bias"][30] = 3, 1
    found = jax.jit(functools.partial(head.apply, method="candidates"))(variables, features, extents)
    wanted = geometry.to_le90(np.float32([0, 0, 32 * 2**0.5, 32 / 2**0.5, math.radians(32)]))
    np.testing.assert_allclose(found.boxes[0, 0, 0], wanted, atol=1e-5)


@pytest.mark.parametrize("loss", [{"name": "kld"}, {"name": "constraint", "constraint": {"form": "coupled"}}])
def test_a_loss_that_lets_the_sides_trade_places_is_refused(loss):
    with pytest.raises(InputError, match=r"Set loss\.name to l1"):
        build(loss)


def test_fine_tuning_keeps_the_bins_but_not_mmrotates_empty_labels():
    source, _ = load_config("csl", ["model.csl.mmrotate_labels=True", "model.csl.bins=90"])
    settings = inherit(load_config("csl")[0], source).model.csl
    assert (settings.bins, settings.mmrotate_labels) == (90, False)
