"""Detections on a whole image, as NumPy arrays.

Past the network everything is NumPy in float64: the number of boxes changes with every image, which would make JAX
compile again, and a large scene's coordinates outgrow float32.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from data_pipeline.boxes import box_corners, front_first, le90_boxes, quad_headings

if TYPE_CHECKING:
    from PIL.Image import Image

    from data_pipeline.images import Georeference


@dataclass(frozen=True, eq=False)
class Predictions:
    """What was found in one image. A detector lists the best first."""

    quads: np.ndarray = field(default_factory=lambda: np.zeros((0, 4, 2)))  # [N, 4, 2] corners, in image pixels
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0))  # [N]
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))  # [N] indices into the class names
    capped_tiles: int = 0  # tiles in which a cap on proposals or detections cut off likely objects
    georeference: Georeference | None = None
    preview: tuple[Image, np.ndarray] | None = None  # if asked for: the image shrunk, and the (x, y) factors to it
    directed: bool = False  # whether the edge from each quad's first corner to its second is the object's front

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        """The detections that a mask, an index array or a slice picks."""
        return replace(self, quads=self.quads[rows], scores=self.scores[rows], labels=self.labels[rows])

    @property
    def boxes(self) -> np.ndarray:
        """[N, 5] (cx, cy, w, h, θ), le90."""
        return le90_boxes(self.quads)

    @property
    def headings(self) -> np.ndarray | None:
        """[N] radians in [−π, π) from the centre towards the front, measured as θ is; None without `data.heading`."""
        return quad_headings(self.quads) if self.directed else None

    @property
    def has_front(self) -> np.ndarray:
        """[N] bool: the detections whose heading means something."""
        return np.full(len(self), self.directed)

    def rectangles(self) -> np.ndarray:
        """The corners [N, 4, 2] of `boxes`, clockwise on screen. A front edge stays the first."""
        corners, headings = box_corners(self.boxes), self.headings
        return corners if headings is None else front_first(corners, headings)

    def heading_votes(self) -> np.ndarray:
        """[N] complex: the way that each first edge faces, as long as its score. The angle of a sum is their vote."""
        return self.scores * np.exp(1j * quad_headings(self.quads))

    def best_first(self) -> Self:
        """The same detections by falling score. Ties keep their order."""
        return self[np.argsort(-self.scores, kind="stable")]


def concatenate(parts: Sequence[Predictions]) -> Predictions:
    """The detections of all parts, in order."""
    parts = [Predictions(), *parts]
    return Predictions(
        np.concatenate([part.quads for part in parts]),
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.labels for part in parts]),
        sum(part.capped_tiles for part in parts),
        directed=any(part.directed for part in parts),
    )


def cap_warning(tiles: int) -> str:
    """What to tell the user when tiles were too crowded for the model's caps."""
    return (
        f"{tiles} tile(s) were still full when run with all the room allowed, so objects may be missing. Raise "
        "predict.room, as in --config.predict.room=64."
    )


def quad_bounds(quads: np.ndarray) -> np.ndarray:
    """Corners [N, 4, 2] -> the horizontal rectangles around them, [N, 4] (x1, y1, x2, y2)."""
    corners = np.ascontiguousarray(quads.swapaxes(0, 1))  # NumPy is slow to reduce a short inner axis
    return np.concatenate([corners.min(0), corners.max(0)], -1)


def rect_corners(rects: np.ndarray) -> np.ndarray:
    """Horizontal rectangles [N, 4] -> corners [N, 4, 2]."""
    return rects[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
