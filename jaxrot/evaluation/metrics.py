"""Average precision, and the contents of metrics.json."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxrot.evaluation.counting import choose_cuts, count_from, tally
from jaxrot.evaluation.headings import heading_metrics
from jaxrot.evaluation.matching import Matches, confusion
from jaxrot.evaluation.protocols import IOU_THRESHOLDS
from jaxrot.inference.cuts import class_cuts

FORMAT_VERSION = 1
CONFUSION_SCORE = 0.3
# Multiples of 0.1 as the official scripts make them: 0.3, 0.6 and 0.7 lie one rounding step above their names.
ELEVEN_RECALLS = np.arange(11) * 0.1
CURVE_RECALLS = np.arange(101) / 100


def best_precision(recall: np.ndarray, precision: np.ndarray, at: np.ndarray) -> np.ndarray:
    """From a ranking's running recall and precision [D], the best precision at each recall in `at` or beyond."""
    envelope = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
    return envelope[np.searchsorted(recall, at)]


def eleven_point_ap(recall: np.ndarray, precision: np.ndarray) -> float:
    """PASCAL VOC 2007's AP, which DOTA and HRSC2016 report."""
    return float(best_precision(recall, precision, ELEVEN_RECALLS).mean())


def all_point_ap(recall: np.ndarray, precision: np.ndarray) -> float:
    """PASCAL VOC 2012's AP: the area under the precision envelope."""
    return float(np.diff(recall, prepend=0) @ best_precision(recall, precision, recall))


def compute_metrics(
    matches: Matches,
    classes: Sequence[str],
    heading_classes: Sequence[str] = (),
    scenes: Sequence[str] = (),
    min_scores: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """Every figure for one split. Those of a class with no objects are None, and left out of the means.

    `scenes` are the names for the table by scene. Counts are taken from `min_scores` up, or else at this split's best.
    """
    outcomes = [matches.outcomes(threshold) for threshold in IOU_THRESHOLDS]
    objects = np.bincount(matches.truth_labels[~matches.ignored], minlength=len(classes))
    judged = np.logical_or(*outcomes[0])
    if min_scores:
        cuts = class_cuts(classes, min_scores)
    else:
        cuts = choose_cuts(matches.scores[judged], matches.labels[judged], objects)
    counted = count_from(matches, cuts)
    counts = tally(counted, matches.labels, matches.truth_labels, classes)
    headings, mean_headings = heading_metrics(matches, classes, heading_classes)
    per_class, curves = {}, {}
    for label, name in enumerate(classes):
        rows = np.flatnonzero(matches.labels == label)
        count = int(objects[label])
        rankings = [_running(true[rows], false[rows], count) for true, false in outcomes] if count else []
        per_class[name] = {
            **_summary([eleven_point_ap(*r) for r in rankings], [all_point_ap(*r) for r in rankings]),
            **counts[name],
            "detections": len(rows),
            "recall50": float(rankings[0][0].max(initial=0)) if count else None,
            "best_f1": _best_f1(*rankings[0], matches.scores[rows]) if count and len(rows) else None,
            **headings[label],
        }
        if count:
            curves[name] = best_precision(*rankings[0], CURVE_RECALLS).round(4).tolist()

    scored = [figures for figures in per_class.values() if figures["objects"]]
    means: list[list[float]] = [
        np.mean([figures[key] for figures in scored], axis=0).tolist() if scored else []
        for key in ("ap_by_iou", "ap_by_iou_all_point")
    ]
    return {
        "format_version": FORMAT_VERSION,
        "protocol": matches.protocol.name,
        "rules": matches.protocol.describe(),
        **_summary(*means),
        **mean_headings,
        "iou_thresholds": list(IOU_THRESHOLDS),
        "objects": int(objects.sum()),
        "detections": len(matches.scores),
        "per_class": per_class,
        "min_scores": dict(zip(classes, cuts.tolist(), strict=True)),
        "per_scene": tally(counted, matches.scenes, matches.truth_scenes, scenes) if scenes else {},
        "precision_by_recall": curves,
        "confusion": {
            "min_score": CONFUSION_SCORE,
            "counts": confusion(matches, len(classes), CONFUSION_SCORE).tolist(),
        },
    }


def _running(true_positive: np.ndarray, false_positive: np.ndarray, objects: int) -> tuple[np.ndarray, np.ndarray]:
    """Recall and precision [D] after each detection of a ranking."""
    found = np.cumsum(true_positive)
    return found / objects, found / np.maximum(found + np.cumsum(false_positive), 1)


def _summary(eleven_point: list[float], all_point: list[float]) -> dict[str, Any]:
    """The named figures of two lists of APs by IoU threshold, which are empty if there was nothing to find."""
    figures: dict[str, Any] = {}
    for suffix, aps in (("", eleven_point), ("_all_point", all_point)):
        values = (aps[0], aps[IOU_THRESHOLDS.index(0.75)], float(np.mean(aps)), aps) if aps else (None,) * 4
        figures |= {
            key + suffix: value for key, value in zip(("ap50", "ap75", "map", "ap_by_iou"), values, strict=True)
        }
    return figures


def _best_f1(recall: np.ndarray, precision: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """The score cut with the highest F1. A cut cannot part equal scores."""
    f1 = 2 * recall * precision / np.maximum(recall + precision, 1e-12)
    k = np.where(np.diff(scores, append=-np.inf) < 0, f1, -1).argmax()
    return {
        "f1": float(f1[k]),
        "min_score": float(scores[k]),
        "precision": float(precision[k]),
        "recall": float(recall[k]),
    }
