"""The keys that a config may leave open, as None, to be chosen from the data, the devices and the time."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from jaxrot.config.settings import flatten

# By section. A part's keys count only while that part is in use.
_OPEN_KEYS = {
    "data": "scales tile gap empty_share memory_gb",
    "augment": "crop zoom colour rotate upright_classes",
    "model.backbone": "stem widths depths strided",
    "model.pyramid": "first_level channels",
    "model.exact": "hidden finest_size candidates proposals",
    "model.exact.dense": "channels",
    "train": "batch_size",
    "predict": "candidates max_detections",
}
OPEN_KEYS = tuple(f"{section}.{name}" for section, names in _OPEN_KEYS.items() for name in names.split())


def leave_open(config: ConfigDict) -> None:
    """Sets every such key to None, in place. Any that is set again afterwards keeps its value."""
    for key in flatten(config).keys() & OPEN_KEYS:
        section, _, name = key.rpartition(".")
        config[section][name] = placeholder(config[section].get_type(name))


def open_keys(config: ConfigDict) -> list[str]:
    """The keys that are still to be chosen."""
    values = flatten(config)
    return [key for key in OPEN_KEYS if values.get(key, "absent") is None]
