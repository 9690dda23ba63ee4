"""From scored boxes to an image's detections."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxrot import geometry
from jaxrot.ops.structures import Candidates, Detections
from jaxrot.ops.top_k import top_k
from jaxrot.target import map_fused

_LIKELY = 0.3  # the score from which a detection is taken as a sign of more objects
_REACH = 1.5  # between neighbours' centres, in their √area
_CROWDED = 0.9  # the share of a crowd's objects that have a neighbour


@dataclasses.dataclass(frozen=True)
class Selection:
    """The fields of `config.predict` that act within one network input."""

    score_threshold: float
    nms: float
    candidates: int
    max_detections: int

    def with_room(self, factor: int) -> "Selection":
        return dataclasses.replace(
            self, candidates=factor * self.candidates, max_detections=factor * self.max_detections
        )


def detect(candidates: Candidates, selection: Selection) -> Detections:
    """One image's detections from a head's candidates."""
    boxes, scores, best_dropped, ranked, headings = candidates
    capped = jnp.asarray(best_dropped is not None and best_dropped > selection.score_threshold)
    if ranked is not None:
        likeliest = boxes[jnp.arange(len(boxes)), scores.argmax(axis=1) % boxes.shape[1]]
        capped |= (ranked > 0) & crowd_goes_on(likeliest, scores.max(axis=1), ranked, selection)
    return select_detections(boxes, scores, selection, capped, headings)


def select_detections(
    boxes: jax.Array,
    scores: jax.Array,
    selection: Selection,
    capped: jax.Array | bool = False,
    headings: jax.Array | None = None,
) -> Detections:
    """Keeps the scores above the threshold, suppresses overlaps within each class, and returns the best.

    Args:
        boxes: [R, C, 5], or [R, 1, 5] when the classes share a box.
        scores: [R, C].
        selection: the thresholds and caps.
        capped: whether an earlier cap has already cut off likely objects.
        headings: [R], if there are any.
    """
    classes = scores.shape[1]
    top, index = top_k(scores.ravel(), selection.candidates)
    rows, labels = jnp.divmod(index, classes)
    chosen = boxes[rows, labels % boxes.shape[1]]
    kept = geometry.nms(chosen, top, selection.nms, labels=labels, valid=top > selection.score_threshold)
    best, order = top_k(jnp.where(kept, top, -1.0), selection.max_detections)
    overflow = (jnp.sum(scores > selection.score_threshold) > len(top)) | (jnp.sum(kept) > len(best))
    # An untrained network passes the threshold everywhere, and more room would only hold more of that.
    # With `top[0]` for the maximum, XLA would no longer recognise the top-k, and would sort every score.
    capped = (capped | overflow) & (top.max() >= _LIKELY)
    headings = None if headings is None else headings[rows[order]]
    return Detections(chosen[order], jnp.maximum(best, 0.0), labels[order], kept[order], capped, headings)


def crowd_goes_on(boxes: jax.Array, scores: jax.Array, count: jax.Array, selection: Selection) -> jax.Array:
    """Whether the worse half of `count` proposals still found new objects in a crowd, so that more would find more.

    `boxes` [R, 5] and `scores` [R] are what each proposal became, the best proposal first. Poor proposals also give
    false positives, of which more room would only give more. Those lie scattered.
    """
    rank = jnp.arange(len(scores))
    found = geometry.nms(boxes, -rank, selection.nms, valid=scores > selection.score_threshold)
    late = found & (2 * rank >= count)
    return jnp.sum(late & _has_neighbour(boxes, found)) > _CROWDED * jnp.sum(late)


def _has_neighbour(boxes: jax.Array, among: jax.Array) -> jax.Array:
    """Whether each of `boxes` [R, 5] has one of about its size right beside it, `among` [R] the others."""
    x, y, area = boxes[:, 0], boxes[:, 1], boxes[:, 2] * boxes[:, 3]
    index = jnp.arange(len(boxes))

    def has_one(own_index: jax.Array, own_x: jax.Array, own_y: jax.Array, own_area: jax.Array) -> jax.Array:
        near = (x - own_x) ** 2 + (y - own_y) ** 2 < _REACH**2 * area
        alike = (area < 2 * own_area) & (own_area < 2 * area)
        return (near & alike & among & (index != own_index)).any()

    return map_fused(has_one, index, x, y, area, block=64)
