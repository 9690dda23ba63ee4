"""Oriented object detection for aerial and satellite images, on JAX and Flax.

Importing this package is quick: JAX loads with the first name that needs it.
"""

import importlib
from typing import Any

__all__ = ["geometry", "load", "losses"]


def __getattr__(name: str) -> Any:
    if name == "load":
        return importlib.import_module("jaxrot.inference.loading").load
    if name in __all__:
        return importlib.import_module(f"jaxrot.{name}")
    raise AttributeError(f"module 'jaxrot' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
