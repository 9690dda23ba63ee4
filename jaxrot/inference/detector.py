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

from data_pipeline.areas import in_area
from data_pipeline.errors import InputError
from data_pipeline.read_ahead import read_ahead
from data_pipeline.tiling import Window
from jaxrot.config.parts import head_config
from jaxrot.config.tiles import radiometry
from jaxrot.inference.areas import Aoi, as_region
from jaxrot.inference.image_predictions import ImagePredictions
from jaxrot.inference.merge import Merger
from jaxrot.inference.network import Extent, Network
from jaxrot.inference.predictions import Predictions, cap_warning
from jaxrot.inference.reading import Job, Reader, ViewedTile, batches
from jaxrot.inference.sources import Source
from jaxrot.inference.views import average_views
from jaxrot.inference.windows import Shape, input_shape, rooms

logger = logging.getLogger(__name__)


class Detector:
    """A trained model that finds objects in images of any size. It compiles on first use.

    `model` and `variables` are the Flax module and its weights, for looking inside the network. An ONNX export has
    neither.
    """

    def __init__(
        self,
        config: ConfigDict,
        variables: Any,
        *,
        step: int | None = None,
        model: Any = None,
        network: Network | None = None,
        horizontal: bool | None = None,
    ):
        """`config` is a resolved one. `model` stands in for the one that it describes, and `network` for all of JAX.

        `horizontal` stands in for what the config's head says, so that a user's head need not be run.
        """
        self.config = config
        self.step = step
        self.min_scores: dict[str, float] = {}  # the score cuts that its evaluation chose, by class
        self.classes: tuple[str, ...] = tuple(config.data.classes)
        self.horizontal: bool = head_config(config).horizontal if horizontal is None else horizontal
        by_class = dict(config.predict.merge_nms_by_class)
        thresholds = [by_class.get(name, config.predict.merge_nms) for name in self.classes]
        self._merge = Merger(thresholds, config.predict.merge == "seams", self.horizontal)
        if network is None:
            from jaxrot.inference.jax_network import JaxNetwork
            from jaxrot.models.build import build_model

            from_config, model = model is None, build_model(config) if model is None else model
            network = JaxNetwork(config, model, variables, from_config)
        self.model, self.variables, self._network = model, variables, network

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The heights and widths that its windows can have. Each is compiled when an image first needs it."""
        return self._network.shapes

    def with_variables(self, variables: Any, step: int | None = None) -> Self:
        """This detector with other weights, without compiling again."""
        detector = copy.copy(self)
        detector._network, detector.step = self._network.with_variables(variables), step
        detector.variables, detector.min_scores = variables, {}
        return detector

    def predict(self, image: Source, *, progress: bool = False, aoi: Aoi = None) -> ImagePredictions:
        """The objects in one image: a path, a PIL image, or an array [H, W] or [H, W, bands].

        With an `aoi`, only those whose centres lie in it are found, and windows outside it are not read. It is a file
        of polygons, a shapely polygon in pixels, or a function from the open image to such a polygon.
        """
        (found,) = self.predict_each([image], progress=progress, aoi=aoi)
        if isinstance(found, InputError):
            raise found
        if found.area is not None and found.area.is_empty:
            logger.warning("The area of interest does not reach the image, so nothing was looked for.")
        if found.capped_tiles:
            logger.warning(cap_warning(found.capped_tiles))
        return found

    def predict_each(
        self, images: Iterable[Source], *, progress: bool = False, preview_side: int = 0, aoi: Aoi = None
    ) -> Iterator[ImagePredictions | InputError]:
        """Yields, in order, each image's objects or the reason why it cannot be read.

        This is quicker than `predict` in a loop: reading, the network and merging overlap, and small images share
        batches. With a `preview_side`, each result has a `preview` of its image that is at most so large.
        """
        running = None
        reader = Reader(self.config, self.shapes, progress, preview_side, as_region(aoi))
        inputs = batches(images, reader, lambda shape: self._network.batch_size(shape, self._first_room(shape)))
        with closing(read_ahead(inputs)) as stream:
            for tiles, finished in stream:
                outputs = self._start(tiles) if tiles else None
                if running:
                    yield from self._collect(*running)
                running = tiles, outputs, finished
        if running:
            yield from self._collect(*running)

    def predict_tiles(self, tiles: Sequence[tuple[np.ndarray, Extent]]) -> list[Predictions]:
        """What one pass finds in network inputs [H, W, 3] of one shape with their extents, in their own pixels."""
        pixels, extents = [pixels for pixels, _ in tiles], [extent for _, extent in tiles]
        return self._network.predict(pixels, extents, self._first_room(pixels[0].shape[:2])) if tiles else []

    def inputs(self, width: int, height: int) -> list[tuple[Shape, Window]]:
        """Each network input's shape and window, blank or not, for an image of this size at the model's resolution."""
        inputs = []
        for window, spec, views in Reader(self.config, self.shapes).plan(width, height):
            shape = input_shape(window, spec)
            inputs += [(shape[::-1] if view.transpose else shape, window) for view in views]
        return inputs

    def prepare(self, shapes: Iterable[Shape]) -> None:
        """Compiles the programs for inputs of these shapes now."""
        for shape in shapes:
            self._network.program(shape, self._first_room(shape))

    def _first_room(self, shape: Shape) -> int:
        return next(rooms(self.config, shape))

    def _start(self, tiles: list[ViewedTile]) -> Future[list[Predictions]]:
        room = self._first_room(tiles[0].pixels.shape[:2])
        return self._network.start([tile.pixels for tile in tiles], [tile.extent for tile in tiles], room)

    def _collect(
        self, tiles: list[ViewedTile], outputs: Future[list[Predictions]] | None, finished: list[Job]
    ) -> Iterator[ImagePredictions | InputError]:
        for tile, found in zip(tiles, self._with_room(tiles, outputs.result()) if outputs else [], strict=True):
            tile.job.found[tile.view].append((tile.window, tile.in_scene(found)))
        for job in finished:
            yield job.error or self._finish(job)

    def _with_room(self, tiles: list[ViewedTile], batch: list[Predictions]) -> list[Predictions]:
        """The tiles' detections. Those that filled the model's caps are found again, with larger ones."""
        found = dict(enumerate(batch))
        for room in list(rooms(self.config, tiles[0].pixels.shape[:2]))[1:]:
            full = [i for i in found if found[i].capped_tiles]
            again = self._network.predict([tiles[i].pixels for i in full], [tiles[i].extent for i in full], room)
            found.update(zip(full, again, strict=True))
        return list(found.values())

    def _finish(self, job: Job) -> ImagePredictions:
        views = []
        for parts in job.found.values():
            windows = np.reshape([window.bounds for window, _ in parts], (-1, 4)).clip(0.0, job.size * 2)
            by_scale = self.config.predict.window or self.config.data.long_scales  # Their sizes may then be equal.
            scales = np.array([window.scale for window, _ in parts]) if by_scale else None
            views.append(self._merge([found for _, found in parts], windows, scales))
        found = average_views(views)
        found = replace(found[found.scores > self.config.predict.score_threshold], directed=self.config.data.heading)
        quads = found.rectangles() * job.to_image  # rectangles on the ground, whatever the pixels' shape
        found = replace(found, quads=quads, georeference=job.georeference, preview=job.preview)
        found = found if job.area is None else found[in_area(job.area, quads)]
        described = ImagePredictions(
            **vars(found),
            classes=self.classes,
            image=job.image,
            radiometry=radiometry(self.config),
            size=(round(job.size[0] * job.to_image[0]), round(job.size[1] * job.to_image[1])),
            min_scores=self.min_scores,
            heading_classes=tuple(self.config.data.heading_classes),
            area=job.area,
        )
        return described.without_false_fronts()
