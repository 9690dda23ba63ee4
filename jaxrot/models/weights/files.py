"""Reading a file of named tensors: safetensors, or what PyTorch saved."""

import hashlib
import importlib.util
import logging
import re
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from data_pipeline.cache import cache_dir
from data_pipeline.errors import InputError

logger = logging.getLogger(__name__)

Tensors = dict[str, np.ndarray]  # a PyTorch state dict


class WeightsFile(NamedTuple):
    path: Path
    tensors: Tensors
    meta: dict[str, Any]  # what mmcv stores beside the tensors, such as "CLASSES" and "config"


def read_weights(path: Path) -> WeightsFile:
    """Reads a .safetensors file, or else a PyTorch one. Nothing in the file is run."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Give the path of a .pth or .safetensors file.")
    tensors, meta = (_read_safetensors(path), {}) if _is_safetensors(path) else _read_torch(path)
    # A model that was saved inside DataParallel has this prefix on every name.
    return WeightsFile(path, {name.removeprefix("module."): value for name, value in tensors.items()}, meta)


def read_through_copy(path: Path) -> WeightsFile:
    """The tensors of `path`. A PyTorch file is copied to the cache as safetensors, and read from there ever after."""
    if _is_safetensors(path):
        return read_weights(path)
    copy = _copy_of(path)
    if copy.is_file():
        return read_weights(copy)._replace(path=path)
    file = read_weights(path)
    with tempfile.TemporaryDirectory(dir=copy.parent) as folder:
        partial = Path(folder, copy.name)
        partial.write_bytes(safetensors.numpy.save(file.tensors))
        partial.replace(copy)
    logger.info("Kept a copy of %s that needs no PyTorch: %s", path, copy)
    return file


def check_readable(path: Path) -> None:
    """Raises InputError if `read_through_copy` would need PyTorch, and it is not installed."""
    if not _is_safetensors(path) and not _copy_of(path).is_file():
        _require_torch(path)


def _is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def _copy_of(path: Path) -> Path:
    with path.open("rb") as file:
        return cache_dir("weights") / f"{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}.safetensors"


def _require_torch(path: Path) -> None:
    if importlib.util.find_spec("torch") is None:
        raise InputError(
            f"{path}: reading this file needs PyTorch, once. Install it with `pip install 'torch>=2.6'` "
            "(the CPU build is enough), or give a .safetensors file."
        )


def _read_safetensors(path: Path) -> Tensors:
    try:
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(f"{path} is not a readable safetensors file ({error}). Delete it and get it again.") from error


def _read_torch(path: Path) -> tuple[Tensors, dict[str, Any]]:
    _require_torch(path)
    import torch

    # mmcv's evaluation hook leaves its best score in the metadata, as a NumPy number.
    scalar = np.float64().__reduce__()[0]
    numbers: list[Any] = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype]
    numbers += [np.dtypes.Float32DType, np.dtypes.Float64DType, np.dtypes.Int64DType]
    try:
        with torch.serialization.safe_globals(numbers), warnings.catch_warnings(action="ignore"):
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        if code := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(
                f"{path} holds more than weights: loading it would call {code[1]}, so it was not loaded. "
                "If you trust the file, open it with PyTorch yourself and save its state dict alone."
            ) from error
        raise InputError(
            f"{path} is not a file that PyTorch's weights-only loader can read. "
            "It may be an unfinished download, or a web page saved under that name: get it again."
        ) from error

    state = saved.get("state_dict", saved) if isinstance(saved, dict) else None
    if not isinstance(state, dict) or not state or not all(isinstance(v, torch.Tensor) for v in state.values()):
        raise InputError(f"{path} holds no state dict. Give a file of named tensors, alone or under 'state_dict'.")
    meta = saved.get("meta")
    tensors = {str(name): value.detach().float().contiguous().numpy() for name, value in state.items()}
    return tensors, meta if isinstance(meta, dict) else {}
