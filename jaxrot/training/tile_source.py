"""A run's training tiles, and its batches of them: from memory if they fit there, and else from the tile store."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
from ml_collections import ConfigDict

from data_pipeline import loader
from data_pipeline.batch import Batch
from data_pipeline.memory import hold_tiles
from data_pipeline.order import BatchOrder
from data_pipeline.scene import Scene
from data_pipeline.tiles import plan_tiles
from data_pipeline.tiles.store import store_tiles
from jaxrot.config.tiles import radiometry, tile_spec

logger = logging.getLogger(__name__)


class TileSource(NamedTuple):
    batches: Callable[[int], Iterator[Batch]]  # this process's shares of the batches after the first n
    tiles_per_epoch: int
    describe: Callable[[int], str]


def open_tiles(config: ConfigDict, scenes: Sequence[Scene]) -> TileSource:
    """Cuts the scenes, or finds them cut. The batches are the same wherever the tiles are kept."""
    data = config.data
    tiles = plan_tiles(scenes, data.classes, tile_spec(config), data.empty_share, config.seed)
    order = BatchOrder(
        tiles,
        batch_size=config.train.batch_size,
        seed=config.seed,
        oversample=data.oversample,
        by_objects=data.by_objects,
        process_index=jax.process_index(),
        process_count=jax.process_count(),
    )
    gigabytes = len(tiles) * math.prod(data.tile) * 3 / 1e9
    if gigabytes <= data.memory_gb:
        logger.info(
            "Cutting %s scenes into %s tiles, %.1f GB in memory", f"{len(scenes):,}", f"{len(tiles):,}", gigabytes
        )
        batches = hold_tiles(tiles, radiometry(config), order)
    else:
        batches = partial(loader.batches, store_tiles(tiles, radiometry(config)), order)
    return TileSource(batches, order.epoch_length, tiles.describe)
