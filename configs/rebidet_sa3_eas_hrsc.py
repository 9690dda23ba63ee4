"""ReBiDet + SA³ + EAS on HRSC2016, by ReDet's recipe for that set.

python run.py --config=configs/rebidet_sa3_eas_hrsc.py
"""

from ml_collections import ConfigDict

from jaxrot.config import recipes
from jaxrot.config.schema import default_config
from jaxrot.config.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    recipes.rebidet_sa3_eas(config)
    recipes.hrsc2016(config)
    return apply_variant(config, variant)
