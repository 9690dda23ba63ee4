"""How a config wants a dataset's labels read."""

from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from data_pipeline.labels.dota import DOTA_CLASSES
from data_pipeline.labels.options import LabelOptions
from jaxrot.config.loading import apply_overrides
from jaxrot.config.schema import default_config

_OPTIONS = ("class_property", "coco_boxes", "rename_classes", "drop_classes", "ignore_classes", "aoi")
LABEL_KEYS = tuple(f"data.{name}" for name in ("min_label_score", *_OPTIONS))  # which say only how labels are read


def label_options(config: ConfigDict, resumed: ConfigDict | None = None) -> LabelOptions:
    """The version of DOTA is that of the config's protocol, or else of its classes, or else of `data.name`.

    `resumed` is the saved config of the run that goes on.
    """
    data = config.data
    by_classes = (version for version, classes in DOTA_CLASSES.items() if classes == tuple(data.classes))
    version = next((name for name in (data.protocol, *by_classes, data.name) if name in DOTA_CLASSES), "")
    values: dict[str, Any] = {name: data[name] for name in _OPTIONS} | {
        "model_classes": resumed.data.classes if resumed else ()
    }
    return LabelOptions(tuple(data.train_splits), version, data.min_label_score, **values, heading=data.heading)


def options_from(overrides: Sequence[str]) -> LabelOptions:
    """For a command without a config, whose `KEY=VALUE` overrides may set only the `LABEL_KEYS`."""
    if other := next((each for each in overrides if each.partition("=")[0] not in LABEL_KEYS), None):
        raise InputError(f"--config.{other}: without --config, the keys are {', '.join(LABEL_KEYS)}.")
    config = default_config()
    config.data.name = ""
    apply_overrides(config, overrides)
    return label_options(config)
