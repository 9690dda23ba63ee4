"""R3Det on DOTA-v1.0, as MMRotate's oc recipe: ResNet-50, one refining stage, smooth L1, 12 epochs.

python run.py --config=configs/r3det.py
"""

from ml_collections import ConfigDict

import jaxrot.configs.retinanet as base
from jaxrot.configs.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = base.get_config()
    config.model.kind = "r3det"
    config.loss.update(name="smooth_l1", beta=0.11, coder="oc")
    return apply_variant(config, variant)
