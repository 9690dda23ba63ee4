"""Means, spreads and differences over seeds."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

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
    from scipy.stats import ttest_ind  # slow to import, and only a report needs it

    value = float(np.mean(values) - np.mean(baseline))
    if min(len(values), len(baseline)) < 2:
        return Difference(value, None)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # about seeds with equal scores
        low, high = ttest_ind(values, baseline, equal_var=False).confidence_interval(CONFIDENCE)
    return Difference(value, float(np.nan_to_num(high - low)) / 2)  # NaN where neither group varies


def steps_to_reach(validations: Sequence[dict], target: float) -> float | None:
    """The step at which AP50 first reaches `target`, on straight lines between validations from 0 at step 0."""
    before = (0, 0.0)
    for step, ap50 in sorted((line["step"], line["ap50"]) for line in validations):
        if ap50 >= target:
            return float(np.interp(target, (before[1], ap50), (before[0], step)))
        before = (step, ap50)
    return None
