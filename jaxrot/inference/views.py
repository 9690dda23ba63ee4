"""Flipped and turned views of a tile, and the average of what the network finds in them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from data_pipeline.boxes import front_first
from jaxrot.inference.neighbours import greedy_groups, one_vote_each
from jaxrot.inference.predictions import Predictions, concatenate

SAME_OBJECT_IOU = 0.5


class View(NamedTuple):
    """One of a square's eight symmetries: first the flips, then the exchange of x and y."""

    flip_x: bool = False
    flip_y: bool = False
    transpose: bool = False

    def apply(self, pixels: np.ndarray, extent: tuple[int, int]) -> tuple[np.ndarray, tuple[int, int]]:
        """The view of a tile [H, W, 3] and of its content's (h, w). The padding stays on the right and below."""
        if not any(self):
            return pixels, extent
        h, w = extent
        viewed = pixels.copy()
        viewed[:h, :w] = pixels[:h, :w][:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]
        return (viewed.swapaxes(0, 1), (w, h)) if self.transpose else (viewed, (h, w))

    def undo(self, points: np.ndarray, extent: tuple[int, int]) -> np.ndarray:
        """Points [..., 2] in the view, whose content is `extent` -> the same points in the tile."""
        points = np.where(
            (self.flip_y, self.flip_x) if self.transpose else (self.flip_x, self.flip_y), extent[::-1] - points, points
        )
        return points[..., ::-1] if self.transpose else points


_FLIPS = tuple(View(x, y) for y in (False, True) for x in (False, True))
VIEWS = {
    "one": (View(),),
    "flips": _FLIPS,
    "turns": (View(), View(True, True), View(True, False, True), View(False, True, True)),
    "all": _FLIPS + tuple(view._replace(transpose=True) for view in _FLIPS),
}


def average_views(views: Sequence[Predictions]) -> Predictions:
    """One detection per object: its boxes averaged by score, and its scores averaged with 0 for a view that missed."""
    if len(views) == 1:
        return views[0]
    pooled = concatenate(views)
    source = np.repeat(np.arange(len(views)), [len(view) for view in views])
    order = np.argsort(-pooled.scores, kind="stable")
    pooled, source = pooled[order], source[order]
    averages = [_average(pooled[pooled.labels == k], source[pooled.labels == k]) for k in np.unique(pooled.labels)]
    found = concatenate(averages).best_first()
    return replace(found, scores=found.scores / len(views), capped_tiles=pooled.capped_tiles)


def _average(found: Predictions, source: np.ndarray) -> Predictions:
    """One class's detections, best first, from the views `source` [N] -> mean boxes with summed scores."""
    leaders = greedy_groups(found.quads, SAME_OBJECT_IOU)
    voters = one_vote_each(leaders, source)
    weights, leaders = found.scores[voters], leaders[voters]
    quads, scores, votes = np.zeros_like(found.quads), np.zeros(len(found)), np.zeros(len(found), complex)
    np.add.at(quads, leaders, weights[:, None, None] * _align(found.quads[voters], found.quads[leaders]))
    np.add.at(scores, leaders, weights)
    np.add.at(votes, leaders, found.heading_votes()[voters])
    kept = scores > 0
    quads = front_first(quads[kept] / scores[kept, None, None], np.angle(votes[kept]))
    return Predictions(quads, scores[kept], found.labels[kept])


def _align(quads: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Renumbers the corners of quads [N, 4, 2] to lie nearest to those of their references."""
    orders = [(start + step * np.arange(4)) % 4 for start in range(4) for step in (1, -1)]
    options = quads[:, orders]  # [N, 8, 4, 2]
    nearest = np.square(options - references[:, None]).sum((2, 3)).argmin(1)
    return options[np.arange(len(quads)), nearest]
