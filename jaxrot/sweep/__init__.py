"""Sweeps: rows of overrides, each trained with several seeds and compared. A sweep's file imports these two."""

from jaxrot.sweep.definition import Row, Sweep

__all__ = ["Row", "Sweep"]
