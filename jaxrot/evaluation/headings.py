"""Whether the objects that were found face the right way."""

from collections.abc import Collection, Sequence

import numpy as np

from data_pipeline.labels.headings import classes_with_headings, face_all_ways
from data_pipeline.labels.objects import Objects
from jaxrot.evaluation.matching import ROUNDING, Matches
from jaxrot.evaluation.protocols import IOU_THRESHOLDS
from jaxrot.inference.predictions import Predictions, concatenate

TOLERANCE = 30.0  # degrees
KEYS = ("heading_within_30", "heading_median_error")

Figures = dict[str, float | None]


def heading_metrics(matches: Matches, classes: Sequence[str], scored: Collection[str]) -> tuple[list[Figures], Figures]:
    """Each class's `KEYS` over its true positives at IoU 0.5, and their means. Empty if no class is `scored`."""
    if not scored:
        return [{}] * len(classes), {}
    true_positive, _ = matches.outcomes(IOU_THRESHOLDS[0])
    labels, pairs = matches.labels[matches.detection], matches.claims(true_positive)
    errors = np.degrees(matches.heading_error[pairs])

    rows = []
    for label, name in enumerate(classes):
        own = errors[labels[pairs] == label]
        rows.append([np.mean(own <= TOLERANCE + ROUNDING), np.median(own)] if name in scored and len(own) else [])
    means = [np.mean(column) for column in zip(*filter(None, rows), strict=True)]
    return list(map(_named, rows)), _named(means)


def shown_heading_classes(
    truths: Sequence[Objects], found: Sequence[Predictions], classes: Sequence[str]
) -> tuple[str, ...]:
    """The classes to score for an unknown detector: none, unless its corners' order plainly tells headings."""
    return classes_with_headings(truths, classes) if face_all_ways(concatenate(found).quads) else ()


def _named(values: Sequence[np.floating]) -> Figures:
    return dict(zip(KEYS, map(float, values), strict=True)) if values else dict.fromkeys(KEYS)
