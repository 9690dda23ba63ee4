"""Pairs each detection with the object that it overlaps most. The geometry is done once, for every threshold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_pipeline.areas import in_area, unlabelled
from data_pipeline.boxes import quad_headings
from data_pipeline.labels.objects import NO_OBJECTS, Objects
from data_pipeline.polygons import to_polygons, untangle
from data_pipeline.scene import Scene
from jaxrot.evaluation.protocols import IOU_THRESHOLDS, Protocol
from jaxrot.inference.neighbours import neighbours, paired_iou, polygons
from jaxrot.inference.predictions import Predictions, concatenate, quad_bounds, rect_corners

# An IoU this near a threshold equals it. Corners with one decimal can overlap by exactly 0.75, and the protocol, not
# floating-point error, must say whether that is a match. The error grows with an object's distance from the origin.
ROUNDING = 1e-9


class Matches(NamedTuple):
    """A split's D detections, best first, its G objects, and the P pairs that overlap by the lowest threshold."""

    scores: np.ndarray  # [D]
    labels: np.ndarray  # [D]
    truth_labels: np.ndarray  # [G]
    ignored: np.ndarray  # [G] bool
    detection: np.ndarray  # [P] rising; a detection's pairs come by falling IoU, and may be of any class
    truth: np.ndarray  # [P]
    iou: np.ndarray  # [P]
    heading_error: np.ndarray  # [P] radians from 0 to π, between the ways that their first edges face
    protocol: Protocol
    ranking: np.ndarray  # [D] each detection's place among those of all scenes, as they were given
    scenes: np.ndarray  # [D] the index of its scene
    truth_scenes: np.ndarray  # [G]

    def passes(self, threshold: float) -> np.ndarray:
        """[P] bool: the pairs that overlap enough."""
        return self.iou > threshold if self.protocol.strict else self.iou >= threshold

    def outcomes(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """The true positives and the false positives, [D] bool each. Detections on an ignored object are neither.

        A detection claims the object of its class that it overlaps most. If a better detection has claimed that
        object, it is a false positive: it gets no second choice.
        """
        pairs = np.flatnonzero(self.passes(threshold) & (self.labels[self.detection] == self.truth_labels[self.truth]))
        claimant, first = np.unique(self.detection[pairs], return_index=True)
        claimed = self.truth[pairs[first]]
        excused = self.ignored[claimed]
        true_positive, false_positive = np.zeros(len(self.scores), bool), np.ones(len(self.scores), bool)
        true_positive[claimant[~excused][np.unique(claimed[~excused], return_index=True)[1]]] = True
        false_positive[claimant[excused]] = False
        return true_positive, false_positive & ~true_positive

    def claims(self, true_positive: np.ndarray) -> np.ndarray:
        """For some true positives, [D] bool, the index of each one's pair with the object that it claimed."""
        own_class = self.labels[self.detection] == self.truth_labels[self.truth]
        pairs = np.flatnonzero(true_positive[self.detection] & own_class)
        return pairs[np.unique(self.detection[pairs], return_index=True)[1]]


def judged(scene: Scene, found: Predictions) -> Predictions:
    """The detections that can be called right or wrong: those on the scene's objects, and others on labelled ground."""
    if (unknown := unlabelled(scene)) is None:
        return found
    kept, shapes = ~in_area(unknown, found.quads), to_polygons(found.quads)
    # Where objects lie on one another, the ground under a centre does not tell whose it is.
    objects = to_polygons((scene.objects or NO_OBJECTS).quads)
    for others, is_judged in ((np.array(scene.ignored, object), False), (objects, True)):
        doubtful = np.flatnonzero(kept != is_judged)
        i, j = neighbours(shapes[doubtful], others)
        kept[doubtful[i[paired_iou(shapes[doubtful[i]], others[j], IOU_THRESHOLDS[0]) >= IOU_THRESHOLDS[0]]]] = (
            is_judged
        )
    return found[kept]


def match(
    truths: Sequence[Objects],
    found: Sequence[Predictions],
    classes: Sequence[str],
    protocol: Protocol,
    horizontal: bool = False,
) -> Matches:
    """Matches scene by scene. `horizontal` is DOTA's Task 2, on the horizontal rectangles around the corners."""
    index = {name: k for k, name in enumerate(classes)}
    pooled = concatenate(found)
    truth_quads, quads = np.concatenate([truth.quads for truth in truths]), pooled.quads
    if horizontal:  # Whole pixels, both ends included, as PASCAL VOC counts them.
        truth_quads = rect_corners(np.trunc(quad_bounds(truth_quads)) + np.array([0, 0, 1, 1]))
        quads = rect_corners(quad_bounds(quads) + np.array([0, 0, 1, 1]))
    shapes, truth_shapes = polygons(untangle(quads)[0]), polygons(untangle(truth_quads)[0])

    pairs, start, truth_start = [], 0, 0
    for objects, predictions in zip(truths, found, strict=True):
        end, truth_end = start + len(predictions), truth_start + len(objects.names)
        i, j = neighbours(shapes[start:end], truth_shapes[truth_start:truth_end])
        pairs.append((i + start, j + truth_start))
        start, truth_start = end, truth_end
    detection, truth = np.concatenate(pairs, axis=1)
    iou = paired_iou(shapes[detection], truth_shapes[truth], IOU_THRESHOLDS[0])
    for threshold in IOU_THRESHOLDS:
        iou[np.abs(iou - threshold) < ROUNDING] = threshold
    turn = quad_headings(quads[detection]) - quad_headings(truth_quads[truth])

    ranking = np.argsort(-pooled.scores, kind="stable")
    detection = np.argsort(ranking)[detection]
    order = np.lexsort((truth, -iou, detection))
    order = order[iou[order] >= IOU_THRESHOLDS[0]]
    return Matches(
        pooled.scores[ranking],
        pooled.labels[ranking],
        np.array([index[name] for objects in truths for name in objects.names], int),
        np.concatenate([objects.difficult for objects in truths]).astype(bool) & protocol.ignores_difficult,
        detection[order],
        truth[order],
        iou[order],
        np.abs((turn[order] + np.pi) % (2 * np.pi) - np.pi),
        protocol,
        ranking,
        np.repeat(np.arange(len(found)), list(map(len, found)))[ranking],
        np.repeat(np.arange(len(truths)), list(map(len, truths))),
    )


def confusion(matches: Matches, classes: int, min_score: float) -> np.ndarray:
    """Counts [classes + 1, classes + 1] of (true, detected) class at IoU 0.5. The last row and column are background.

    Detections from `min_score` up take, best first, the free object that they overlap most: first those of their own
    class, and then of any.
    """
    rows = matches.passes(IOU_THRESHOLDS[0]) & (matches.scores[matches.detection] >= min_score)
    pairs = np.column_stack([matches.detection, matches.truth])[rows]
    other_class = matches.labels[pairs[:, 0]] != matches.truth_labels[pairs[:, 1]]
    free_detections, free_truths = matches.scores >= min_score, ~matches.ignored
    counts = np.zeros((classes + 1, classes + 1), int)
    for detection, truth in pairs[np.argsort(other_class, kind="stable")].tolist():
        if free_detections[detection] and matches.ignored[truth]:
            free_detections[detection] = False
        elif free_detections[detection] and free_truths[truth]:
            free_detections[detection] = free_truths[truth] = False
            counts[matches.truth_labels[truth], matches.labels[detection]] += 1
    counts[:-1, -1] = np.bincount(matches.truth_labels[free_truths], minlength=classes)
    counts[-1, :-1] = np.bincount(matches.labels[free_detections], minlength=classes)
    return counts
