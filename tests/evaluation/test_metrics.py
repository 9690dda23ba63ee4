import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.boxes import box_corners
from data_pipeline.labels.objects import NO_OBJECTS, Objects
from jaxrot.evaluation.matching import match
from jaxrot.evaluation.metrics import compute_metrics
from jaxrot.evaluation.protocols import IOU_THRESHOLDS, PROTOCOLS
from jaxrot.inference.predictions import Predictions

CLASSES = ("a", "b")


def rect(x1, y1, x2, y2):
    return [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]


def score(truth, found, protocol="dota-v1.0", horizontal=False):
    """One scene: `truth` has (quad, name, difficult) and `found` has (quad, score, label)."""
    objects = NO_OBJECTS
    if truth:
        quads, names, difficult = zip(*truth, strict=True)
        objects = Objects(np.array(quads, float), names, np.array(difficult, bool))
    predictions = Predictions(*map(np.array, zip(*found, strict=True)))
    return compute_metrics(match([objects], [predictions], CLASSES, PROTOCOLS[protocol], horizontal), CLASSES)


def plain_ap(truths, found, name, threshold, ignore_difficult):
    """The protocol, one detection at a time: (11-point AP, all-point AP)."""
    wanted = sum(n == name and not (d and ignore_difficult) for t in truths for n, d in zip(t.names, t.difficult))  # noqa: B905
    if not wanted:
        return None
    ranked = [
        (p.scores[i], s, p.quads[i]) for s, p in enumerate(found) for i in range(len(p)) if CLASSES[p.labels[i]] == name
    ]
    taken, hits, wrong, points = set(), 0, 0, []
    for _, s, quad in sorted(ranked, key=lambda row: -row[0]):
        mine, truth = shapely.Polygon(quad), truths[s]
        theirs = [(g, shapely.Polygon(truth.quads[g])) for g in range(len(truth)) if truth.names[g] == name]
        best, g = max((((mine & other).area / (mine | other).area, g) for g, other in theirs), default=(0, None))
        if best > threshold and truth.difficult[g] and ignore_difficult:
            continue
        if best > threshold and (s, g) not in taken:
            taken.add((s, g))
            hits += 1
        else:
            wrong += 1
        points.append((hits / wanted, hits / (hits + wrong)))

    def best_from(recall):
        return max((p for r, p in points if r >= recall), default=0)

    return sum(best_from(k * 0.1) for k in range(11)) / 11, sum(
        best_from(k / wanted) for k in range(1, wanted + 1)
    ) / wanted


@given(st.integers(0, 2**32 - 1), st.sampled_from(["dota-v1.0", "dota-v1.5"]), st.sampled_from([0, 2, 5]))
def test_ap_is_that_of_a_plain_loop(seed, protocol, k):
    rng, truths, found = np.random.default_rng(seed), [], []
    for count in rng.integers(0, 8, 3):
        boxes = rng.uniform((0, 0, 30, 20, 0), (30, 30, 40, 30, 0.6), (count, 5))  # crowded, so that claims collide
        truths.append(Objects(box_corners(boxes), tuple(rng.choice(CLASSES, count)), rng.random(count) < 0.3))
        guesses = np.repeat(boxes, 2, 0) + rng.normal(0, (2, 2, 2, 2, 0.1), (2 * count, 5))
        found.append(Predictions(box_corners(guesses), rng.random(2 * count), rng.integers(0, 2, 2 * count)))
    metrics = compute_metrics(match(truths, found, CLASSES, PROTOCOLS[protocol]), CLASSES)
    for name, figures in metrics["per_class"].items():
        expected = plain_ap(truths, found, name, IOU_THRESHOLDS[k], protocol == "dota-v1.0")
        if expected is None:
            assert figures["ap50"] is figures["map"] is None
        else:
            assert (figures["ap_by_iou"][k], figures["ap_by_iou_all_point"][k]) == pytest.approx(expected)
    assert np.sum(metrics["confusion"]["counts"][:-1]) == metrics["objects"]


def test_a_worked_example():
    boxes = [rect(20 * k, 0, 20 * k + 10, 10) for k in range(5)]
    found = [(boxes[0], 0.9, 0), (boxes[0], 0.8, 0), (boxes[1], 0.7, 0), (boxes[2], 0.6, 1), (boxes[4], 0.2, 0)]
    metrics = score([(box, "a", False) for box in boxes[:4]], found)
    assert [metrics["ap50"], metrics["map"]] == pytest.approx([(3 + 3 * 2 / 3) / 11] * 2)
    assert metrics["ap50_all_point"] == pytest.approx((1 + 2 / 3) / 4)
    assert metrics["per_class"]["b"]["ap50"] is None
    best = {"f1": 4 / 7, "min_score": 0.7, "precision": 2 / 3, "recall": 0.5}
    assert metrics["per_class"]["a"]["best_f1"] == pytest.approx(best)
    assert metrics["confusion"]["counts"] == [[2, 1, 1], [0, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize(
    ("protocol", "ap"), [("dota-v1.0", 0), ("dota-v1.5", 0), ("dota-v2.0", 0), ("hrsc2016", 1), ("hrsc2016-redet", 0)]
)
def test_an_iou_of_exactly_a_half_is_a_hit_only_as_mmrotate_scores_hrsc(protocol, ap):
    for x in (0, 100, 1377):
        truth, half = rect(x, 35, x + 14, 45), rect(x, 35, x + 7, 45)
        assert score([(truth, "a", False)], [(half, 0.9, 0)], protocol)["ap50"] == ap


@given(st.integers(0, 300_000), st.floats(0, 3.2), st.sampled_from(range(10)))
def test_float_error_does_not_decide_a_tie(tenths, angle, k):
    x, width = tenths / 10, 13.2 * IOU_THRESHOLDS[k]
    truth, part = box_corners(np.array([(x, x, 13.2, 10, angle), (x, x, width, 10, angle)]))
    for protocol, hits in (("dota-v1.0", k), ("hrsc2016", k + 1)):
        assert score([(truth, "a", False)], [(part, 0.9, 0)], protocol)["ap_by_iou"] == [1] * hits + [0] * (10 - hits)


@pytest.mark.parametrize(
    ("protocol", "objects"), [("dota-v1.0", 1), ("dota-v1.5", 2), ("hrsc2016", 2), ("hrsc2016-redet", 1)]
)
def test_difficult_objects_count_by_protocol(protocol, objects):
    truth = [(rect(0, 0, 10, 10), "a", False), (rect(20, 0, 30, 10), "a", True)]
    assert score(truth, [(rect(0, 0, 10, 10), 0.9, 0)], protocol)["ap50_all_point"] == 1 / objects


def test_a_recall_of_exactly_three_tenths_misses_its_point_as_in_the_official_script():
    boxes = [rect(20 * k, 0, 20 * k + 10, 10) for k in range(10)]
    assert score([(box, "a", False) for box in boxes], [(box, 0.9, 0) for box in boxes[:3]])["ap50"] == 3 / 11


def test_task_2_truncates_the_enclosing_rectangle_and_counts_both_ends():
    diamond = [(5, 0.9), (9.9, 5), (5, 9.9), (0.9, 5)]  # pixels 0 to 9 each way
    metrics = score([(diamond, "a", False)], [(rect(0, 0, 9, 6.2), 0.9, 0)], horizontal=True)  # 10 × 7.2 of 10 × 10
    assert metrics["ap_by_iou"] == [1] * 5 + [0] * 5


def test_degenerate_and_self_crossing_outlines_score_without_error():
    bow_tie, line, point = [(0, 0), (10, 10), (10, 0), (0, 10)], rect(20, 0, 30, 0), rect(40, 0, 40, 0)
    dart = [(50, 0), (60, 0), (53, 3), (50, 10)]
    quads = (bow_tie, dart, line, point)
    metrics = score([(quad, "a", False) for quad in quads], [(q, 1 - k / 10, 0) for k, q in enumerate(quads)])
    assert metrics["map_all_point"] == pytest.approx(0.5)


def test_nothing_to_find_is_null_and_nothing_found_is_zero():
    assert score([], [(rect(0, 0, 5, 5), 0.9, 0)])["ap50"] is None
    assert score([(rect(0, 0, 5, 5), "a", False)], [])["ap50"] == 0
