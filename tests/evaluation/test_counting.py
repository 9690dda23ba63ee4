"""Score cuts: how they are chosen, and what counting from them gives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.labels.objects import Objects
from jaxrot.evaluation.counting import choose_cuts
from jaxrot.evaluation.matching import match
from jaxrot.evaluation.metrics import compute_metrics
from jaxrot.evaluation.protocols import PROTOCOLS
from jaxrot.inference.cuts import DEFAULT_MIN_SCORE
from jaxrot.inference.predictions import Predictions, rect_corners


def draw(rng, objects):
    """Scores and labels from a detector that is bold on class 0 and timid on class 1, with two false for each true."""
    scores = [
        np.r_[rng.beta(5, 2, count), rng.beta(1.5, 4, 2 * count)] ** power
        for count, power in zip(objects, (0.5, 2, 1), strict=True)
    ]
    return np.concatenate(scores), np.repeat(range(3), list(map(len, scores)))


@given(st.integers(0, 1000))
def test_cuts_from_some_scenes_count_others_right(seed):
    rng, objects = np.random.default_rng(seed), np.array([3000, 3000, 0])
    cuts = choose_cuts(*draw(rng, objects), objects)
    scores, labels = draw(rng, objects)
    assert np.bincount(labels[scores >= cuts[labels]]) == pytest.approx([3000, 3000], rel=0.1)
    assert cuts[0] > cuts[2] > cuts[1]  # A class that the split lacks takes the common cut.


def test_a_rare_class_is_not_ruled_by_its_one_detection():
    scores = np.linspace(0.05, 0.95, 2000)
    for lone in (0.06, 0.99):
        cuts = choose_cuts(np.r_[scores, lone], np.r_[[0] * 2000, 1], np.array([500, 1]))
        assert cuts == pytest.approx([0.725, 0.725], abs=0.02)


@pytest.mark.parametrize(("scores", "objects"), [([], 0), ([], 40), ([0.9] * 40, 40), ([0.9] * 30, 40)])
def test_where_the_split_leaves_the_choice_open_the_default_stands(scores, objects):
    assert choose_cuts(np.array(scores), np.zeros(len(scores), int), np.array([objects])) == [DEFAULT_MIN_SCORE]


def test_counts_by_scene_and_class_on_a_worked_example():
    def squares(*xs):
        return rect_corners(np.array([(x, 0, x + 10, 10) for x in xs], float).reshape(-1, 4))

    truths = [
        Objects(squares(0, 20, 40, 60), ("a", "a", "b", "a"), np.array([0, 0, 0, 1], bool)),
        Objects(squares(), (), np.zeros(0, bool)),
        Objects(squares(0), ("b",), np.zeros(1, bool)),
    ]
    found = [  # a hit, its double, one under the cut, the wrong class, and one on the difficult object
        Predictions(squares(0, 1, 20, 40, 60), np.array([0.9, 0.8, 0.4, 0.7, 0.9]), np.zeros(5, int)),
        Predictions(squares(0), np.array([0.95]), np.ones(1, int)),
        Predictions(squares(0), np.array([0.2]), np.ones(1, int)),
    ]
    matches = match(truths, found, "ab", PROTOCOLS["dota-v1.0"])
    metrics = compute_metrics(matches, "ab", (), ["x", "y", "z"], {"a": 0.5, "b": 0.2})
    keys = ("objects", "counted", "false_positives", "missed")
    rows = {name: [row[key] for key in keys] for name, row in (metrics["per_scene"] | metrics["per_class"]).items()}
    assert rows == {"x": [3, 3, 2, 2], "y": [0, 1, 1, 0], "z": [1, 1, 0, 0], "a": [2, 3, 2, 1], "b": [2, 2, 1, 1]}
