"""How often a step in the accelerator's forms waits for the host, counted on any device and on real labels.

    python -m benchmarks.gpu.waits --data=DIR [--config=NAME]

A GPU asks the host to check the condition of each loop whose length the data decide. The network here is narrow, but
the tiles, anchors, proposals and samples are the config's, and those set the loops' lengths.
"""

import argparse
import dataclasses
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax import lax
from ml_collections import ConfigDict

from benchmarks.speed import networks
from data_pipeline.batch import Batch
from data_pipeline.dataset import open_dataset
from data_pipeline.memory import memory_batches
from data_pipeline.order import BatchOrder
from data_pipeline.tiles import TileSet, plan_tiles
from jaxrot.cli import options
from jaxrot.config.loading import load_config
from jaxrot.config.tiles import radiometry, tile_spec
from jaxrot.reports.table import markdown_table
from jaxrot.target import GPU, targeting
from jaxrot.training.experiment import build_train_step, initial_variables
from jaxrot.training.resolve import resolve_config

CROWD = 600  # objects in a tile


@contextmanager
def calling_at_each_wait(note: Callable[[], None]) -> Iterator[None]:
    """Loops of unknown length that are traced here call `note` as they start, and again after each trip."""
    while_loop, fori_loop = lax.while_loop, lax.fori_loop

    def noting(body: Callable) -> Callable:
        jax.debug.callback(note)

        def trip(*state: Any) -> Any:
            jax.debug.callback(note)
            return body(*state)

        return trip

    def counted_while(condition: Callable, body: Callable, state: Any) -> Any:
        return while_loop(condition, noting(body), state)

    def counted_fori(low: Any, high: Any, body: Callable, state: Any, **keywords: Any) -> Any:
        return fori_loop(low, high, body if isinstance(high, int) else noting(body), state, **keywords)

    jax.clear_caches()
    with mock.patch.multiple(lax, while_loop=counted_while, fori_loop=counted_fori):
        yield
    jax.clear_caches()


def wait_counter(config: ConfigDict, like: Batch) -> Callable[[Batch], int]:
    """The function from a batch to the waits of a training step on it. `config` is a resolved one."""
    notes: list[None] = []
    step = build_train_step(config)
    state = step.initial_state(initial_variables(config))
    with targeting(GPU), calling_at_each_wait(lambda: notes.append(None)):
        losses = jax.jit(lambda *arguments: step(*arguments)[1].metrics["loss"])  # the backward pass has no loop
        compiled = losses.lower(state, *networks.step_arguments(like)).compile()

    def waits(batch: Batch) -> int:
        notes.clear()
        compiled(state, *networks.step_arguments(batch)).block_until_ready()
        jax.effects_barrier()
        return len(notes)

    return waits


def count_waits(spec: str, overrides: list[str], data: Path, batches: int) -> dict[str, tuple[int, list[int]]]:
    """For a run's first batches, and for one of crowded tiles: the most objects in a tile, and each one's waits."""
    config, _ = load_config(spec, overrides)
    config.model.backbone.update(weights="none", depth=18, width=8)
    config.model.pyramid.channels = config.model.retinanet.width = config.model.roi.hidden = 8
    dataset = open_dataset(data, config.data.train_splits, config.data.classes)
    config = resolve_config(config, dataset)
    scenes = [scene for split in config.data.train_splits for scene in dataset.splits[split]]
    tiles, size = plan_tiles(scenes, dataset.classes, tile_spec(config)), config.train.batch_size

    order = BatchOrder(tiles, batch_size=size, seed=config.seed, oversample=config.data.oversample)
    # Tiles as crowded as DOTA-v1.5's are rare in other data, so these are cut at a coarser scale.
    coarse = dataclasses.replace(tiles.spec, scales=(min(tiles.spec.scales) / 2,))
    crowds = sorted(plan_tiles(scenes, dataset.classes, coarse).tiles, key=lambda tile: -len(tile.labels))
    enough = max(sum(len(tile.labels) >= CROWD for tile in crowds), 1)
    chosen = [tiles.tiles[index] for step in range(batches) for index in order(step)]
    subset = TileSet((*chosen, *(crowds[enough - 1 :] * size)[:size]), tiles.spec)
    stream = memory_batches(subset, radiometry(config), lambda step: step * size + np.arange(size, dtype=np.int32))
    *typical, crowded = (next(stream) for _ in range(batches + 1))
    waits = wait_counter(config, crowded)
    kinds = {"typical": typical, "crowded": [crowded]}
    return {name: (max(b.valid.sum(1).max() for b in some), list(map(waits, some))) for name, some in kinds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_config(parser, required=False)
    parser.set_defaults(config="rebidet_sa3_eas")
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--batches", type=int, default=20, help="(default: %(default)s)")
    args = options.parse(parser, sys.argv[1:])
    found = count_waits(args.config, args.overrides, args.data, args.batches)
    rows = [(name, len(waits), most, statistics.median(waits), max(waits)) for name, (most, waits) in found.items()]
    print(markdown_table(["Tiles", "Batches", "Objects in the fullest tile", "Median waits", "Most waits"], rows))


if __name__ == "__main__":
    main()
