"""RetinaNet's anchors, in the three forms that the literature uses."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrot.geometry.arrays import columns, from_columns
from jaxrot.ops.anchors import grid_anchors

_SIDE = 4  # of a square anchor at scale 1, in cells


class Family(NamedTuple):
    """The anchors of one cell, and where in the cell they lie."""

    ratios: Sequence[float]  # height over width
    offset: float = 0.0  # of the centre from the cell's corner, in cells
    shift: float = 0.0  # and in pixels
    rounded: bool = False  # sides are whole cells before scaling, as in Faster R-CNN's generator
    version: str = ""  # the angle version in whose form MMRotate 1.x names their sides

    def origin(self, stride: int) -> float:
        """The x and y of the first cell's anchors, in pixels."""
        return self.offset * stride + self.shift


FAMILIES = {
    "mmrotate": Family((1, 1 / 2, 2)),
    "H": Family((1, 1 / 2, 2, 1 / 3, 3, 5, 1 / 5), shift=1.5, rounded=True),
    "R": Family((1, 1 / 3, 3), offset=0.5),
}
FAMILIES |= {f"mmrotate_{name}": FAMILIES["mmrotate"]._replace(version=name) for name in ("le90", "le135", "oc")}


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
    anchors = grid_anchors(shape, stride, cell, family.origin(stride))
    if not family.version:
        return anchors
    x, y, w, h, _ = columns(anchors)
    turned = True if family.version == "oc" else ~_wider(shape, stride, cell)
    turn = np.pi / 2 if family.version == "le135" else -np.pi / 2
    return jnp.where(jnp.asarray(turned)[..., None], from_columns(x, y, h, w, jnp.float32(turn)), anchors)


def _wider(shape: Sequence[int], stride: int, cell: np.ndarray) -> jax.Array:
    """Whether MMRotate 1.x finds each anchor wider than tall: [rows · columns, A].

    It subtracts their corners in float32, so a square's answer changes from cell to cell, and its weights learn that.
    """

    def sides(count: int, side: np.ndarray) -> jax.Array:
        centres, half = np.arange(count, dtype=np.float32)[:, None] * stride, side * np.float32(stride / 2)
        return jnp.asarray((centres + half) - (centres - half))

    return (sides(shape[1], cell[:, 0]) > sides(shape[0], cell[:, 1])[:, None]).reshape(-1, len(cell))
