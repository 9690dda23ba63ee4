"""Whether the order of corners tells which way objects face.

A program that numbers a box's corners goes by the box alone: it begins at the top left, or turns by an angle with a
range of 90° or 180°. Its first edges thus all face one half of the compass, as real objects' fronts do not.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from data_pipeline.boxes import quad_headings
from data_pipeline.labels.objects import Objects

_STRAYS = 0.03  # of the boxes may face anywhere, as those do that were drawn again by hand
_HALF_TURN = 0.52  # with room for rounded corners
_CHANCE = 0.01


def face_all_ways(quads: np.ndarray) -> bool:
    """Whether the first edges of `quads` [N, 4, 2] spread further than a program would have put them."""
    return len(quads) > 0 and _arc(quads) > _HALF_TURN


def classes_with_headings(labels: Iterable[Objects], classes: Sequence[str]) -> tuple[str, ...]:
    """Those of `classes` whose objects face all ways, or are so few that they may face one way by chance."""
    labels = list(labels)
    quads = np.concatenate([objects.quads for objects in labels])
    names = np.array([name for objects in labels for name in objects.names], object)

    def has_headings(own: np.ndarray) -> bool:
        count = len(own)
        return count > 0 and (face_all_ways(own) or count * _arc(own) ** (count - 1) > _CHANCE)

    return tuple(name for name in classes if has_headings(quads[names == name]))


def _arc(quads: np.ndarray) -> float:
    """The least share of a turn that holds the headings of `quads` [N, 4, 2], but for strays."""
    turns = np.sort(quad_headings(quads)) / (2 * np.pi)
    held = math.ceil((1 - _STRAYS) * len(turns))
    return float((np.concatenate([turns, turns + 1])[held - 1 :][: len(turns)] - turns).min())
