"""ReDet on DOTA-v1.5 at one scale: the SA³ paper's baseline, with ReDet's own three anchors.

python run.py --config=configs/redet.py
"""

from ml_collections import ConfigDict

from jaxrot.config import recipes
from jaxrot.config.schema import default_config
from jaxrot.config.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    recipes.redet(config)
    return apply_variant(config, variant)
