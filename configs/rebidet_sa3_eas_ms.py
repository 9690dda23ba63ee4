"""ReBiDet + SA³ + EAS on DOTA-v1.5 at three scales, with random rotation.

python run.py --config=configs/rebidet_sa3_eas_ms.py
"""

from ml_collections import ConfigDict

from jaxrot.config import recipes
from jaxrot.config.schema import default_config
from jaxrot.config.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    recipes.rebidet_sa3_eas(config)
    recipes.tiny_objects(config)
    recipes.multi_scale(config)
    return apply_variant(config, variant)
