"""Images to batches of network inputs, read ahead of the network. Consecutive images share batches."""

from __future__ import annotations

import functools
import logging
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from PIL.Image import Image
from tqdm import tqdm

from data_pipeline.errors import InputError
from data_pipeline.images import Georeference
from data_pipeline.resolution import resampled_size
from data_pipeline.tiling import TileSpec, Window, plan_windows, read_tile
from jaxrot.config.tiles import radiometry, tile_spec
from jaxrot.inference.drawing import shrink
from jaxrot.inference.predictions import Predictions
from jaxrot.inference.sources import Source, open_source, settle
from jaxrot.inference.views import VIEWS, View

logger = logging.getLogger(__name__)

FIT_TOLERANCE = 1.05  # an image that is larger than any trained on by less than this is still fitted


@dataclass
class Job:
    """One image on its way through the network."""

    image: Source = ""
    size: tuple[int, int] = (0, 0)  # width and height at the model's ground resolution, in whose pixels the windows are
    to_image: tuple[float, float] = (1.0, 1.0)  # the factors from those pixels to the image's own, along x and y
    georeference: Georeference | None = None
    preview: tuple[Image, np.ndarray] | None = None
    error: InputError | None = None
    found: dict[View, list[tuple[Window, Predictions]]] = field(default_factory=dict)


class ViewedTile(NamedTuple):
    """One network input, and where it came from."""

    job: Job
    window: Window
    view: View
    pixels: np.ndarray  # [H, W, 3] uint8
    extent: tuple[int, int]  # (h, w) of the content


def prediction_windows(config: ConfigDict, width: int, height: int, spec: TileSpec) -> list[Window]:
    """The windows that show an image at the scales that were trained at, times `predict.zooms`.

    A model that was trained on images fitted to its tile knows a range of scales. An image is fitted too, but not
    beyond that range: if it is then too large for the tile, it is cut.
    """
    if not spec.fit:
        return plan_windows(width, height, spec, config.predict.zooms)
    (fitted,) = plan_windows(width, height, spec)
    trained = float(np.clip(fitted.scale, *config.data.scale_range)) if config.data.scale_range else fitted.scale
    windows = []
    for scale in dict.fromkeys(trained * zoom for zoom in config.predict.zooms):
        if scale <= fitted.scale * FIT_TOLERANCE:
            windows.append(replace(fitted, scale=min(scale, fitted.scale)))
        else:  # Such a model's objects can be large, so the overlap is too.
            windows += plan_windows(width, height, TileSpec(spec.tile, min(spec.tile) // 2, (scale,)))
    return windows


def batches(
    sources: Iterable[Source], config: ConfigDict, size: int, progress: bool, preview_side: int = 0
) -> Generator[tuple[list[ViewedTile], list[Job]]]:
    """Yields up to `size` tiles at a time, with the jobs that have no tile in any later batch."""
    tiles: list[ViewedTile] = []
    finished: list[Job] = []
    for source in sources:
        job = Job()
        try:
            for tile in _tiles(job, source, config, progress, preview_side):
                if len(tiles) == size:
                    yield tiles, finished
                    tiles, finished = [], []
                tiles.append(tile)
        except InputError as error:
            job.error = error
        finished.append(job)
        if len(finished) > 2 * size:  # A run of blank or unreadable images must not pile up behind a batch.
            yield tiles, finished
            tiles, finished = [], []
    yield tiles, finished


def _tiles(job: Job, source: Source, config: ConfigDict, progress: bool, preview_side: int) -> Iterator[ViewedTile]:
    job.image = settle(source)
    # A path is opened as it was given, which is how messages should name it.
    with open_source(source if isinstance(job.image, Path) else job.image, radiometry(config)) as image:
        image.check_range()
        if image.unplaced:
            _warn_unplaced(image.name, image.unplaced)
        job.georeference = image.georeference
        upright, size = tile_spec(config), (image.width, image.height)
        pixel_size = image.georeference.pixel_size(*size) if image.georeference and upright.resolution else None
        job.size = resampled_size(image.name, size, pixel_size, upright)
        job.to_image = image.width / job.size[0], image.height / job.size[1]
        # A view that exchanges x and y needs a tile that has the network's shape afterwards.
        on_its_side = replace(upright, tile=upright.tile[::-1])
        views_by_spec: dict[TileSpec, list[View]] = {}
        for view in VIEWS[config.predict.views]:
            views_by_spec.setdefault(on_its_side if view.transpose else upright, []).append(view)
            job.found[view] = []

        plan = [(spec, window) for spec in views_by_spec for window in prediction_windows(config, *job.size, spec)]
        for spec, window in tqdm(plan, "Windows", leave=False, delay=2, disable=None if progress else True):
            tile = read_tile(image, window, spec, job.size)
            if tile is not None and not _is_blank(*tile):
                yield from (ViewedTile(job, window, view, *view.apply(*tile)) for view in views_by_spec[spec])
        if preview_side:  # Here, a small image is decoded only once, and a large one reuses this thread's memory.
            job.preview = shrink(image, preview_side)


@functools.cache  # once, though a run validates on the image many times
def _warn_unplaced(name: str, reason: str) -> None:
    logger.warning("%s cannot be placed on a map: %s.", name, reason)


def _is_blank(pixels: np.ndarray, extent: tuple[int, int]) -> bool:
    """Whether a tile's content has one colour throughout, as the collar of a mosaic that declares no nodata has."""
    content = pixels[: extent[0], : extent[1]]
    return bool((content[0] == content[0, 0]).all() and (content == content[0]).all())
