"""The score from which each class's detections are as many as its objects, and what counting from there gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrot.checkpoints.min_scores import POOLED_OBJECTS
from jaxrot.evaluation.matching import Matches
from jaxrot.evaluation.protocols import IOU_THRESHOLDS
from jaxrot.inference.cuts import DEFAULT_MIN_SCORE

_DEFAULT_OBJECTS = 5  # the weight of the default cut, which decides where a split leaves the choice open
_STEPS = 10_000  # that a cut can take from 0 to 1


def choose_cuts(scores: np.ndarray, labels: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """From the scores and labels [D] of detections, and each class's number of objects [C], its cut [C].

    False positives and misses cancel there. The cut of best F1 lies on a flat peak, so it counts worse on other scenes.
    Each class is given `POOLED_OBJECTS` more, which are detected as those of all classes are: a rare one then takes the
    common cut, and not the score of its one lucky detection.
    """
    lowest = round(DEFAULT_MIN_SCORE * _STEPS)  # A cut goes under this only as far as there are detections.
    steps = np.floor(scores * _STEPS)
    cuts = np.union1d(np.r_[steps, steps + 1], np.arange(lowest, _STEPS)) / _STEPS
    ranked = [np.sort(scores[labels == label]) for label in range(len(objects))]
    counts = np.array([len(own) - np.searchsorted(own, cuts) for own in ranked])  # [C, T]

    weights = 1 / (objects + POOLED_OBJECTS)  # so that the commonest class does not speak for all
    default = _DEFAULT_OBJECTS * weights.mean()
    by_default = np.maximum(1 - cuts, 0) / (1 - DEFAULT_MIN_SCORE)
    pooled = (weights @ counts + default * by_default) / (weights @ objects + default)  # detections for each object
    return cuts[np.abs(counts - objects[:, None] + POOLED_OBJECTS * (pooled - 1)).argmin(1)]


class Counted(NamedTuple):
    """What became of a split's detections and objects at some cuts, at IoU 0.5. The orders are those of `Matches`."""

    hits: np.ndarray  # [D] bool
    false: np.ndarray  # [D] bool. A detection under its cut or on an ignored object is neither.
    sought: np.ndarray  # [G] bool: not ignored
    missed: np.ndarray  # [G] bool


def count_from(matches: Matches, cuts: np.ndarray) -> Counted:
    """Judges the detections from their classes' `cuts` [C] up."""
    kept = matches.scores >= cuts[matches.labels]
    hits, false = (outcome & kept for outcome in matches.outcomes(IOU_THRESHOLDS[0]))
    missed = ~matches.ignored
    missed[matches.truth[matches.claims(hits)]] = False
    return Counted(hits, false, ~matches.ignored, missed)


def tally(counted: Counted, groups: np.ndarray, truth_groups: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """The counts of each scene or class. `groups` [D] and `truth_groups` [G] index `names`."""
    columns = {
        "objects": truth_groups[counted.sought],
        "counted": groups[counted.hits | counted.false],
        "false_positives": groups[counted.false],
        "missed": truth_groups[counted.missed],
    }
    rows = np.transpose([np.bincount(column, minlength=len(names)) for column in columns.values()]).tolist()
    return {name: dict(zip(columns, row, strict=True)) for name, row in zip(names, rows, strict=True)}
