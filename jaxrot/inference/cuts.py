"""The score from which a detection is counted, drawn and made a label."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from data_pipeline.errors import InputError

DEFAULT_MIN_SCORE = 0.3  # for weights that have never been validated
MinScore = float | Literal["best"]  # one cut for all classes, or each class's own from validation


def class_cuts(classes: Sequence[str], best: Mapping[str, float], min_score: MinScore = "best") -> np.ndarray:
    """Each class's cut [C]. `best` holds those that are stored with the model."""
    if min_score == "best":
        return np.array([best.get(name, DEFAULT_MIN_SCORE) for name in classes])
    if isinstance(min_score, str) or min_score is None:
        raise InputError(f'min_score is {min_score!r}. Give a number, or "best" for the cuts from validation.')
    return np.full(len(classes), float(min_score))


def uncertainty(scores: np.ndarray, cuts: np.ndarray) -> float:
    """From detections' scores and cuts [N], roughly how many lie on the wrong side.

    One at its cut is as likely wrong as right, and one of score 0 or 1 is taken to be certain.
    """
    with np.errstate(all="ignore"):
        doubt = np.where(scores < cuts, scores / cuts, (1 - scores) / (1 - cuts))
    return float(np.nansum(doubt.clip(0, 1)) / 2)
