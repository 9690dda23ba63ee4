"""The `loss` section."""

from ml_collections import ConfigDict


def defaults() -> ConfigDict:
    """The box loss of either detector."""
    c = ConfigDict()
    c.name = "smooth_l1"
    c.weight = 1.0
    return c
