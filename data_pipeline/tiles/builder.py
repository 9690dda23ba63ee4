"""The TFDS builder that writes tiles as ArrayRecord shards. Importing this module loads TFDS, kept off the network."""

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
from tensorflow_datasets.core.utils import gcs_utils
from tqdm import tqdm

from data_pipeline.errors import InputError
from data_pipeline.images import Radiometry
from data_pipeline.parallel import map_in_threads
from data_pipeline.tiles import Tile, TileSet, cut_tiles

gcs_utils._is_gcs_disabled = True  # or TFDS asks Google's storage about every dataset, even a local one

SPLIT = "train"
_SHARD_PIXELS = 2**25
_MAX_SHARDS = 128  # a reader keeps them all open
# The writer holds the interpreter's lock, so compressing there would leave all cores but one idle.
_WRITER_OPTIONS = "group_size:1,uncompressed,max_parallelism:1"


def _encode(content: np.ndarray) -> bytes:
    """[h, w, 3] uint8, compressed without loss, and several times faster than by PNG. `loader` undoes this.

    The bytes are Zstandard's, of the planes [3, h, w] red − green, green and blue − green, in which each row
    is its difference from the row above. All sums are modulo 256.
    """
    differences = content.copy()
    differences[1:] -= content[:-1]
    red, green, blue = np.moveaxis(differences, -1, 0)
    return pyarrow.Codec("zstd", 1).compress(np.stack([red - green, green, blue - green]), asbytes=True)


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """There is nothing to fetch, and even with that switched off TFDS would leave a temporary folder behind."""


class Tiles(tfds.core.dataset_builder.FileReaderBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Record i is tile i of the set."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, tiles: TileSet, radiometry: Radiometry, data_dir: Path):
        self._tiles = tiles
        self._radiometry = radiometry
        super().__init__(data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "pixels": tfds.features.Tensor(shape=(), dtype=np.str_),  # from `_encode`
            "extent": tfds.features.Tensor(shape=(2,), dtype=np.int32),
            "quads": tfds.features.Tensor(shape=(None, 4, 2), dtype=np.float32),
            "labels": tfds.features.Tensor(shape=(None,), dtype=np.int32),
        }
        return _LocalInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def prepare(self) -> None:
        """`download_and_prepare` without its downloader and its printing. The store makes the result atomic."""
        self.data_path.mkdir(parents=True)
        self._download_and_prepare(None)
        self.info.write_to_directory(self.data_path)

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        """Writes the shards in parallel. TFDS's own writer would first copy every record through its shuffler."""
        tiles = self._tiles.tiles
        count = min(len(tiles), _MAX_SHARDS, 1 + len(tiles) * int(np.prod(self._tiles.spec.tile)) // _SHARD_PIXELS)
        shards = [tiles[len(tiles) * index // count : len(tiles) * (index + 1) // count] for index in range(count)]
        template = tfds.core.ShardedFileTemplate(
            data_dir=self.data_path, dataset_name=self.name, split=SPLIT, filetype_suffix="array_record"
        )
        paths = template.sharded_filepaths(count)
        with tqdm(desc="Tiling", total=len(tiles), unit="tile", leave=False, disable=None) as progress:
            map_in_threads(lambda index: self._write(shards[index], paths[index], progress), range(count), None)
        split = tfds.core.SplitInfo(
            name=SPLIT,
            shard_lengths=[len(shard) for shard in shards],
            num_bytes=sum(path.stat().length for path in paths),
            filename_template=template,
        )
        self.info.set_splits(tfds.core.SplitDict([split]))

    def _write(self, tiles: Sequence[Tile], path: os.PathLike, progress: tqdm) -> None:
        try:
            with closing(ArrayRecordWriter(os.fspath(path), _WRITER_OPTIONS)) as writer:
                for tile, content in zip(tiles, cut_tiles(tiles, self._radiometry), strict=True):
                    example = {
                        "pixels": _encode(content),
                        "extent": np.array(content.shape[:2], np.int32),
                        "quads": tile.quads,
                        "labels": tile.labels,
                    }
                    writer.write(self.info.features.serialize_example(example))
                    progress.update()
        except RuntimeError as error:  # how the writer reports a full disk
            raise InputError(f"Cannot store the tiles: {error}. Free some space, or set JAXROT_CACHE.") from error


def write_records(tiles: TileSet, radiometry: Radiometry, folder: Path) -> None:
    """Cuts the tiles into a TFDS dataset under `folder`."""
    Tiles(tiles, radiometry, folder).prepare()


def open_records(tiles: TileSet, radiometry: Radiometry, folder: Path) -> Any:
    """The serialised examples that `write_records` left under `folder`, with random access."""
    return Tiles(tiles, radiometry, folder).as_data_source(
        SPLIT, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
    )
