"""Compiled programs, kept between runs."""

import contextlib
import json
from pathlib import Path

import jax
from filelock import FileLock, Timeout
from jax._src.compilation_cache import decompress_executable  # the one reader of the format, which varies

from data_pipeline.cache import cache_dir

_CACHE_BYTES = 4 << 30
_LOCK_SECONDS = 10


def enable_compilation_cache() -> None:
    """Keeps compiled programs in the user's cache, unless JAX was given a folder already. Call it before compiling."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = cache_dir("compiled")
        # JAX writes under this lock. Whoever holds it for long is at work there, and the next start will check.
        with contextlib.suppress(Timeout), FileLock(folder / ".lockfile", timeout=_LOCK_SECONDS):
            drop_damaged_entries(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)


def drop_damaged_entries(folder: Path) -> None:
    """Deletes what a kill or a full disk cut short. JAX would never replace it, and so compile at every start.

    An entry is read only if it is new or has changed since the last check.
    """
    record, known, whole = folder / "checked.json", {}, {}
    with contextlib.suppress(OSError, ValueError):
        known = json.loads(record.read_bytes())
    for entry in folder.glob("*-cache"):
        status, last_use = entry.stat(), entry.with_name(entry.name.removesuffix("cache") + "atime")
        stamp = [status.st_size, status.st_mtime_ns]
        # JAX 0.10 stores nothing more while an entry lacks its time of last use.
        if last_use.exists() and (known.get(entry.name) == stamp or _is_whole(entry)):
            whole[entry.name] = stamp
        else:
            entry.unlink()
            last_use.unlink(missing_ok=True)
    if whole != known:
        with contextlib.suppress(OSError):  # A full disk only means checking again.
            record.write_text(json.dumps(whole), encoding="ascii")


def _is_whole(entry: Path) -> bool:
    try:
        return bool(decompress_executable(entry.read_bytes()))
    except Exception:  # Each compressor has its own error.
        return False
