"""Oriented object detection for aerial and satellite images, on JAX and Flax.

Importing this package is quick: JAX loads with the first name that needs it.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from data_pipeline.errors import InputError
    from jaxrot import geometry, losses
    from jaxrot.api import evaluate, train
    from jaxrot.inference.loading import load

__all__ = ["InputError", "evaluate", "geometry", "load", "losses", "train"]

_HOMES = {
    "InputError": "data_pipeline.errors",
    "evaluate": "jaxrot.api",
    "load": "jaxrot.inference.loading",
    "train": "jaxrot.api",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in __all__:
        return importlib.import_module(f"jaxrot.{name}")
    raise AttributeError(f"module 'jaxrot' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
