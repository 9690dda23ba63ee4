"""How long predicting a split will take, by predicting a part of it. What is compiled on the way is kept."""

import bisect
import copy
import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from data_pipeline.dataset import Scene
from data_pipeline.resolution import resample_scene
from jaxrot.config.tiles import tile_spec
from jaxrot.inference.detector import Detector
from jaxrot.inference.hosts import own_share
from jaxrot.inference.windows import Shape

# A long evaluation must be known better, so this share of it is rehearsed, within this many times the allowance.
_SHARE, _MOST_ALLOWANCES = 0.1, 4


class Rehearsal(NamedTuple):
    """What was measured on this host's share of the scenes."""

    seconds: float  # to predict them all
    per_pixel: float  # seconds, for a pixel of a network input
    compiling: float  # the seconds that one program took


class _Inputs(NamedTuple):
    """A scene's network inputs."""

    scene: Scene
    shapes: list[Shape]  # [N]
    places: np.ndarray  # [N] shapely rectangles, in the image's own pixels

    def pixels(self, region: shapely.Geometry | None = None) -> int:
        """Those of all inputs, or of those that meet a `region`."""
        sizes = np.array(list(map(math.prod, self.shapes)), int)
        return int(sizes.sum() if region is None else sizes[shapely.intersects(region, self.places)].sum())

    def part(self, quota: float) -> shapely.Geometry:
        """The fewest scattered points whose inputs have a `quota` of pixels."""
        centres = shapely.centroid(np.random.default_rng(0).permutation(self.places))
        counts = range(1, len(centres))
        fewer = bisect.bisect_left(counts, quota, key=lambda count: self.pixels(shapely.multipoints(centres[:count])))
        return shapely.multipoints(centres[: fewer + 1])


def rehearse(detector: Detector, scenes: Sequence[Scene], allowance: float) -> Rehearsal:
    """Compiles all that `scenes` need, and then spends about `allowance` seconds on predicting some of them."""
    share = np.random.default_rng(0).permutation(own_share([scene.width * scene.height for scene in scenes]))
    planned = [_plan(detector, scenes[index]) for index in share]
    shapes, total = {shape for each in planned for shape in each.shapes}, sum(each.pixels() for each in planned)
    if not total:
        return Rehearsal(0.0, 0.0, 0.0)
    began = time.monotonic()
    detector.prepare(sorted(shapes))
    compiling = (time.monotonic() - began) / len(shapes)

    # Half-trained weights fill their caps. Trying again with more room would compile what the run may never need.
    detector = copy.copy(detector)
    detector.config = copy.deepcopy(detector.config)
    detector.config.predict.room = 1

    pixels, seconds = _predict(detector, planned, quota=1)  # This only tells how much there is time for.
    while True:
        wanted = float(np.clip(_SHARE * total * seconds / pixels, allowance, _MOST_ALLOWANCES * allowance))
        before, (pixels, seconds) = pixels, _predict(detector, planned, quota=wanted * pixels / seconds)
        if seconds >= wanted / 3 or pixels in (before, total):
            return Rehearsal(total * seconds / pixels, seconds / pixels, compiling)


def _plan(detector: Detector, scene: Scene) -> _Inputs:
    seen = resample_scene(scene, tile_spec(detector.config))
    inputs = detector.inputs(seen.width, seen.height)
    factors = (scene.width / seen.width, scene.height / seen.height) * 2
    places = shapely.box(*(np.reshape([window.bounds for _, window in inputs], (-1, 4)) * factors).T)
    wanted = np.arange(len(inputs)) if scene.area is None else np.flatnonzero(shapely.intersects(scene.area, places))
    return _Inputs(scene, [inputs[index][0] for index in wanted], places[wanted])


def _predict(detector: Detector, planned: Sequence[_Inputs], quota: float) -> tuple[int, float]:
    """Predicts at least a `quota` of input pixels, if there are so many. Returns how many, and the seconds."""
    chosen = list(_choose(planned, quota))
    regions = iter([region for _, region in chosen])
    began = time.monotonic()
    for _ in detector.predict_each([each.scene.image for each, _ in chosen], aoi=lambda _: next(regions)):
        pass
    return sum(each.pixels(region) for each, region in chosen), time.monotonic() - began


def _choose(planned: Sequence[_Inputs], quota: float) -> Iterator[tuple[_Inputs, shapely.Geometry | None]]:
    """The first scenes, each with its region. Only one that alone is past the `quota` is not taken whole."""
    taken = 0
    for each in (each for each in planned if each.shapes):
        region = each.part(quota) if each.pixels() > quota else each.scene.area
        yield each, region
        if (taken := taken + each.pixels(region)) >= quota:
            return
