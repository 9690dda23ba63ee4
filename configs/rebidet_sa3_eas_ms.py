"""ReBiDet + SA³ + EAS on DOTA-v1.5 at three scales, with random rotation.

python run.py --config=configs/rebidet_sa3_eas_ms.py
"""

from ml_collections import ConfigDict

import jaxrot.configs.rebidet_sa3_eas as base
from jaxrot.configs.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = base.get_config()
    config.data.update(scales=(0.5, 1.0, 1.5), gap=500)
    config.augment.update(rotate=0.5, min_side=5.0)
    return apply_variant(config, variant)
