"""Keeps the tile stores within a bound, by deleting the longest unused of those that no process holds."""

import fcntl
import logging
import math
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from data_pipeline.errors import InputError

logger = logging.getLogger(__name__)

MANIFEST = "sizes.txt"  # in each store. Its lock says that the store is in use, and its time when it last was.
_DEFAULT_GB = 20
_DISK_SHARE = 0.5  # by default, of the room that the disk would have without any store


def build_lock(store: Path) -> FileLock:
    """To be held while a store is made, deleted or taken into use."""
    return FileLock(store.with_suffix(".lock"))


def hold(store: Path) -> BinaryIO:
    """Keeps a store from eviction until the returned file is closed, or the process ends in any way."""
    manifest = (store / MANIFEST).open("rb")
    fcntl.flock(manifest, fcntl.LOCK_SH)
    os.utime(store / MANIFEST)
    return manifest


def evict(folder: Path, needed: int = 0) -> None:
    """Deletes unused stores under `folder` until all, with `needed` bytes more, are within the bound."""
    stores = sorted((_measure(path), path) for path in folder.iterdir() if path.is_dir())
    total = sum(size for (_, size), _ in stores)
    excess = total + needed - _bound(shutil.disk_usage(folder).free + total)
    for (_, size), path in stores:
        if (excess > 0 or path.suffix == ".partial") and _delete_if_unused(path):
            logger.info("Removed the unused tiles in %s (%.1f GB)", path, size / 1e9)
            excess -= size


def _bound(room: int) -> float:
    text = os.environ.get("JAXROT_CACHE_GB")
    if not text:
        return min(_DEFAULT_GB * 1e9, _DISK_SHARE * room)
    with suppress(ValueError):
        if 0 <= float(text) <= math.inf:
            return float(text) * 1e9
    raise InputError(f"JAXROT_CACHE_GB is {text!r}. Give the gigabytes that tile stores may take, as in 50.")


def _measure(store: Path) -> tuple[float, int]:
    """When a store was last taken into use, and its bytes. Another process may be changing it."""
    used, size = 0.0, 0
    for parent, _, names in os.walk(store):
        for name in names:
            with suppress(FileNotFoundError):
                status = Path(parent, name).stat()
                used, size = max(used, status.st_mtime), size + status.st_size
    return used, size


def _delete_if_unused(store: Path) -> bool:
    try:
        with build_lock(store).acquire(blocking=False):
            with suppress(FileNotFoundError), (store / MANIFEST).open("r+b") as manifest:
                fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(store, ignore_errors=True)
    except (Timeout, BlockingIOError, PermissionError):
        return False
    return True
