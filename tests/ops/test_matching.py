"""Anchors, assignment, sampling and selection."""

import jax
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from jaxrot import geometry
from jaxrot.ops.anchors import anchor_rects, cluster_ratios
from jaxrot.ops.assignment import Assignment, assign
from jaxrot.ops.sampling import Sampler
from jaxrot.ops.selection import Selection, crowd_goes_on, select_detections
from jaxrot.ops.top_k import top_k
from jaxrot.target import CPU, GPU, targeting


def test_anchors_run_by_row_column_ratio_and_scale():
    wanted = [
        [8 * (column - w), 8 * (row - h), 8 * (column + w), 8 * (row + h)]
        for row in range(2)
        for column in range(3)
        for w, h in [(4, 1), (8, 2), (2, 2), (4, 4)]
    ]
    np.testing.assert_allclose(anchor_rects((2, 3), 8, (4.0, 8.0), (0.25, 1.0)), wanted)


def rectangles(ratios):
    return np.array([[10, 10 * ratio] for ratio in ratios], float).reshape(-1, 2)


def test_k_means_finds_planted_ratios_and_their_reciprocals():
    planted = np.repeat([1.0, 2.5, 1 / 7], [100, 200, 200]) * np.exp(np.random.default_rng(0).normal(0, 0.05, 500))
    np.testing.assert_allclose(cluster_ratios(rectangles(planted), 5), [1 / 7, 0.4, 1, 2.5, 7], rtol=0.02)


@pytest.mark.parametrize(("ratios", "wanted"), [([1, 1, 0], (1,)), ([], (0.25, 0.5, 1, 2, 4))])
def test_k_means_on_squares_and_on_nothing(ratios, wanted):
    assert cluster_ratios(rectangles(ratios), 5) == wanted


@jax.jit(static_argnums=0)
def run_assign(rescue, candidates, objects, valid, usable):
    thresholds = {"positive_iou": 0.55, "negative_iou": 0.27, "rescue_iou": rescue}
    return assign(geometry.rect_iou, candidates, objects, valid, usable=usable, **thresholds)


@given(st.integers(0, 1000), st.sampled_from([None, 0.0, 0.31]), st.sampled_from([0.0, 0.5, 1.0]))
def test_assignment_equals_a_plain_loop(target, seed, rescue, share):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 10, (70, 2))  # whole numbers, so that there are ties
    rects = np.hstack([corners, corners + rng.integers(1, 6, (70, 2))]).astype(np.float32)
    candidates, objects, valid, usable = rects[:60], rects[60:], rng.random(10) < share, rng.random(60) < 0.9
    a, b = shapely.box(*candidates.T), shapely.box(*objects.T)[:, None]
    iou = shapely.area(shapely.intersection(a, b)) / shapely.area(shapely.union(a, b)) * valid[:, None] * usable
    owner = np.where(iou.max(axis=0) >= 0.55, iou.argmax(axis=0), -1)
    for slot, row in enumerate(iou):
        if rescue is not None and row.max() >= rescue and row.max() > 0:
            owner[row == row.max()] = slot

    got = run_assign(rescue, candidates, np.where(valid[:, None], objects, np.nan), valid, usable)
    np.testing.assert_array_equal(np.where(got.positive, got.index, -1), owner)
    np.testing.assert_array_equal(got.negative, usable & (owner < 0) & (iou.max(axis=0) < 0.27))
    np.testing.assert_allclose(got.iou, iou.max(axis=0), atol=1e-6)


def in_both_forms(function, *arguments):
    found = []
    for each in (CPU, GPU):
        with targeting(each):
            found.append(jax.device_get(function(*arguments)))
    return found


@pytest.mark.parametrize("rescue", [None, 0.0, 0.31])
def test_a_million_anchors_meet_their_objects_in_chunks_and_get_the_same_labels(rescue):
    rng = np.random.default_rng(0)
    anchors = np.asarray(anchor_rects((256, 256), 4, (4.0, 8.0), (0.25, 1.0, 4.0)))
    corners = rng.integers(0, 200, (2, 200, 2))  # whole numbers and close together: ties within and between chunks
    objects = np.dstack([corners, corners + rng.integers(4, 40, corners.shape)]).astype(np.float32)
    objects[:, -20:] = objects[:, :20]
    valid, usable = rng.random((2, 200)) < [[0.95], [0.1]], rng.random(len(anchors)) < 0.9
    batched = jax.vmap(run_assign, (None, None, 0, 0, None))
    plain, chunked = in_both_forms(batched, rescue, anchors, objects, valid, usable)
    assert len(set(plain.index[0, plain.positive[0]])) > 90  # more than a chunk holds
    jax.tree.map(np.testing.assert_array_equal, chunked, plain)


@given(st.integers(0, 1000), st.sampled_from([(5003, 1), (5003, 20), (5003, 300), (5003, 6000)]), st.integers(1, 9000))
def test_top_k_is_the_start_of_a_stable_sort(target, seed, sizes, distinct):
    rng, (size, k) = np.random.default_rng(seed), sizes
    values = np.where(rng.random(size) < rng.random() ** 8, rng.integers(1, distinct + 1, size), -np.inf)
    wanted = np.argsort(-values, kind="stable")[:k]
    best, index = jax.jit(top_k, static_argnums=1)(np.float32(values), k)
    np.testing.assert_array_equal(index, wanted)
    np.testing.assert_array_equal(best, values[wanted])


@pytest.mark.parametrize("method", ["random", "dprl", "hardest"])
def test_both_targets_draw_the_same_sample_from_many_candidates(method):
    iou = np.random.default_rng(0).random(3000, np.float32).round(2) ** 4
    jax.tree.map(np.testing.assert_array_equal, *in_both_forms(draw, Sampler(24, 0.5, method), iou))


@jax.jit(static_argnums=0)
def draw(sampler, iou):
    """200 samples from candidates that are positive from 0.5 and negative below 0.3."""
    assignment = Assignment(np.zeros(len(iou), int), iou, iou >= 0.5, iou < 0.3)
    return jax.vmap(sampler, (0, None))(jax.random.split(jax.random.key(0), 200), assignment)


@given(st.sampled_from(["random", "dprl", "hardest"]), st.integers(0, 30), st.integers(0, 30))
def test_samples_hold_the_quota_of_positives_and_then_negatives(method, positives, negatives):
    iou = np.concatenate(
        [np.linspace(0.5, 1, positives), np.zeros(negatives), np.full(60 - positives - negatives, 0.4)]
    )
    sample = jax.tree.map(lambda x: np.asarray(x[0]), draw(Sampler(24, 0.5, method), iou))
    taken = min(positives, 12)
    np.testing.assert_array_equal(sample.positive, np.arange(24) < taken)
    np.testing.assert_array_equal(sample.valid, np.arange(24) < taken + negatives)
    assert (iou[sample.candidate[sample.positive]] >= 0.5).all()
    assert (iou[sample.candidate[sample.valid & ~sample.positive]] == 0).all()
    assert len(set(sample.candidate[sample.valid])) == sample.valid.sum()


def test_random_sampling_is_uniform():
    sample = draw(Sampler(24, 0.5), np.repeat([0.9, 0.0], 30))
    np.testing.assert_allclose(np.bincount(np.ravel(sample.candidate)) / 200, 0.4, atol=0.12)


@pytest.mark.parametrize(
    ("method", "present", "wanted"),
    [
        ("dprl", (5, 10, 45), (4, 4, 4)),
        ("dprl", (20, 39, 1), (7, 4, 1)),
        ("dprl", (1, 5, 54), (1, 5, 6)),
        ("hardest", (5, 10, 45), (5, 7, 0)),
    ],
)
def test_positives_by_iou_bin(method, present, wanted):
    bins = np.repeat([0, 1, 2], present)
    sample = draw(Sampler(24, 0.5, method), np.array([0.55, 0.75, 1.0])[bins])
    assert {tuple(np.bincount(bins[row[:12]], minlength=3)) for row in np.asarray(sample.candidate)} == {wanted}


@pytest.mark.parametrize(("candidates", "limit", "count"), [(6, 6, 3), (4, 3, 3), (3, 6, 2), (6, 2, 2)])
def test_selection_suppresses_within_a_class_and_reports_its_caps(target, candidates, limit, count):
    boxes = np.array([[[10, 10, 8, 4, 0.1]], [[11, 10, 8, 4, 0.1]], [[50, 50, 8, 4, 0]]], np.float32)
    scores = np.array([[0.9, 0.02], [0.8, 0.7], [0.6, 0.05]], np.float32)
    found = jax.jit(select_detections, static_argnums=2)(boxes, scores, Selection(0.05, 0.1, candidates, limit))
    valid = np.asarray(found.valid)
    np.testing.assert_allclose(np.asarray(found.scores)[valid], [0.9, 0.7, 0.6][:count])
    np.testing.assert_array_equal(np.asarray(found.labels)[valid], [0, 1, 0][:count])
    np.testing.assert_array_equal(np.asarray(found.boxes)[valid], boxes[:count, 0])
    assert found.capped == (count < 3)


def test_a_tile_of_doubtful_boxes_alone_is_not_full():
    boxes = np.float32([[[20 * k, 10, 8, 4, 0]] for k in range(5)])
    scores = np.float32([[0.2], [0.1], [0.1], [0.1], [0.1]])
    select = jax.jit(select_detections, static_argnums=2)
    assert [select(boxes, gain * scores, Selection(0.05, 0.1, 3, 3)).capped for gain in (1, 2)] == [False, True]


@pytest.mark.parametrize(
    ("sights", "wanted"),
    [
        ({}, False),
        ({0: 10, 1: 50, 20: 90}, False),
        ({0: 10, 20: 18, 29: 90}, False),  # one of the two late ones is on its own
        ({0: 10, 1: 50, 9: 11, 20: 12, 21: 49, 29: 90}, False),  # the late ones see the same objects again
        ({0: 10, 1: 50, 29: 58}, True),  # the late one is parked beside another
    ],
)
def test_a_crowd_goes_on_if_late_proposals_find_new_objects_beside_others(sights, wanted):
    boxes, scores = np.float32([[200 + 20 * k, 10, 8, 4, 0] for k in range(30)]), np.zeros(30)
    for rank, x in sights.items():
        boxes[rank, 0], scores[rank] = x, 0.6 + rank / 100
    assert crowd_goes_on(boxes, scores, 30, Selection(0.05, 0.1, 9, 9)) == wanted
