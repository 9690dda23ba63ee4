"""Faster R-CNN with oriented outputs on DOTA-v1.5: a plain ResNet-50 and FPN with one RoI stage.

python run.py --config=configs/faster_rcnn_obb.py
"""

from ml_collections import ConfigDict

from jaxrot.config import recipes
from jaxrot.config.schema import default_config
from jaxrot.config.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    recipes.plain_resnet(config)
    config.model.roi.stages = 1
    config.model.roi.stage1.stds = (0.1, 0.1, 0.2, 0.2, 0.1)
    return apply_variant(config, variant)
