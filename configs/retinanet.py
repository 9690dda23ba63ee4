"""Rotated RetinaNet on DOTA-v1.0, as MMRotate's OBB le90 baseline: ResNet-50, the L1 loss, 12 epochs.

python run.py --config=configs/retinanet.py
"""

from ml_collections import ConfigDict

from jaxrot.config import retinanet_recipes
from jaxrot.config.schema import default_config
from jaxrot.config.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    retinanet_recipes.retinanet(config)
    return apply_variant(config, variant)
