"""The coarser scales that objects need when they are too long for any tile."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data_pipeline.boxes import le90_boxes
from data_pipeline.polygons import Coverage
from data_pipeline.scene import Scene
from data_pipeline.tiles import MIN_SHARE
from data_pipeline.tiles.dropped_objects import find_dropped
from data_pipeline.tiling import TileSpec, spans
from jaxrot.training.sizes import two_digits

_MOST_ADDED = 4
_STEP = 0.7  # a further scale is at most this share of the last
_MARGIN = 1.06  # for rounding a scale to two digits


def cover_long_objects(scenes: Sequence[Scene], spec: TileSpec, min_side: float) -> TileSpec:
    """`spec` with further scales, until each long object is in a tile and at least `min_side` input pixels thick."""
    missed = [scene for scene in scenes if scene.objects]
    for _ in range(_MOST_ADDED):
        cut = {scene: quads for scene in missed if len(quads := _cut_objects(scene, spec, min_side))}
        scale = _next_scale(np.concatenate([np.zeros((0, 4, 2)), *cut.values()]), spec, min_side)
        if scale is None:
            break
        missed, spec = list(cut), replace(spec, scales=(*spec.scales, scale), long_scales=(*spec.long_scales, scale))
    return spec


def _cut_objects(scene: Scene, spec: TileSpec, min_side: float) -> np.ndarray:
    """The objects [N, 4, 2] that every tile cuts, though the image's own edge does not."""
    assert scene.objects is not None
    quads = scene.objects.quads[find_dropped(scene, spec, min_side).reasons == "cut_by_every_tile"]
    return quads[Coverage(quads).shares(0, 0, scene.width, scene.height) >= MIN_SHARE]


def _next_scale(quads: np.ndarray, spec: TileSpec, min_side: float) -> float | None:
    """One scale for as many of the cut objects `quads` [N, 4, 2] as can share it. None if no scale helps any."""
    coarsest, reach = min(spec.scales), spans(quads)
    thinnest = _MARGIN * min_side / le90_boxes(quads)[:, 3]
    largest = np.minimum(min(spec.tile) / MIN_SHARE / reach, _STEP * coarsest)
    helped = (reach * coarsest >= spec.long_span) & (thinnest <= largest)
    if not helped.any():
        return None
    # With its middle part no longer than the overlap, an object is in some tile wherever it lies. A thin one is better
    # kept thick, in the hope of that: if it is still cut, it gets the next scale.
    surely_held = spec.long_span / MIN_SHARE / _MARGIN / reach
    thick = np.clip(MIN_SHARE * largest, thinnest, 2 * thinnest)
    return two_digits(max(np.minimum(surely_held, largest)[helped].min(), thick[helped].max()))
