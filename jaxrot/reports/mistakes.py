"""A split's most confident false positives and clearest misses. Many of either are faults of the labels."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_pipeline.dataset import Scene
from data_pipeline.labels.objects import NO_OBJECTS
from data_pipeline.polygons import untangle
from jaxrot.evaluation.counting import Counted
from jaxrot.evaluation.matching import Matches
from jaxrot.evaluation.protocols import IOU_THRESHOLDS
from jaxrot.inference.neighbours import neighbours, paired_iou, polygons
from jaxrot.inference.predictions import Predictions

SHOWN = 12  # of each kind
_ALIKE = 2  # of one class in one scene are shown before any more of those
_NEAR = 0.1  # the IoU from which two boxes have to do with each other


class Judged(NamedTuple):
    """One scene's detections and objects, with what became of them at the score cuts."""

    scene: Scene
    found: Predictions
    hits: np.ndarray  # [N] bool
    false: np.ndarray  # [N] bool
    missed: np.ndarray  # [G] bool


class Mistake(NamedTuple):
    scene: int  # its index
    quad: np.ndarray  # [4, 2]
    title: str
    cause: str


def by_scene(scenes: Sequence[Scene], found: Sequence[Predictions], matches: Matches, counted: Counted) -> list[Judged]:
    """From the order of `matches` back to that of the scenes and detections that it was made from."""
    order, ends = np.argsort(matches.ranking), np.cumsum(list(map(len, found)))[:-1]
    missed = np.split(counted.missed, np.searchsorted(matches.truth_scenes, range(1, len(scenes))))
    hits, false = np.split(counted.hits[order], ends), np.split(counted.false[order], ends)
    return list(map(Judged, scenes, found, hits, false, missed))


def false_positives(judged: Sequence[Judged], classes: Sequence[str]) -> list[Mistake]:
    """Those with the highest scores."""
    ranked = sorted(
        (-each.found.scores[row], k, each.found.labels[row], row)
        for k, each in enumerate(judged)
        for row in np.flatnonzero(each.false)
    )
    mistakes = []
    for score, k, label, row in _varied(ranked):
        quad, objects = judged[k].found.quads[row], judged[k].scene.objects or NO_OBJECTS
        _, others, ious = _overlaps(quad[None], objects.quads)
        if not len(others):
            cause = "nothing is labelled here"
        elif (name := objects.names[others[ious.argmax()]]) != classes[label]:
            cause = f"on a label of {name}, IoU {ious.max():.2f}"
        else:
            cause = "a second box on one object" if ious.max() > IOU_THRESHOLDS[0] else f"IoU only {ious.max():.2f}"
        mistakes.append(Mistake(k, quad, f"{classes[label]} {-score:.2f}", cause))
    return mistakes


def misses(judged: Sequence[Judged], classes: Sequence[str]) -> list[Mistake]:
    """Those with the least sign of a detection of their class, at any score. Among equals, the largest."""
    ranked, labels = [], {name: label for label, name in enumerate(classes)}
    for k, (scene, found, *_, missed) in enumerate(judged):
        if scene.objects and len(rows := np.flatnonzero(missed)):
            quads, own = scene.objects.quads[rows], np.array([labels[scene.objects.names[row]] for row in rows])
            near, others, ious = _overlaps(quads, found.quads)
            signs = np.zeros(len(rows))
            np.maximum.at(signs, near, ious * found.scores[others] * (found.labels[others] == own[near]))
            sizes = np.linalg.norm(quads[:, 2] - quads[:, 0], axis=1)
            ranked += [((signs[n], -sizes[n]), k, own[n], row) for n, row in enumerate(rows)]
    mistakes = []
    for _, k, label, row in _varied(sorted(ranked)):
        objects, found = judged[k].scene.objects or NO_OBJECTS, judged[k].found
        _, others, ious = _overlaps(objects.quads[row, None], found.quads)
        cause = "nothing is detected here"
        if len(others):
            best = (ious * found.scores[others]).argmax()
            cause = (
                f"nearest: {classes[found.labels[others[best]]]} {found.scores[others[best]]:.2f}, IoU {ious[best]:.2f}"
            )
        file = judged[k].scene.file_of(row)
        where = f" ({file.name}:{objects.lines[row]})" if file and objects.lines and objects.lines[row] else ""
        mistakes.append(Mistake(k, objects.quads[row], classes[label], cause + where))
    return mistakes


def _varied(ranked: Sequence[tuple]) -> list[tuple]:
    """The first of some (rank, scene, label, row), such that one crowd does not fill the page."""
    seen, turns = Counter[tuple](), []
    for _, scene, label, _ in ranked:
        turns.append(seen[scene, label] // _ALIKE)
        seen[scene, label] += 1
    return [ranked[k] for k in sorted(np.argsort(turns, kind="stable")[:SHOWN])]


def _overlaps(quads: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs that are near: their indices [P] in both sets of corners, and their IoUs [P]."""
    first, second = polygons(untangle(quads)[0]), polygons(untangle(others)[0])
    i, j = neighbours(first, second)
    ious = paired_iou(first[i], second[j], _NEAR)
    return i[ious >= _NEAR], j[ious >= _NEAR], ious[ious >= _NEAR]
