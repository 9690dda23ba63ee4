"""RoI Transformer (Ding et al., CVPR 2019) on DOTA-v1.5: a plain ResNet-50 and FPN with two RoI stages.

python run.py --config=configs/roi_transformer.py
"""

from ml_collections import ConfigDict

from jaxrot.config import recipes
from jaxrot.config.schema import default_config
from jaxrot.config.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    recipes.plain_resnet(config)
    return apply_variant(config, variant)
