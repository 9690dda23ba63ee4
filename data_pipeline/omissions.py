"""Which labelled objects a training run never sees, and why."""

from typing import NamedTuple

import numpy as np

from data_pipeline.polygons import Coverage, rectangle_measures
from data_pipeline.scene import Scene
from data_pipeline.tiles import windows_with_objects
from data_pipeline.tiling import TileSpec

REASONS = ("no_area", "off_image", "cut_by_every_tile", "too_small")


class Omissions(NamedTuple):
    """What tiling does to one scene."""

    reasons: np.ndarray  # [N] str: one of REASONS, or "" for an object that is trained on
    tiles: int  # with objects
    empty_tiles: int


def find_omissions(scene: Scene, spec: TileSpec, min_side: float) -> Omissions:
    """`min_side` is the thinnest object that is trained on, in input pixels."""
    assert scene.objects is not None
    quads = scene.objects.quads
    best_scale = np.zeros(len(quads))
    occupied = []
    for window, kept in windows_with_objects(scene, spec):
        best_scale[kept] = np.maximum(best_scale[kept], window.scale)
        occupied.append(len(kept) > 0)
    centres = quads.mean(axis=1)
    conditions = [
        Coverage(quads).areas == 0,
        ((centres < 0) | (centres > (scene.width, scene.height))).any(axis=1),
        best_scale == 0,
        rectangle_measures(quads)[1] * best_scale < 0.999 * min_side,  # the margin for rounding that training allows
    ]
    return Omissions(np.select(conditions, REASONS, ""), sum(occupied), occupied.count(False))
