"""S²A-Net on DOTA-v1.0, as MMRotate's le135 recipe: ResNet-50, smooth L1, 12 epochs.

python run.py --config=configs/s2anet.py
"""

from ml_collections import ConfigDict

import jaxrot.configs.retinanet as base
from jaxrot.configs.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = base.get_config()
    config.model.kind = "s2anet"
    config.loss.update(name="smooth_l1", beta=0.11, coder="le135")
    return apply_variant(config, variant)
