"""The input's scale and sizes, from the training objects."""

from collections.abc import Sequence

import numpy as np
import shapely

from data_pipeline.dataset import Scene
from data_pipeline.tiling import TileSpec, plan_windows, spans

LARGEST_TILE = 1024  # that is derived: the papers' own
_SMALLEST_INPUT = 128  # four cells a side at the backbone's top
_LARGEST_CROP = 256
LARGEST_SCALE = 4.0
_THIN_MARGIN = 1.5  # over the thinnest side trained on, for a class's thinner half and for zooming out
_FILL = 0.8  # the share of a tile's side that nearly all objects stay within


def scale_for(quads: np.ndarray, object_size: float, tile: int) -> float:
    """The scale at which the median of `quads` [N, 4, 2] has a √area of `object_size`, if 98% then fit in a tile."""
    scale = min(object_size / _median_size(quads), _FILL * tile / _span(quads), LARGEST_SCALE)
    return two_digits(scale)


def keep_thin_classes(scenes: Sequence[Scene], scale: float, min_side: float) -> float:
    """`scale`, or a larger one if most objects of some class would be thinner than `min_side` input pixels at it."""
    labels = [scene.objects for scene in scenes if scene.objects]
    names = np.concatenate([objects.names for objects in labels])
    widths = own_sides(np.concatenate([objects.quads for objects in labels])).min(axis=1)
    names, widths = names[widths >= 1], widths[widths >= 1]  # the others are slips, or do not show at any scale
    thinnest = min((float(np.median(widths[names == name])) for name in np.unique(names)), default=np.inf)
    if thinnest * scale >= min_side:
        return scale
    return two_digits(min(_THIN_MARGIN * min_side / thinnest, LARGEST_SCALE))


def cutting_tile(quads: np.ndarray, gap: int) -> tuple[int, int]:
    """The square tile that 98% of `quads` [N, 4, 2], in input pixels, fit in."""
    side = _side(max(_span(quads) / _FILL, 2 * gap), LARGEST_TILE)
    return side, side


def fitting_tile(scenes: Sequence[Scene], object_size: float) -> tuple[int, int]:
    """The tile of the median image's shape in which the median object has a √area of about `object_size`."""
    aspect = float(np.median([min(s.width, s.height) / max(s.width, s.height) for s in scenes]))
    trial = TileSpec((max(round(aspect * LARGEST_TILE), 1), LARGEST_TILE), fit=True)
    width = _side(LARGEST_TILE * object_size / _median_size(input_quads(scenes, trial)), LARGEST_TILE)
    return _side(aspect * width, width), width


def crop_for(quads: np.ndarray, tile: tuple[int, int]) -> int:
    """The side of a square that is as long as 90% of `quads` [N, 4, 2], in input pixels."""
    return _side(np.quantile(own_sides(quads).max(axis=1), 0.9), min(_LARGEST_CROP, *tile), np.ceil)


def input_scales(scene: Scene, spec: TileSpec) -> list[float]:
    """The input pixels per scene pixel at which all of a scene is trained on."""
    if spec.fit:
        return [float(plan_windows(scene.width, scene.height, spec)[0].scale)]
    return [scale for scale in spec.scales if not spec.min_span(scale)]


def input_quads(scenes: Sequence[Scene], spec: TileSpec) -> np.ndarray:
    """Every object at each of its scene's scales, [N, 4, 2]."""
    return np.concatenate([s.objects.quads * scale for s in scenes if s.objects for scale in input_scales(s, spec)])


def own_sides(quads: np.ndarray) -> np.ndarray:
    """`quads` [N, 4, 2] -> the mean length of each pair of opposite edges, [N, 2]."""
    edges = np.linalg.norm(quads - np.roll(quads, 1, axis=1), axis=-1)
    return (edges[:, :2] + edges[:, 2:]) / 2


def two_digits(value: float) -> float:
    """A derived setting, rounded so that it reads well in a config."""
    return float(f"{value:.2g}")


def _median_size(quads: np.ndarray) -> float:
    return max(float(np.sqrt(np.median(shapely.area(shapely.polygons(quads))))), 1.0)


def _span(quads: np.ndarray) -> float:
    return max(float(np.quantile(spans(quads), 0.98)), 1.0)


def _side(length: float, largest: int, rounding: np.ufunc = np.rint) -> int:
    return min(max(32 * int(rounding(length / 32)), _SMALLEST_INPUT), largest)
