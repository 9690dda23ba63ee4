"""Images to batches of network inputs, read ahead of the network. Consecutive images share batches."""

from __future__ import annotations

import functools
import itertools
import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
import shapely
from ml_collections import ConfigDict
from tqdm import tqdm

from data_pipeline.errors import InputError
from data_pipeline.images import Georeference, Image
from data_pipeline.resampling import CentredWindow, Resampler
from data_pipeline.resolution import resampled_size
from data_pipeline.tiling import TileSpec, Window, read_tile
from jaxrot.config.tiles import radiometry, tile_spec
from jaxrot.inference.areas import Region
from jaxrot.inference.drawing import shrink
from jaxrot.inference.predictions import Predictions
from jaxrot.inference.sources import Source, open_source, settle
from jaxrot.inference.views import VIEWS, View
from jaxrot.inference.windows import Shape, scene_windows

logger = logging.getLogger(__name__)


@dataclass
class Job:
    """One image on its way through the network."""

    image: Source = ""
    size: tuple[int, int] = (0, 0)  # width and height at the model's ground resolution, in whose pixels the windows are
    to_image: tuple[float, float] = (1.0, 1.0)  # the factors from those pixels to the image's own, along x and y
    georeference: Georeference | None = None
    area: shapely.Geometry | None = None  # of interest, in the image's own pixels
    preview: tuple[PIL.Image.Image, np.ndarray] | None = None
    error: InputError | None = None
    found: dict[View, list[tuple[Window, Predictions]]] = field(default_factory=dict)


class ViewedTile(NamedTuple):
    """One network input, and where it came from."""

    job: Job
    window: Window
    view: View
    pixels: np.ndarray  # [H, W, 3] uint8
    extent: tuple[int, int]  # (h, w) of the content

    def in_scene(self, found: Predictions) -> Predictions:
        """Of the network's detections in it, those that its window is there for, in scene pixels."""
        quads = self.window.to_scene(self.view.undo(found.quads, self.extent))
        if isinstance(self.window, CentredWindow):  # The network was not told where the padding is.
            shown = (np.abs(2 * quads.mean(1) - self.job.size) <= self.job.size).all(1)
        else:
            shown = (found.quads.min(1) < self.extent[::-1]).all(1)
        return replace(found, quads=quads)[shown & self.window.serves(quads)]


def batches(
    sources: Iterable[Source], reader: Reader, batch_size: Callable[[Shape], int]
) -> Generator[tuple[list[ViewedTile], list[Job]]]:
    """Yields up to a batch of tiles of one shape at a time, with the next jobs that have no tile in any later batch."""
    waiting: dict[Shape, list[ViewedTile]] = {}  # the shape that has waited longest comes first
    read: deque[Job] = deque()

    def take(shape: Shape | None) -> tuple[list[ViewedTile], list[Job]]:
        tiles, finished = waiting.pop(shape) if shape else [], []
        while read and not any(queue[0].job is read[0] for queue in waiting.values()):
            finished.append(read.popleft())
        return tiles, finished

    for source in sources:
        job = Job()
        try:
            for tile in reader.tiles(job, source):
                yield from [take(shape) for shape in list(waiting) if len(waiting[shape]) == batch_size(shape)]
                waiting.setdefault(tile.pixels.shape[:2], []).append(tile)
        except InputError as error:
            job.error = error
        read.append(job)
        # Images that are blank, unreadable or of other shapes must not pile up behind a batch.
        while len(read) > 2 * max(map(batch_size, waiting), default=1):
            yield take(next(iter(waiting), None))
    while waiting or read:
        yield take(next(iter(waiting), None))


@dataclass(frozen=True)
class Reader:
    """Makes the network's inputs from images."""

    config: ConfigDict
    shapes: Sequence[Shape]  # that the network takes
    progress: bool = False
    preview_side: int = 0
    region: Region | None = None

    def tiles(self, job: Job, source: Source) -> Iterator[ViewedTile]:
        """An image's inputs, but for the blank ones. What else is learnt of the image goes into `job`."""
        job.image = settle(source)
        # A path is opened as it was given, which is how messages should name it.
        with open_source(source if isinstance(job.image, Path) else job.image, radiometry(self.config)) as image:
            image.check_range()
            if image.unplaced:
                _warn_unplaced(image.name, image.unplaced)
            job.georeference = image.georeference
            spec, size = tile_spec(self.config), (image.width, image.height)
            pixel_size = image.georeference.pixel_size(*size) if image.georeference and spec.resolution else None
            job.size = resampled_size(image.name, size, pixel_size, spec)
            job.to_image = image.width / job.size[0], image.height / job.size[1]
            job.found = {view: [] for view in VIEWS[self.config.predict.views]}

            plan = list(self.plan(*job.size))
            job.area = self.region(image) if self.region else None
            if job.area is not None:
                bounds = np.array([window.bounds for window, *_ in plan]).reshape(-1, 4) * (job.to_image * 2)
                plan = list(itertools.compress(plan, shapely.intersects(job.area, shapely.box(*bounds.T))))
            windows, hidden = WindowReader(image, job.size), None if self.progress else True
            for window, spec, views in tqdm(plan, "Windows", leave=False, delay=2, disable=hidden):
                if tile := windows.read(window, spec):
                    yield from (ViewedTile(job, window, view, *view.apply(*tile)) for view in views)
            # Here, a small image is decoded only once, and a large one reuses this thread's memory.
            if self.preview_side:
                job.preview = shrink(image, self.preview_side)

    def plan(self, width: int, height: int) -> Iterator[tuple[Window, TileSpec, list[View]]]:
        """Each window, with the views that are taken of it."""
        config, upright = self.config, tile_spec(self.config)
        views_by_shapes: dict[frozenset[Shape], list[View]] = {}
        for view in VIEWS[config.predict.views]:
            # A view that exchanges x and y needs a window that has one of the network's shapes afterwards.
            shapes = frozenset(shape[::-1] if view.transpose else shape for shape in self.shapes)
            views_by_shapes.setdefault(shapes, []).append(view)
        for shapes, views in views_by_shapes.items():
            spec = upright if config.predict.window else replace(upright, tile=min(shapes))
            yield from ((window, spec, views) for window in scene_windows(config, width, height, shapes))


class WindowReader:
    """Reads the windows of an open image, which were planned on a scene of `size`, its width and height."""

    def __init__(self, image: Image, size: tuple[int, int]):
        self._image, self._size, self._resampler = image, size, Resampler(image, size)

    def read(self, window: Window, spec: TileSpec) -> tuple[np.ndarray, tuple[int, int]] | None:
        """The pixels [H, W, 3] and their extent, which is all of a centred window. None if there is nothing to see."""
        if isinstance(window, CentredWindow):
            read = self._resampler.read(window)
            return None if read is None or _is_blank(read[1]) else (read[0], window.input_shape)
        if (tile := read_tile(self._image, window, spec, self._size)) is None:
            return None
        pixels, (height, width) = tile
        return None if _is_blank(pixels[:height, :width]) else tile


@functools.cache  # once, though a run validates on the image many times
def _warn_unplaced(name: str, reason: str) -> None:
    logger.warning("%s cannot be placed on a map: %s.", name, reason)


def _is_blank(content: np.ndarray) -> bool:
    """Whether pixels [h, w, 3] have one colour throughout, as the collar of a mosaic that declares no nodata has."""
    return bool((content[0] == content[0, 0]).all() and (content == content[0]).all())
