"""How a config wants a dataset's labels read."""

from ml_collections import ConfigDict

from data_pipeline.dataset import LabelOptions
from data_pipeline.labels.dota import DOTA_CLASSES


def label_options(config: ConfigDict) -> LabelOptions:
    """The version of DOTA is that of the config's protocol, or else of its classes, or else of `data.name`."""
    data = config.data
    by_classes = (version for version, classes in DOTA_CLASSES.items() if classes == tuple(data.classes))
    version = next((name for name in (data.protocol, *by_classes, data.name) if name in DOTA_CLASSES), "")
    return LabelOptions(tuple(data.train_splits), version, data.min_label_score)
