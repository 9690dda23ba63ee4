"""The loader's batches without TensorFlow or a store on disk, for tile sets that fit in memory."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from data_pipeline.batch import Batch
from data_pipeline.images import Radiometry
from data_pipeline.parallel import map_in_threads
from data_pipeline.tiles import TileSet, TrainingTile, cut_tiles
from data_pipeline.tiling import pad_content

Order = Callable[[int], np.ndarray]  # from a step to its tiles' indices


def memory_batches(tiles: TileSet, radiometry: Radiometry, order: Order, start_step: int = 0) -> Iterator[Batch]:
    """Cuts every tile now, and returns the endless batches that `loader.batches` gives for the same `BatchOrder`."""
    return hold_tiles(tiles, radiometry, order)(start_step)


def hold_tiles(tiles: TileSet, radiometry: Radiometry, order: Order) -> Callable[[int], Iterator[Batch]]:
    """Cuts every tile now, and returns the function from a step to the batches from that one on."""

    def cut(group: list[TrainingTile]) -> list[tuple[np.ndarray, tuple[int, ...]]]:
        return [(pad_content(content, tiles.spec), content.shape[:2]) for content in cut_tiles(group, radiometry)]

    by_scene = [list(group) for _, group in itertools.groupby(tiles.tiles, lambda tile: tile.scene)]
    images, extents = zip(*itertools.chain(*map_in_threads(cut, by_scene, "Tiling")), strict=True)
    capacity = tiles.capacity

    def assemble(step: int) -> Batch:
        indices = order(step)
        batch = Batch(
            images=np.stack([images[index] for index in indices]),
            extents=np.array([extents[index] for index in indices], np.int32),
            quads=np.zeros((len(indices), capacity, 4, 2), np.float32),
            labels=np.zeros((len(indices), capacity), np.int32),
            valid=np.zeros((len(indices), capacity), bool),
            tiles=indices,
        )
        for row, index in enumerate(indices):
            tile = tiles.tiles[index]
            slots = np.s_[row, : len(tile.labels)]
            batch.quads[slots], batch.labels[slots], batch.valid[slots] = tile.quads, tile.labels, True
        return batch

    return lambda start_step: map(assemble, itertools.count(start_step))
