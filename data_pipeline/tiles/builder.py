"""Writes tiles as a TFDS dataset of ArrayRecord shards, and opens it. Importing this module loads TFDS.

There is no `DatasetBuilder`: one would ask Google's storage about the dataset, and copy every record through its
shuffler. TFDS's functions for datasets that were written by others do neither.
"""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

os.environ["NO_GCE_CHECK"] = "true"  # or Google's libraries look for a cloud metadata host

import numpy as np
import pyarrow
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tqdm import tqdm

from data_pipeline.errors import InputError
from data_pipeline.images import Radiometry
from data_pipeline.parallel import map_in_threads
from data_pipeline.tiles import TileSet, TrainingTile, cut_tiles

SPLIT = "train"
_SHARD_PIXELS = 2**25
_MAX_SHARDS = 128  # a reader keeps them all open
# The writer holds the interpreter's lock, so compressing there would leave all cores but one idle.
_WRITER_OPTIONS = "group_size:1,uncompressed,max_parallelism:1"
_FEATURES = tfds.features.FeaturesDict(
    {
        "pixels": tfds.features.Tensor(shape=(), dtype=np.str_),  # from `_encode`
        "extent": tfds.features.Tensor(shape=(2,), dtype=np.int32),
        "quads": tfds.features.Tensor(shape=(None, 4, 2), dtype=np.float32),
        "labels": tfds.features.Tensor(shape=(None,), dtype=np.int32),
    }
)


def _encode(content: np.ndarray) -> bytes:
    """[h, w, 3] uint8, compressed without loss, and several times faster than by PNG. `loader` undoes this.

    The bytes are Zstandard's, of the planes [3, h, w] red − green, green and blue − green, in which each row
    is its difference from the row above. All sums are modulo 256.
    """
    differences = content.copy()
    differences[1:] -= content[:-1]
    red, green, blue = np.moveaxis(differences, -1, 0)
    return pyarrow.Codec("zstd", 1).compress(np.stack([red - green, green, blue - green]), asbytes=True)


def _write_shard(tiles: Sequence[TrainingTile], radiometry: Radiometry, path: os.PathLike, progress: tqdm) -> None:
    try:
        with closing(ArrayRecordWriter(os.fspath(path), _WRITER_OPTIONS)) as writer:
            for tile, content in zip(tiles, cut_tiles(tiles, radiometry), strict=True):
                example = {
                    "pixels": _encode(content),
                    "extent": np.array(content.shape[:2], np.int32),
                    "quads": tile.quads,
                    "labels": tile.labels,
                }
                writer.write(_FEATURES.serialize_example(example))
                progress.update()
    except RuntimeError as error:  # how the writer reports a full disk
        raise InputError(f"Cannot store the tiles: {error}. Free some space, or set JAXROT_CACHE.") from error


def write_records(tile_set: TileSet, radiometry: Radiometry, folder: Path) -> None:
    """Cuts the tiles into a TFDS dataset in the new `folder`, shards in parallel. Record i is tile i of the set."""
    tiles = tile_set.tiles
    count = min(len(tiles), _MAX_SHARDS, 1 + len(tiles) * int(np.prod(tile_set.spec.tile)) // _SHARD_PIXELS)
    shards = [tiles[len(tiles) * index // count : len(tiles) * (index + 1) // count] for index in range(count)]
    folder.mkdir(parents=True)
    template = tfds.core.ShardedFileTemplate(folder, dataset_name="tiles", split=SPLIT, filetype_suffix="array_record")
    paths = template.sharded_filepaths(count)
    with tqdm(desc="Tiling", total=len(tiles), unit="tile", leave=False, disable=None) as progress:
        map_in_threads(
            lambda index: _write_shard(shards[index], radiometry, paths[index], progress), range(count), None
        )
    split = tfds.core.SplitInfo(SPLIT, list(map(len, shards)), sum(path.stat().length for path in paths))
    tfds.folder_dataset.write_metadata(data_dir=folder, features=_FEATURES, split_infos=[split], check_data=False)


def open_records(folder: Path) -> Any:
    """The serialised examples that `write_records` left in `folder`, with random access."""
    dataset = tfds.builder_from_directory(folder)
    return dataset.as_data_source(SPLIT, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
