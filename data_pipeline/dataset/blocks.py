"""The 4:1 split of a single raster, by square blocks. An object belongs to the block that holds its centre."""

import itertools
from collections.abc import Set

import numpy as np
import shapely

from data_pipeline.areas import confine, in_area, seen_area
from data_pipeline.scene import Scene

_PARTS = 5  # one of which is `val`
_SIDES = (1024, 512, 256, 128)  # pixels
_ACROSS = 8  # blocks along a square raster's side, at least, unless they would be under the usual least side
_USUAL_LEAST = 256
_SLIVER = 1.0  # pixels of a block's edge that do not make it seen


def split_by_blocks(scene: Scene, trained_on: Set[str] = frozenset()) -> tuple[Scene, Scene] | None:
    """The scene's `train` and `val` parts. None if its objects are too few or too close together for both.

    The blocks follow from the raster's size, and not from its labels, unless that would leave `val` with no object
    or with most. Those that a model has seen any of, by `trained_on`, are `train`, unless nothing else is left.
    """
    if not scene.objects:
        return None
    whole = shapely.box(0, 0, scene.width, scene.height)
    largest = max(_USUAL_LEAST, np.sqrt(whole.area) / _ACROSS)
    sides = [side for side in _SIDES if side <= largest]
    for seen, side, phase in itertools.product((seen_area(scene, trained_on), None), sides, range(_PARTS)):
        blocks = _blocks(whole if scene.area is None else whole & scene.area, side, phase)
        if seen is not None:
            blocks = blocks[~shapely.intersects(seen, shapely.buffer(blocks, -_SLIVER, join_style="mitre"))]
        val = whole & shapely.MultiPolygon(list(blocks))
        if 0 < in_area(val, scene.objects.quads).sum() <= len(scene.objects) / 2:
            return confine(scene, whole - val), confine(scene, val)
    return None


def _blocks(area: shapely.Geometry, side: int, phase: int) -> np.ndarray:
    """The squares [K] for `val` that meet `area`: a knight's move apart, so every five in a row or a column has one."""
    first, last = np.reshape(area.bounds, (2, 2)).astype(int) // side
    column, row = np.mgrid[first[0] : last[0] + 1, first[1] : last[1] + 1].reshape(2, -1)
    x, y = (side * each[(column + 2 * row) % _PARTS == (phase + 1) % _PARTS] for each in (column, row))
    blocks = shapely.box(x, y, x + side, y + side)
    shapely.prepare(area)
    return blocks[shapely.intersects(area, blocks)]
