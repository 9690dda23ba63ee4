"""Means, spreads and differences over seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95


class Difference(NamedTuple):
    """One group's mean minus another's."""

    value: float
    margin: float | None  # half of its confidence interval; None where a group has only one value

    @property
    def clear(self) -> bool:
        """Whether the interval leaves out zero."""
        return self.margin is not None and abs(self.value) > self.margin


def difference(values: Sequence[float], baseline: Sequence[float]) -> Difference:
    """By Welch's t interval, which does not take the two spreads to be equal."""
    value = float(np.mean(values) - np.mean(baseline))
    counts = np.array([len(values), len(baseline)])
    if counts.min() < 2:
        return Difference(value, None)
    variances = np.array([np.var(values, ddof=1), np.var(baseline, ddof=1)]) / counts
    if not variances.any():
        return Difference(value, 0.0)
    freedom = 1 / np.sum((variances / variances.sum()) ** 2 / (counts - 1))
    return Difference(value, float(stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variances.sum())))


def steps_to_reach(validations: Sequence[dict], target: float) -> float | None:
    """The step at which AP50 first reaches `target`, on straight lines between validations from 0 at step 0."""
    before = (0, 0.0)
    for step, ap50 in sorted((line["step"], line["ap50"]) for line in validations):
        if ap50 >= target:
            return float(np.interp(target, (before[1], ap50), (before[0], step)))
        before = (step, ap50)
    return None
