"""The pickles in a PyTorch file, read as data. No name in them is imported: each known one has a stand-in here."""

import io
import pickle
import pickletools
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

BFLOAT16 = "u2"  # NumPy has no such type, so its bits are read
_ELEMENT_TYPES = {
    "DoubleStorage": "f8",
    "FloatStorage": "f4",
    "HalfStorage": "f2",
    "BFloat16Storage": BFLOAT16,
    "LongStorage": "i8",
    "IntStorage": "i4",
    "ShortStorage": "i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "b1",
}
_DTYPE_NAMES = ("float16", "bfloat16", "float32", "float64", "int32", "int64", "uint8", "bool")
_ARRAYS = ("numpy.ndarray", "numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct")


class ForeignName(Exception):
    """The pickle asks for a function or a class that weights do not need."""


class Storage(NamedTuple):
    """A run of numbers that the file holds outside the pickle."""

    key: str
    dtype: str
    size: int


class Tensor(NamedTuple):
    """Where a tensor's elements lie in a storage, counted in elements."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class PickleReader:
    """Reads pickles one after another from `stream`, and notes the storages that they mention."""

    def __init__(self, stream: io.BytesIO):
        self._stream = stream
        self.storages: dict[str, Storage] = {}

    def read(self) -> Any:
        start = self._stream.tell()
        # The unpickler sets aside room for the highest memo index and for each stated length, so check those first.
        for count, (opcode, argument, _) in enumerate(pickletools.genops(self._stream)):
            if opcode.name.endswith("PUT") and int(str(argument)) > count:
                raise pickle.UnpicklingError("a memo index is out of order")
        self._stream.seek(start)
        return _Unpickler(self._stream, self.storages).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, storages: dict[str, Storage]):
        super().__init__(stream, encoding="latin-1")  # of the text in a file that Python 2 wrote
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in _ELEMENT_TYPES:
            return _ELEMENT_TYPES[name]
        if module == "torch" and name in _DTYPE_NAMES:
            return name
        if module.startswith("mmengine.") or f"{module}.{name}" in _ARRAYS:
            return type("Skipped", (_Skipped,), {})
        if (stand_in := _STAND_INS.get(f"{module}.{name}")) is None:
            raise ForeignName(f"{module}.{name}")
        return lambda *arguments: stand_in(*arguments)  # a new function, since a pickle can set attributes on it

    def persistent_load(self, reference: Any) -> tuple[Storage, int]:
        """A storage, and where in it the part that is meant begins: before PyTorch 0.4.1 a storage could be a view."""
        kind, dtype, key, _device, size, *rest = reference
        if kind != "storage" or dtype not in _ELEMENT_TYPES.values():
            raise pickle.UnpicklingError("a reference is not to a storage")
        storage = self._storages.setdefault(str(key), Storage(str(key), dtype, int(size)))
        return storage, int(rest[0][1]) if rest and rest[0] else 0


class _NumberType:
    """Stands for a NumPy dtype, whose own `__setstate__` trusts what it is given."""

    def __init__(self, code: str, *flags: object):
        self.code, self.byte_order = code, "<"

    def __setstate__(self, state: tuple) -> None:
        self.byte_order = state[1]


class _Skipped(dict):
    """Stands for what mmengine saves beside the weights, such as its logs. Only the items of a dict are kept."""

    def __init__(self, items: object = None, *others: object):
        super().__init__(items if isinstance(items, dict) else {})

    def __setstate__(self, state: object) -> None:
        pass


def _skipped_method(owner: object, name: str) -> None:
    """mmengine's logs name their own methods, by `getattr`."""
    if not (isinstance(owner, type) and issubclass(owner, _Skipped)):
        raise ForeignName("getattr")


def _number(kind: _NumberType, content: bytes | str) -> Any:
    """mmcv's evaluation hook leaves its best score in the metadata, as a NumPy number."""
    return np.frombuffer(_bytes(content), kind.byte_order + kind.code).item()


def _bytes(text: bytes | str, *encoding: object) -> bytes:
    return text if isinstance(text, bytes) else text.encode("latin-1")


def _tensor(place: tuple[Storage, int], offset: int, shape: tuple, strides: tuple, *autograd: object) -> Tensor:
    return Tensor(place[0], place[1] + int(offset), tuple(map(int, shape)), tuple(map(int, strides)))


def _first(value: Any, *others: object) -> Any:
    return value


_STAND_INS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "__builtin__.set": set,
    "builtins.set": set,
    "__builtin__.getattr": _skipped_method,
    "builtins.getattr": _skipped_method,
    "_codecs.encode": _bytes,
    "numpy.dtype": _NumberType,
    "numpy.core.multiarray.scalar": _number,
    "numpy._core.multiarray.scalar": _number,
    "torch.Size": tuple,
    "torch.device": _first,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_parameter_with_state": _first,
}
