"""Reads what `torch.save` wrote, without PyTorch: the zip archive of version 1.6 on, and the plain stream before it."""

import io
import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.torch_pickle import BFLOAT16, ForeignName, PickleReader, Storage, Tensor

_STREAM_MAGIC = 0x1950A86A20F9469CFC6C
_TAR_MAGIC = slice(257, 262)
# Shared storage and compression let a file hold more than its size. Beyond this many times, it is not weights.
_MAX_GROWTH = 100

ReadStorage = Callable[[Storage], np.ndarray]


def read_torch_file(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The state dict in float32, and mmcv's `meta`. Nothing in the file is run."""
    content = path.read_bytes()
    if content[_TAR_MAGIC] == b"ustar":
        raise InputError(
            f"{path} is a tar archive, as PyTorch 0.1 wrote them. Load it with PyTorch and save it again, or give "
            "a later copy of these weights."
        )
    try:
        saved, read_storage = _open_archive(content) if content.startswith(b"PK") else _open_stream(content)
        state = saved.get("state_dict", saved) if isinstance(saved, dict) else None
        if not isinstance(state, dict) or not state or not all(isinstance(v, Tensor) for v in state.values()):
            raise InputError(f"{path} holds no state dict. Give a file of named tensors, alone or under 'state_dict'.")
        _check_size(sum(4 * math.prod(tensor.shape) for tensor in state.values()), content)
        storages = {storage: read_storage(storage) for storage in {tensor.storage for tensor in state.values()}}
        tensors = {str(name): _elements(tensor, storages[tensor.storage]) for name, tensor in state.items()}
        meta = saved.get("meta")
    except InputError:
        raise
    except ForeignName as error:
        name = repr(str(error)[:200]).strip("'")
        raise InputError(
            f"{path} holds more than weights: loading it would call {name}, so it was not loaded. "
            "If you trust the file, open it with PyTorch yourself and save its state dict alone."
        ) from None
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(
            f"{path} is not a whole PyTorch file. "
            "It may be an unfinished download, or a web page saved under that name: get it again."
        ) from error
    return tensors, meta if isinstance(meta, dict) else {}


def _open_archive(content: bytes) -> tuple[Any, ReadStorage]:
    """One folder, with the pickle in `data.pkl` and each storage in `data/KEY`."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    _check_size(sum(entry.file_size for entry in archive.infolist()), content)
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    order = ">" if "byteorder" in entries and archive.read(entries["byteorder"]) == b"big" else "<"

    def read_storage(storage: Storage) -> np.ndarray:
        return np.frombuffer(archive.read(entries[f"data/{storage.key}"]), order + storage.dtype, storage.size)

    return PickleReader(io.BytesIO(archive.read(entries["data.pkl"]))).read(), read_storage


def _open_stream(content: bytes) -> tuple[Any, ReadStorage]:
    """Five pickles, the last of which lists the storages that follow, each after its length. All is little-endian."""
    stream = io.BytesIO(content)
    pickles = PickleReader(stream)
    if pickles.read() != _STREAM_MAGIC:
        raise ValueError("the magic number is missing")
    _version, _machine, saved, keys = (pickles.read() for _ in range(4))
    arrays, position = {}, stream.tell()
    for storage in (pickles.storages[key] for key in keys):
        if int.from_bytes(content[position : position + 8], "little") != storage.size:
            raise ValueError("a storage has another length than its tensors expect")
        arrays[storage] = np.frombuffer(content, f"<{storage.dtype}", storage.size, position + 8)
        position += 8 + arrays[storage].nbytes
    return saved, arrays.__getitem__


def _elements(tensor: Tensor, storage: np.ndarray) -> np.ndarray:
    """A contiguous float32 copy."""
    if min(tensor.offset, *tensor.shape, *tensor.strides, 0) < 0:
        raise ValueError("a tensor has a negative size or stride")
    if 0 in tensor.shape:
        return np.zeros(tensor.shape, np.float32)
    reach = sum((side - 1) * step for side, step in zip(tensor.shape, tensor.strides, strict=True))
    if tensor.offset + reach >= len(storage):
        raise ValueError("a tensor reaches outside its storage")
    strides = [step * storage.itemsize for step in tensor.strides]
    view = np.lib.stride_tricks.as_strided(storage[tensor.offset :], tensor.shape, strides)
    if tensor.storage.dtype == BFLOAT16:  # the upper half of a float32
        return np.array(view.astype(np.uint32) << 16, order="C").view(np.float32)
    return view.astype(np.float32, order="C")


def _check_size(size: int, content: bytes) -> None:
    if size > _MAX_GROWTH * len(content):
        raise ValueError("the file claims far more than it holds")
