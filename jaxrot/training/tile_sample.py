"""A fixed sample of a split's tiles, held in memory, on which AP can be estimated at a known cost.

Whole scenes would not do: one of them can cost more than all that a short run can spare.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from ml_collections import ConfigDict

from data_pipeline.dataset import Scene
from data_pipeline.labels.objects import NO_OBJECTS, Objects
from data_pipeline.polygons import Coverage
from data_pipeline.resolution import resample_scene
from data_pipeline.tiles import TrainingTile, cut_tiles
from data_pipeline.tiling import Window, pad_content
from jaxrot.config.tiles import radiometry, tile_spec
from jaxrot.evaluation.matching import match
from jaxrot.evaluation.metrics import compute_metrics
from jaxrot.evaluation.protocols import Protocol
from jaxrot.inference.detector import Detector
from jaxrot.inference.hosts import gather, own_share
from jaxrot.inference.predictions import Predictions
from jaxrot.inference.windows import prediction_windows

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
        return found[(centres < corner).all(1) & self.window.serves(found.quads) & ~on_cut]


class TileSample:
    """Up to `size` of the tiles that hold a whole object. They are the same ones in every run on these scenes."""

    def __init__(self, config: ConfigDict, scenes: Sequence[Scene], size: int) -> None:
        spec = tile_spec(config)
        chosen = itertools.islice(_shuffled(config, [resample_scene(scene, spec) for scene in scenes]), size)
        self._chosen = sorted(chosen, key=lambda each: each.scene.image)  # so that each image is decoded once
        self._share = own_share([1] * len(self._chosen))
        own = [TrainingTile(*self._chosen[k][:2], np.zeros((0, 4, 2)), np.zeros(0, np.int32)) for k in self._share]
        self._inputs = [(pad_content(each, spec), each.shape[:2]) for each in cut_tiles(own, radiometry(config))]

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


def _shuffled(config: ConfigDict, scenes: Sequence[Scene]) -> Iterator[_Chosen]:
    spec = tile_spec(config)
    windows = [(s, w) for s in scenes if s.objects for w in prediction_windows(config, s.width, s.height, spec)]
    for index in np.random.default_rng(0).permutation(len(windows)):
        scene, window = windows[index]
        objects = scene.objects or NO_OBJECTS
        shares = Coverage(objects.quads).shares(window.x, window.y, window.width, window.height)
        whole = (shares >= _WHOLE) & window.serves(objects.quads)
        if (whole & ~objects.difficult).any():
            sought = Objects(
                objects.quads[whole], tuple(itertools.compress(objects.names, whole)), objects.difficult[whole]
            )
            cut = shapely.convex_hull(shapely.multipoints(objects.quads[(shares > 0) & (shares < _WHOLE)]))
            yield _Chosen(scene, window, sought, shapely.union_all(cut))
