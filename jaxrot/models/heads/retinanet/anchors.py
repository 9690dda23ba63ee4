"""RetinaNet's anchors, in the three forms that the literature uses."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxrot.ops.anchors import grid_anchors

_SIDE = 4  # of a square anchor at scale 1, in cells


class Family(NamedTuple):
    """The anchors of one cell, and where in the cell they lie."""

    ratios: Sequence[float]  # height over width
    offset: float = 0.0  # of the centre from the cell's corner, in cells
    shift: float = 0.0  # and in pixels
    rounded: bool = False  # sides are whole cells before scaling, as in Faster R-CNN's generator

    def origin(self, stride: int) -> float:
        """The x and y of the first cell's anchors, in pixels."""
        return self.offset * stride + self.shift


FAMILIES = {
    "mmrotate": Family((1, 1 / 2, 2)),
    "H": Family((1, 1 / 2, 2, 1 / 3, 3, 5, 1 / 5), shift=1.5, rounded=True),
    "R": Family((1, 1 / 3, 3), offset=0.5),
}


def cell_anchors(family: Family, scales: Sequence[float], degrees: Sequence[float]) -> np.ndarray:
    """(w, h, θ) of a cell's anchors [A, 3], with sides in cells, ordered by ratio, scale and angle."""
    anchors = []
    for ratio in family.ratios:
        width = max(round(_SIDE / ratio**0.5), 1) if family.rounded else _SIDE / ratio**0.5
        height = max(round(width * ratio), 1) if family.rounded else width * ratio
        anchors += [(width * scale, height * scale, np.radians(angle)) for scale in scales for angle in degrees]
    return np.array(anchors, np.float32)


def level_anchors(shape: Sequence[int], stride: int, family: Family, cell: np.ndarray) -> jax.Array:
    """The anchors `cell` [A, 3] on a level of `shape` (rows, columns), as boxes [rows · columns, A, 5]."""
    return grid_anchors(shape, stride, cell, family.origin(stride))
