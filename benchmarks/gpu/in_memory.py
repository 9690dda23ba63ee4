"""jaxrot's command line with the training tiles held in memory, for a GPU machine that has no TensorFlow.

    python -m benchmarks.gpu.in_memory --config=rebidet_sa3_eas_hrsc --data=DIR

It takes the arguments of `run.py`, and gives the same batches. Only the tile store and tf.data are left out.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

from data_pipeline import loader
from data_pipeline.batch import Batch
from data_pipeline.images import Radiometry
from data_pipeline.memory import memory_batches
from data_pipeline.order import BatchOrder
from data_pipeline.scene import Scene
from data_pipeline.tiles import TileSet, plan_tiles
from data_pipeline.tiling import TileSpec
from jaxrot import cli
from jaxrot.training import experiment


@dataclass(frozen=True, eq=False)
class _Tiles(TileSet):
    radiometry: Radiometry


def _plan(
    scenes: Sequence[Scene], classes: Sequence[str], spec: TileSpec, radiometry: Radiometry, *rest: Any
) -> _Tiles:
    return _Tiles(plan_tiles(scenes, classes, spec, *rest).tiles, spec, radiometry)


def _batches(tiles: _Tiles, *, start_step: int, **order: Any) -> Iterator[Batch]:
    return memory_batches(tiles, tiles.radiometry, BatchOrder(tiles, **order), start_step)


def main(words: Sequence[str]) -> int:
    with mock.patch.object(experiment, "build_store", _plan), mock.patch.object(loader, "batches", _batches):
        return cli.main(words)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
