"""The `model.retinanet` section."""

from ml_collections import ConfigDict


def defaults() -> ConfigDict:
    """The one-stage head."""
    return ConfigDict()
