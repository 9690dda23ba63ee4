"""From scored boxes to an image's detections."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxrot import geometry
from jaxrot.ops.structures import Detections
from jaxrot.ops.top_k import top_k


@dataclasses.dataclass(frozen=True)
class Selection:
    """The fields of `config.predict` that act within one network input."""

    score_threshold: float
    nms: float
    candidates: int
    max_detections: int


def select_detections(
    boxes: jax.Array, scores: jax.Array, selection: Selection, capped: jax.Array | bool = False
) -> Detections:
    """Keeps the scores above the threshold, suppresses overlaps within each class, and returns the best.

    Args:
        boxes: [R, C, 5], or [R, 1, 5] when the classes share a box.
        scores: [R, C].
        selection: the thresholds and caps.
        capped: whether an earlier cap has already cut off likely objects.
    """
    classes = scores.shape[1]
    top, index = top_k(scores.ravel(), selection.candidates)
    rows, labels = jnp.divmod(index, classes)
    chosen = boxes[rows, labels % boxes.shape[1]]
    kept = geometry.nms(chosen, top, selection.nms, labels=labels, valid=top > selection.score_threshold)
    best, order = top_k(jnp.where(kept, top, -1.0), selection.max_detections)
    overflow = (jnp.sum(scores > selection.score_threshold) > len(top)) | (jnp.sum(kept) > len(best))
    return Detections(chosen[order], jnp.maximum(best, 0.0), labels[order], kept[order], capped | overflow)
