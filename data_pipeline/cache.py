"""Where derived files are kept. Everything there can be deleted at any time between runs."""

import os
from pathlib import Path

import platformdirs

from data_pipeline.errors import InputError


def cache_root() -> Path:
    """$JAXROT_CACHE, or else the user's own cache."""
    return Path(os.environ.get("JAXROT_CACHE") or platformdirs.user_cache_dir("jaxrot")).expanduser().resolve()


def cache_dir(kind: str) -> Path:
    """The folder for one kind of file. It is created."""
    path = cache_root() / kind
    try:
        path.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Set JAXROT_CACHE to a folder that you can write to.") from error
    return path
