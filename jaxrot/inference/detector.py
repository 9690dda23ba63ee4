"""The detector that `jaxrot.load` returns. `evaluate` and `predict` both go through it."""

import copy
import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from typing import Any, Self

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from data_pipeline.read_ahead import read_ahead
from jaxrot.config.parts import head_config
from jaxrot.config.tiles import radiometry
from jaxrot.inference.image_predictions import ImagePredictions
from jaxrot.inference.merge import Merger
from jaxrot.inference.network import Extent, Network, fetch
from jaxrot.inference.predictions import Predictions, cap_warning
from jaxrot.inference.reading import Job, ViewedTile, batches
from jaxrot.inference.sources import Source
from jaxrot.inference.views import average_views
from jaxrot.models.build import build_model
from jaxrot.ops.structures import Detections

logger = logging.getLogger(__name__)

_GROWTH = 4  # of the caps at each new try, which has a compiled program of its own


class Detector:
    """A trained model that finds objects in images of any size. It compiles on first use.

    `model` and `variables` are the Flax module and its weights, for looking inside the network.
    """

    def __init__(self, config: ConfigDict, variables: Any, *, step: int | None = None, model: Any = None):
        """`config` is a resolved one. `model` stands in for the one that it describes."""
        self.config = config
        self.step = step
        self.classes: tuple[str, ...] = tuple(config.data.classes)
        self.horizontal: bool = head_config(config).horizontal
        by_class = dict(config.predict.merge_nms_by_class)
        thresholds = [by_class.get(name, config.predict.merge_nms) for name in self.classes]
        self._merge = Merger(thresholds, config.predict.merge == "seams", self.horizontal)
        self.model = build_model(config) if model is None else model
        self.variables = variables
        self._network = Network(self.model, variables, tuple(config.data.tile), config.predict.tiles_per_device)

    def with_variables(self, variables: Any, step: int | None = None) -> Self:
        """This detector with other weights, without compiling again."""
        detector = copy.copy(self)
        detector._network, detector.step = self._network.with_variables(variables), step
        detector.variables = variables
        return detector

    def predict(self, image: Source, *, progress: bool = False) -> ImagePredictions:
        """The objects in one image: a path, a PIL image, or an array [H, W] or [H, W, bands]."""
        (found,) = self.predict_each([image], progress=progress)
        if isinstance(found, InputError):
            raise found
        if found.capped_tiles:
            logger.warning(cap_warning(found.capped_tiles))
        return found

    def predict_each(
        self, images: Iterable[Source], *, progress: bool = False, preview_side: int = 0
    ) -> Iterator[ImagePredictions | InputError]:
        """Yields, in order, each image's objects or the reason why it cannot be read.

        This is quicker than `predict` in a loop: reading, the network and merging overlap, and small images share
        batches. With a `preview_side`, each result has a `preview` of its image that is at most so large.
        """
        running = None
        inputs = batches(images, self.config, self._network.batch_size, progress, preview_side)
        with closing(read_ahead(inputs)) as stream:
            for tiles, finished in stream:
                outputs = self._network.start([t.pixels for t in tiles], [t.extent for t in tiles]) if tiles else None
                if running:
                    yield from self._collect(*running)
                running = tiles, outputs, finished
        if running:
            yield from self._collect(*running)

    def predict_tiles(self, tiles: Sequence[tuple[np.ndarray, Extent]]) -> list[Predictions]:
        """What one pass finds in network inputs [H, W, 3] with their extents, in their own pixels."""
        return self._network.predict([pixels for pixels, _ in tiles], [extent for _, extent in tiles], room=1)

    def _collect(
        self, tiles: list[ViewedTile], outputs: Future[Detections] | None, finished: list[Job]
    ) -> Iterator[ImagePredictions | InputError]:
        for tile, found in zip(tiles, self._with_room(tiles, fetch(outputs)) if outputs else [], strict=True):
            found = found[np.flatnonzero((found.quads.min(1) < tile.extent[::-1]).all(1))]  # not wholly in the padding
            quads = tile.window.to_scene(tile.view.undo(found.quads, tile.extent))
            tile.job.found[tile.view].append((tile.window, replace(found, quads=quads)[tile.window.serves(quads)]))
        for job in finished:
            yield job.error or self._finish(job)

    def _with_room(self, tiles: list[ViewedTile], batch: list[Predictions]) -> list[Predictions]:
        """The tiles' detections. Those that filled the model's caps are found again, with larger ones."""
        found, room = dict(enumerate(batch[: len(tiles)])), 1  # the rest is padding
        while (full := [i for i in found if found[i].capped_tiles]) and room < self.config.predict.room:
            room = min(_GROWTH * room, self.config.predict.room)
            again = self._network.predict([tiles[i].pixels for i in full], [tiles[i].extent for i in full], room)
            found.update(zip(full, again, strict=True))
        return list(found.values())

    def _finish(self, job: Job) -> ImagePredictions:
        views = []
        for parts in job.found.values():
            windows = np.array([(w.x, w.y, w.x + w.width, w.y + w.height) for w, _ in parts], float)
            windows = np.minimum(windows.reshape(-1, 4), job.size * 2)
            views.append(self._merge([found for _, found in parts], windows))
        found = average_views(views)
        found = replace(found[found.scores > self.config.predict.score_threshold], directed=self.config.data.heading)
        quads = found.rectangles() * job.to_image  # rectangles on the ground, whatever the pixels' shape
        found = replace(found, quads=quads, georeference=job.georeference, preview=job.preview)
        return ImagePredictions(
            **vars(found), classes=self.classes, image=job.image, radiometry=radiometry(self.config)
        )
