"""Which labelled objects a training run never sees, and why."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_pipeline.boxes import le90_boxes
from data_pipeline.polygons import Coverage
from data_pipeline.resolution import resample_scene
from data_pipeline.scene import Scene
from data_pipeline.tiles import windows_with_objects
from data_pipeline.tiling import TileSpec

logger = logging.getLogger(__name__)

REASONS = ("no_area", "off_image", "cut_by_every_tile", "too_small")
_REMEDIES = {
    "cut_by_every_tile": "Raise data.gap, or add a smaller scale to data.scales.",
    "too_small": "Raise data.scales, or data.tile if images are fitted.",
}


class DroppedObjects(NamedTuple):
    """What tiling does to one scene."""

    reasons: np.ndarray  # [N] str: one of REASONS, or "" for an object that is trained on
    tiles: int  # with objects
    empty_tiles: int


def find_dropped(scene: Scene, spec: TileSpec, min_side: float) -> DroppedObjects:
    """`min_side` is the thinnest object that is trained on, in input pixels."""
    scene = resample_scene(scene, spec)
    assert scene.objects is not None
    quads = scene.objects.quads
    widths, least = le90_boxes(quads)[:, 3], 0.999 * min_side  # the margin for rounding that training allows
    best_scale = np.zeros(len(quads))
    occupied = []
    for window, kept in windows_with_objects(scene, spec):
        occupied.append(len(kept) > 0)
        if window.min_span:  # what is too thin here is missing because the finer tiles cut it
            kept = kept[window.serves(quads[kept]) & (widths[kept] * window.scale >= least)]
        best_scale[kept] = np.maximum(best_scale[kept], window.scale)
    centres = quads.mean(axis=1)
    conditions = [
        Coverage(quads).areas == 0,
        ((centres < 0) | (centres > (scene.width, scene.height))).any(axis=1),
        best_scale == 0,
        widths * best_scale < least,
    ]
    return DroppedObjects(np.select(conditions, REASONS, ""), sum(occupied), occupied.count(False))


def report_dropped(scenes: Sequence[Scene], spec: TileSpec, min_side: float) -> None:
    """Warns, class by class, of the objects that this tiling leaves out of training."""
    totals: Counter[str] = Counter()
    left_out: dict[str, Counter[str]] = {reason: Counter() for reason in _REMEDIES}
    for scene in scenes:
        if scene.objects:
            names, reasons = np.array(scene.objects.names, object), find_dropped(scene, spec, min_side).reasons
            totals.update(names)
            for reason, counts in left_out.items():
                counts.update(names[reasons == reason])
    for reason, counts in left_out.items():
        if counts:
            worst_first = sorted(counts, key=lambda name: -counts[name] / totals[name])
            listed = ", ".join(f"{name} {counts[name]:,} of {totals[name]:,}" for name in worst_first)
            logger.warning("Not trained on, as %s: %s. %s", reason.replace("_", " "), listed, _REMEDIES[reason])
