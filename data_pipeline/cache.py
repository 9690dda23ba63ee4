"""Where derived files are kept. Everything there can be deleted at any time between runs."""

import os
from pathlib import Path

import platformdirs

from data_pipeline.errors import InputError


def cache_dir(kind: str) -> Path:
    """The folder for one kind of file, under $JAXROT_CACHE or else the user's own cache. It is created."""
    path = Path(os.environ.get("JAXROT_CACHE") or platformdirs.user_cache_dir("jaxrot")).expanduser().resolve() / kind
    try:
        path.mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Set JAXROT_CACHE to a folder that you can write to.") from error
    return path
