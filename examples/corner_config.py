"""RetinaNet with the loss in corner_loss.py.

jaxrot train --config=examples/corner_config.py:demo
"""

from ml_collections import ConfigDict

from jaxrot.config.loading import load_config


def get_config(variant: str = "") -> ConfigDict:
    config, _ = load_config(f"retinanet:{variant}")
    config.loss.name = "corner_loss.py:CornerLoss"  # adds the keys loss.options.*
    config.loss.options.knee = 0.05
    return config
