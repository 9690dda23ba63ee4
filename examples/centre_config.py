"""The head in centre_head.py, on RetinaNet's backbone, pyramid and schedule.

jaxrot train --config=examples/centre_config.py:demo
"""

from ml_collections import ConfigDict

from jaxrot.config.loading import load_config


def get_config(variant: str = "") -> ConfigDict:
    config, _ = load_config(f"retinanet:{variant}")
    config.model.kind = "centre_head.py:CentreConfig"  # adds the keys model.head.*
    config.model.head.width = config.model.pyramid.channels
    config.model.pyramid.first_level = 2
    return config
