"""Which tiles form batch n: a pure function of the seed and n, whatever the number of hosts."""

import functools
import math

import numpy as np

from data_pipeline.errors import InputError
from data_pipeline.tiles import TileSet

_RARITY = 0.7  # the power of a class's rarity that its objects are worth
_FEW_OBJECTS = 200  # a class that has fewer is worth no more for it: they would only be learnt by heart


def repeat_factors(tiles: TileSet, oversample: float, by_objects: float = 0.0) -> np.ndarray:
    """How often each tile is seen in an epoch, on average: [T], at least 1.

    `oversample` gives the repeat factor of LVIS (Gupta et al. 2019): √(oversample / f), where f is the share of tiles
    that hold the tile's rarest class. It is multiplied by the worth of the tile's objects, to the power `by_objects`.
    An object of the commonest class is worth 1, as is an empty tile, and one of a rarer class more.
    """
    if not 0 <= oversample <= 1:
        raise InputError(f"data.oversample is {oversample}. Give a share from 0 to 1.")
    factors = np.ones(len(tiles))
    if oversample:
        present = [np.unique(tile.labels) for tile in tiles.tiles]
        shares = np.bincount(np.concatenate(present)) / len(tiles)
        factors *= [max(1.0, math.sqrt(oversample / shares[labels].min(initial=1.0))) for labels in present]
    if by_objects:
        counts = np.bincount(np.concatenate([tile.labels for tile in tiles.tiles]))
        worth = (counts.max() / np.maximum(counts, min(_FEW_OBJECTS, counts.max()))) ** _RARITY
        factors *= [max(1.0, worth[tile.labels].sum()) ** by_objects for tile in tiles.tiles]
    return factors


class BatchOrder:
    """Epochs follow one another without a gap, each shuffled afresh. A host takes a run of each batch's rows."""

    def __init__(
        self,
        tiles: TileSet,
        *,
        batch_size: int,
        seed: int,
        oversample: float = 0.0,
        by_objects: float = 0.0,
        process_index: int = 0,
        process_count: int = 1,
    ):
        if batch_size < 1 or batch_size % process_count:
            raise InputError(
                f"train.batch_size is {batch_size}. Give a positive multiple of the host count, {process_count}."
            )
        self.local_size = batch_size // process_count
        self._rows = range(process_index * self.local_size, (process_index + 1) * self.local_size)
        self._batch_size = batch_size
        self._seed = seed
        factors = repeat_factors(tiles, oversample, by_objects)
        self._ends, self.epoch_length = np.cumsum(factors), math.ceil(factors.sum())
        self._epoch = functools.lru_cache(maxsize=2)(self._draw_epoch)

    def __call__(self, step: int) -> np.ndarray:
        """This host's tile indices [local_size] int32."""
        places = (divmod(step * self._batch_size + row, self.epoch_length) for row in self._rows)
        return np.array([self._epoch(epoch)[place] for epoch, place in places], np.int32)

    def _draw_epoch(self, epoch: int) -> np.ndarray:
        # Evenly spaced marks on the tiles laid end to end: fractional repeats are met on average, every tile
        # is drawn at least once, and all epochs have one length.
        random = np.random.default_rng([self._seed, epoch])
        marks = (np.arange(self.epoch_length) + random.uniform(0.001, 0.999)) * (self._ends[-1] / self.epoch_length)
        return random.permutation(np.searchsorted(self._ends, marks))
