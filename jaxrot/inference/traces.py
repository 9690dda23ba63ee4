"""Traced programs, kept between runs. JAX's own cache saves compiling them, but only after seconds of tracing."""

import contextlib
import functools
import hashlib
import importlib.metadata
import io
import json
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import jax.export
from filelock import FileLock
from ml_collections import ConfigDict

from data_pipeline.cache import cache_dir
from data_pipeline.files import file_hash, replace_bytes
from jaxrot.config.parts import ROLES
from jaxrot.config.stored import config_to_dict
from jaxrot.config.user_code import is_reference

_MOST_FILES = 256
_SOURCES = [Path(__file__).parents[2] / package for package in ("jaxrot", "data_pipeline")]


def trace_key(config: ConfigDict) -> str:
    """All that decides how a config's model is traced. Empty for a user's code, which may read anything."""
    if any(is_reference(config[role.key]) for role in ROLES):
        return ""
    return json.dumps([config_to_dict(config), _code(), jax.config.values], default=repr, sort_keys=True)


def kept_traces(key: str, trace: Callable[[], Sequence[jax.export.Exported]]) -> list[jax.export.Exported]:
    """What `trace` gives, from the cache if it was asked for under that `key` before."""
    folder = cache_dir("traced")
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()}.zip"
    with (
        FileLock(folder / ".lockfile"),
        contextlib.suppress(OSError, zipfile.BadZipFile),
        zipfile.ZipFile(path) as file,
    ):
        path.touch()
        return [jax.export.deserialize(bytearray(file.read(name))) for name in file.namelist()]
    contents = [program.serialize() for program in trace()]
    with FileLock(folder / ".lockfile"), contextlib.suppress(OSError):  # A full disk only means tracing again.
        for old in sorted(folder.glob("*.zip"), key=lambda each: -each.stat().st_mtime)[_MOST_FILES - 1 :]:
            old.unlink()
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as file:  # whose checksums tell damage
            for number, content in enumerate(contents):
                file.writestr(str(number), bytes(content))
        replace_bytes(path, archive.getvalue())
    return [jax.export.deserialize(content) for content in contents]  # as the next run will, for one compiled program


@functools.cache
def _code() -> list[str]:
    versions = [importlib.metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax", "numpy")]
    return versions + [file_hash(path) for folder in _SOURCES for path in sorted(folder.rglob("*.py"))]
