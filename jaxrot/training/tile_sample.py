"""A fixed sample of a split's tiles, held in memory, on which AP can be estimated at a known cost.

Whole scenes would not do: one of them can cost more than all that a short run can spare.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from ml_collections import ConfigDict

from data_pipeline.dataset import Scene
from data_pipeline.images import open_image
from data_pipeline.labels.objects import NO_OBJECTS, Objects
from data_pipeline.polygons import Coverage
from data_pipeline.resolution import resample_scene
from data_pipeline.tiling import PAD_COLOUR, TileSpec, Window
from jaxrot.config.tiles import radiometry, tile_spec
from jaxrot.evaluation.matching import judged, match
from jaxrot.evaluation.metrics import compute_metrics
from jaxrot.evaluation.protocols import Protocol
from jaxrot.inference.detector import Detector
from jaxrot.inference.hosts import gather, own_share
from jaxrot.inference.predictions import Predictions
from jaxrot.inference.reading import WindowReader
from jaxrot.inference.windows import Shape, input_shape, scene_windows

_WHOLE = 0.99  # of an object's area lies in a tile that it is sought in


class _Chosen(NamedTuple):
    """A window with its objects, in the scene's pixels."""

    scene: Scene
    window: Window
    sought: Objects
    cut: shapely.Geometry  # where it shows parts of other objects

    def judged(self, found: Predictions) -> Predictions:
        """Of detections in input pixels, those that can be called right or wrong, in the scene's pixels."""
        found = Predictions(self.window.to_scene(found.quads), found.scores, found.labels)
        centres, corner = found.quads.mean(1), (self.scene.width, self.scene.height)
        on_cut = shapely.intersects_xy(self.cut, centres)
        on_scene = ((centres >= 0) & (centres < corner)).all(1)
        return judged(self.scene, found[on_scene & self.window.serves(found.quads) & ~on_cut])


class TileSample:
    """Up to `size` of the tiles that hold a whole object. They are the same ones in every run on these scenes."""

    def __init__(self, config: ConfigDict, scenes: Sequence[Scene], size: int, shapes: Sequence[Shape] = ()) -> None:
        """With large windows, of the detector's `shapes`, it has as many pixels as those tiles."""
        spec = tile_spec(config)
        resampled = [resample_scene(scene, spec) for scene in scenes if scene.objects]
        windows = [(s, w) for s in resampled for w in scene_windows(config, s.width, s.height, shapes or [spec.tile])]
        shape = _main_shape([window for _, window in windows], spec)
        windows = [(scene, window) for scene, window in windows if input_shape(window, spec) == shape]
        count = math.ceil(size * math.prod(spec.tile) / math.prod(shape))
        chosen = itertools.islice(_shuffled(windows), count)
        self._chosen = sorted(chosen, key=lambda each: each.scene.image)  # so that each image is decoded once
        self._share = own_share([1] * len(self._chosen))
        self._inputs = []
        blank = np.full((*shape, 3), PAD_COLOUR, np.uint8), shape
        for path, group in itertools.groupby((self._chosen[k] for k in self._share), lambda each: each.scene.image):
            with open_image(path, radiometry(config)) as image:
                for scene, window, *_ in group:
                    self._inputs.append(WindowReader(image, (scene.width, scene.height)).read(window, spec) or blank)

    def __len__(self) -> int:
        return len(self._chosen)

    def score(self, detector: Detector, protocol: Protocol) -> dict[str, Any] | None:
        """The figures of metrics.json, with each tile as a scene. Each process predicts its share."""
        if not self._chosen:
            return None
        everyone = gather(dict(zip(self._share, detector.predict_tiles(self._inputs), strict=True)))
        found = [each.judged(everyone[k]) for k, each in enumerate(self._chosen)]
        matches = match([each.sought for each in self._chosen], found, detector.classes, protocol, detector.horizontal)
        return compute_metrics(matches, detector.classes)


def _main_shape(windows: Sequence[Window], spec: TileSpec) -> Shape:
    """The shape that shows most of the scenes. The evaluation at the end will compile it anyway."""
    areas: Counter[Shape] = Counter()
    for window in windows:
        shape = input_shape(window, spec)
        areas[shape] += 0 if window.min_span else math.prod(shape)
    return max(areas, key=areas.__getitem__, default=spec.tile)


def _shuffled(windows: Sequence[tuple[Scene, Window]]) -> Iterator[_Chosen]:
    coverage = functools.cache(lambda scene: Coverage(scene.objects.quads))
    for index in np.random.default_rng(0).permutation(len(windows)):
        scene, window = windows[index]
        objects = scene.objects or NO_OBJECTS
        shares = coverage(scene).shares(window.x, window.y, window.width, window.height)
        whole = (shares >= _WHOLE) & window.serves(objects.quads)
        if (whole & ~objects.difficult).any():
            cut = shapely.convex_hull(shapely.multipoints(objects.quads[(shares > 0) & (shares < _WHOLE)]))
            yield _Chosen(scene, window, objects[whole], shapely.union_all(cut))
