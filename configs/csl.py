"""RetinaNet with circular smooth labels on DOTA-v1.0, as MMRotate's le90 recipe: ResNet-50, 4° bins, 12 epochs.

python run.py --config=configs/csl.py
"""

from ml_collections import ConfigDict

import jaxrot.configs.retinanet as base
from jaxrot.configs.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = base.get_config()
    config.model.kind = "csl"
    return apply_variant(config, variant)
