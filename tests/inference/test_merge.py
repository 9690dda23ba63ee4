from unittest import mock

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.boxes import box_corners, le90_boxes
from jaxrot.inference import neighbours
from jaxrot.inference.convex import areas, clipped
from jaxrot.inference.merge import Merger
from jaxrot.inference.predictions import Predictions
from jaxrot.inference.views import VIEWS, average_views
from tests.inference.planted import corners, iou

WINDOWS = np.array([[0, 0, 100, 100], [70, 0, 170, 100]], float)


def found(*rows):
    """Each row is (box, score) or (box, score, label)."""
    quads = np.array([corners(row[0]) for row in rows]).reshape(-1, 4, 2)
    labels = np.array([row[2] if len(row) > 2 else 0 for row in rows], int)
    return Predictions(quads, np.array([row[1] for row in rows], float), labels)


@given(st.integers(0, 2**32 - 1))
def test_nms_is_the_plain_loop_with_a_threshold_per_class(seed):
    rng, thresholds = np.random.default_rng(seed), [0.1, 0.4]
    boxes = rng.uniform((0, 0, 10, 4, -2), (90, 60, 50, 20, 2), (24, 5))
    rows = [(box, rng.random(), rng.integers(2)) for box in boxes]
    kept = []
    for box, score, label in sorted(rows, key=lambda row: -row[1]):
        if all(k != label or iou(corners(box), corners(other)) <= thresholds[label] for other, _, k in kept):
            kept.append((box, score, label))
    with mock.patch.object(neighbours, "QUERIES_AT_ONCE", 5):
        merged = Merger(thresholds, mend_seams=False)([found(*rows[:12]), found(*rows[12:])], WINDOWS)
    assert merged.scores.tolist() == [score for _, score, _ in kept]


@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([0, 1e6]))
def test_clipping_gives_shapelys_areas(seed, on_grid, origin):
    rng = np.random.default_rng(seed)
    boxes = rng.uniform((0, 0, 1, 1, -2), (6, 6, 9, 9, 2), (3, 40, 5))
    if on_grid:  # with many shared edges and corners
        boxes = boxes.round() * (1, 1, 2, 2, np.pi / 2)
    a, b, c = box_corners(boxes) + origin
    wanted = shapely.intersection_all(shapely.polygons(box_corners(boxes).round(9)), axis=0)
    np.testing.assert_allclose(areas(clipped(clipped(a, b[:, ::-1]), c)), shapely.area(wanted), atol=1e-6)


def test_a_whole_view_replaces_a_piece_and_takes_its_score():
    merged = Merger([0.1])([found(((95, 50, 10, 8, 0), 0.9)), found(((102, 50, 24, 8, 0), 0.6))], WINDOWS)
    np.testing.assert_allclose(merged.boxes, [(102, 50, 24, 8, 0)], atol=1e-9)
    assert merged.scores.tolist() == [0.9]


@pytest.mark.parametrize(
    ("x", "other_window", "other_score", "wanted"),
    [
        (85, (70, 0, 170, 100), 0.4, 0.6),
        (85, (70, 0, 170, 100), None, 0.4),
        (30, (70, 0, 170, 100), None, 0.8),
        (85, (0, 0, 200, 200), None, 0.8),
    ],
    ids=["both found it", "one missed it", "one had it in view", "missed at another scale"],
)
def test_a_score_is_the_mean_over_the_windows_that_see_the_object(x, other_window, other_score, wanted):
    box = (x, 50, 12, 6, 0.2)
    parts = [found((box, 0.8)), found((box, other_score)) if other_score else found()]
    assert Merger([0.1])(parts, np.array([WINDOWS[0], other_window])).scores == pytest.approx([wanted])


def test_a_faint_box_neither_replaces_nor_extends_a_confident_one():
    confident = (75, 50, 50, 8, 0)
    merged = Merger([0.1])([found((confident, 0.9)), found(((110, 50, 80, 8, 0), 0.06))], WINDOWS)
    np.testing.assert_allclose(merged.boxes, [confident], atol=1e-9)


def test_pieces_of_different_classes_stay_apart():
    merged = Merger([0.1] * 2)([found(((70, 50, 60, 8, 0), 0.9, 0)), found(((100, 50, 60, 8, 0), 0.8, 1))], WINDOWS)
    assert merged.labels.tolist() == [0, 1]


def test_thin_crossed_boxes_both_stay():
    parts = [found(((85, 50, 30, 2, 0.78), 0.9)), found(((85, 50, 30, 2, -0.78), 0.8))]
    assert len(Merger([0.1])(parts, WINDOWS)) == 2


def test_joined_horizontal_boxes_stay_horizontal():
    parts = [found(((60, 49, 80, 10, 0), 0.9)), found(((110, 51, 80, 10, 0), 0.8))]
    ((x, y, w, _, angle),) = Merger([0.1], horizontal=True)(parts, WINDOWS).boxes
    assert (x, y, w, angle) == pytest.approx((85, 50, 130, 0), abs=3)
    assert angle == pytest.approx(0, abs=1e-9)


@given(st.floats(-10, 10), st.integers(0, 3), st.booleans())
def test_boxes_come_back_from_corners_in_any_order(angle, start, backwards):
    quad = np.roll(corners((1e6, 7, 3, 11, angle)), start, 0)[:: -1 if backwards else 1]
    (box,) = le90_boxes(quad[None])
    assert box[:4] == pytest.approx((1e6, 7, 11, 3))
    assert -np.pi / 2 <= box[4] < np.pi / 2
    assert iou(box_corners(box[None])[0], quad) == pytest.approx(1)


def test_the_views_are_the_eight_symmetries_and_undo_themselves():
    pixels = np.zeros((6, 8, 3), np.uint8)
    pixels[1, 0] = 1
    places = set()
    for view in VIEWS["all"]:
        viewed, extent = view.apply(pixels, (4, 5))
        ((row, column),) = np.argwhere(viewed[..., 0])
        assert view.undo(np.array([column + 0.5, row + 0.5]), extent).tolist() == [0.5, 1.5]
        places.add((row, column, extent))
    assert len(places) == 8
    turns = [np.rot90(np.arange(12).reshape(2, 2, 3), k).tobytes() for k in range(4)]
    assert {view.apply(np.arange(12).reshape(2, 2, 3), (2, 2))[0].tobytes() for view in VIEWS["turns"]} == set(turns)


def test_averaging_weighs_boxes_by_score_across_the_angle_wrap_and_discounts_a_lone_view():
    views = [found(((50, 50, 40, 10, 1.56), 0.9), ((150, 50, 20, 10, 0), 0.8)), found(((51, 50, 40, 10, -1.56), 0.3))]
    mean = average_views(views)
    assert mean.scores == pytest.approx([0.6, 0.4])
    np.testing.assert_allclose(mean.boxes[0], (50.25, 50, 40, 10, 1.5654), atol=2e-3)
