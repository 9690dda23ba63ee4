import jax
import numpy as np
import pytest

from jaxrot import geometry
from tests.geometry.oracles import random_boxes

pytestmark = pytest.mark.usefixtures("target")

COUNT = 700  # several blocks, the last one partly full


def plain_nms(overlap, scores, threshold, labels, valid):
    kept = np.zeros(len(scores), bool)
    for i in np.argsort(-scores, kind="stable"):
        kept[i] = valid[i] and not (kept & (labels == labels[i]) & (overlap[i] > threshold[i])).any()
    return kept


def scene(seed, classes=3, spread=200.0):
    rng = np.random.default_rng(seed)
    scores = np.float32(rng.integers(-50, 50, COUNT))  # with many ties
    return random_boxes(rng, COUNT, spread), scores, rng.integers(-1, classes - 1, COUNT), rng.random(COUNT) < 0.9


@pytest.mark.parametrize(("classes", "spread"), [(1, 100.0), (1, 1500.0), (3, 200.0), (40, 50.0)])
@pytest.mark.parametrize("threshold", [0.0, 0.1, 0.5, "by label"])
def test_nms_is_the_plain_loop(classes, spread, threshold):
    boxes, scores, labels, valid = scene(0, classes, spread)
    threshold = np.float32(0.2 + 0.3 * (labels % 2) if threshold == "by label" else np.full(COUNT, threshold))
    expected = plain_nms(np.asarray(geometry.pairwise_iou(boxes, boxes)), scores, threshold, labels, valid)
    boxes[~valid] = np.nan
    np.testing.assert_array_equal(geometry.nms(boxes, scores, threshold, labels=labels, valid=valid), expected)


@pytest.mark.parametrize(("classes", "spread"), [(1, 3000), (3, 700)])
def test_thousands_of_boxes_which_are_screened_by_distance_first(classes, spread):
    rng = np.random.default_rng(1)
    boxes, scores, labels = (
        random_boxes(rng, 4200, spread),
        np.float32(rng.random(4200)),
        rng.integers(0, classes, 4200),
    )
    boxes[::500, 2] = 900
    overlap = np.asarray(geometry.pairwise_iou(boxes, boxes))
    expected = plain_nms(overlap, scores, np.full(4200, 0.01), labels, np.ones(4200, bool))
    np.testing.assert_array_equal(geometry.nms(boxes, scores, 0.01, labels=labels), expected)


def test_a_chain_in_which_each_box_decides_the_next():
    boxes = np.tile(np.float32([0, 0, 10, 4, 0]), (COUNT, 1))
    boxes[:, 0] = 6 * np.arange(COUNT)
    same, all_valid = np.zeros(COUNT, int), np.ones(COUNT, bool)
    kept = geometry.nms(boxes, -boxes[:, 0], np.full(COUNT, 0.1), labels=same, valid=all_valid)
    np.testing.assert_array_equal(kept, np.arange(COUNT) % 2 == 0)


def test_rect_nms_under_jit_and_vmap_is_the_plain_loop():
    boxes, scores, labels, valid = map(np.stack, zip(*map(scene, range(3)), strict=True))
    valid[1, 100:], valid[2] = False, False
    rects = np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:4]], axis=-1)
    batched = jax.jit(jax.vmap(lambda r, s, k, v: geometry.rect_nms(r, s, 0.3, labels=k, valid=v)))
    for i, kept in enumerate(batched(rects, scores, labels, valid)):
        overlap = np.asarray(geometry.rect_iou(rects[i, :, None], rects[i]))
        np.testing.assert_array_equal(kept, plain_nms(overlap, scores[i], np.full(COUNT, 0.3), labels[i], valid[i]))


def test_the_threshold_is_strict_and_crossed_slender_boxes_both_stay():
    halves, crossed = [[0, 0, 4, 2, 0], [1, 0, 2, 2, 0]], [[0, 0, 90, 3, 0.785], [0, 0, 90, 3, -0.785]]
    assert geometry.nms(halves, [0.1, 0.9], 0.5).tolist() == [True, True]
    assert geometry.nms(halves, [0.1, 0.9], 0.499).tolist() == [False, True]
    assert geometry.nms(crossed, [0.1, 0.9], 0.1).tolist() == [True, True]
    assert geometry.nms(halves, [0.1, np.nan], 0.1).tolist() == [True, False]


def test_a_chain_that_runs_through_several_large_blocks():
    rects = np.float32([0, 0, 10, 4]) + np.outer(6 * np.arange(4500), [1, 0, 1, 0])
    rects[np.r_[:2000, 2100:4050, 4150:4500], 1::2] += 9 * np.arange(1, 4301)[:, None]  # only two stretches are chained
    count = len(rects)
    overlap = np.asarray(geometry.rect_iou(rects[:, None], rects))
    expected = plain_nms(overlap, -rects[:, 0], np.full(count, 0.1), np.zeros(count), np.ones(count, bool))
    assert (~expected).sum() >= 99
    np.testing.assert_array_equal(geometry.rect_nms(rects, -rects[:, 0], 0.1), expected)


def test_no_boxes_and_mismatched_scores():
    assert geometry.nms([], [], 0.5).shape == (0,)
    with pytest.raises(ValueError, match="one score for each box"):
        geometry.nms(np.ones((3, 5)), np.ones(2), 0.5)
