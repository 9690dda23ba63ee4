"""The tile store: a TFDS dataset in the cache, named by a hash of everything that it is made from."""

import hashlib
import logging
import math
import shutil
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import Timeout

from data_pipeline.cache import cache_dir
from data_pipeline.images import Radiometry
from data_pipeline.parallel import map_in_threads
from data_pipeline.scene import content_key
from data_pipeline.tiles import TileSet
from data_pipeline.tiles.eviction import MANIFEST, build_lock, evict, hold

logger = logging.getLogger(__name__)

_BYTES_PER_PIXEL = 2  # of a stored tile: rather more than photographs take
_FORMAT = 5  # raise it when the same inputs would give other records


@dataclass(frozen=True, eq=False)
class TileStore(TileSet):
    """A tile set whose pixels are on disk, with random access. They stay in the cache while this object lives."""

    path: Path
    records: Any  # a TFDS data source of serialised examples


def store_tiles(tiles: TileSet, radiometry: Radiometry) -> TileStore:
    """Cuts the tiles, unless the cache already holds just these. Several processes may call this at once."""
    spec, scenes = tiles.spec, {tile.scene for tile in tiles.tiles}
    path = cache_dir("tiles") / _key(tiles, radiometry)
    from data_pipeline.tiles.builder import open_records, write_records

    lock = build_lock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        logger.info("Waiting for another process that is making the same tiles")
        lock.acquire()
    try:
        if not _is_whole(path):
            logger.info("Cutting %s scenes into %s tiles in %s", f"{len(scenes):,}", f"{len(tiles):,}", path)
            partial = path.with_suffix(".partial")
            for stale in (path, partial):  # damaged by a cache cleaner, or left by a process that was killed
                shutil.rmtree(stale, ignore_errors=True)
            evict(path.parent, needed=len(tiles) * math.prod(spec.tile) * _BYTES_PER_PIXEL)
            try:
                write_records(tiles, radiometry, partial)
                (partial / MANIFEST).write_text(_list_sizes(partial))
                partial.rename(path)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        store = TileStore(tiles.tiles, spec, path, open_records(path))
        weakref.finalize(store, hold(path).close)
    finally:
        lock.release()
    evict(path.parent)
    return store


def _list_sizes(folder: Path) -> str:
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return "".join(f"{path.stat().st_size} {path.relative_to(folder)}\n" for path in files)


def _is_whole(folder: Path) -> bool:
    return (folder / MANIFEST).exists() and (folder / MANIFEST).read_text() == _list_sizes(folder)


def _key(tiles: TileSet, radiometry: Radiometry) -> str:
    scenes = list(dict.fromkeys(tile.scene for tile in tiles.tiles))
    contents = dict(zip(scenes, map_in_threads(content_key, scenes, "Checking images"), strict=True))
    digest = hashlib.sha256(repr((_FORMAT, tiles.spec.tile, radiometry)).encode())
    for tile in tiles.tiles:
        scene = tile.scene
        digest.update(repr((contents[scene], scene.width, scene.height, tile.window, len(tile.labels))).encode())
        digest.update(tile.quads.tobytes() + tile.labels.tobytes() + (tile.hidden.wkb if tile.hidden else b""))
    return digest.hexdigest()[:32]
