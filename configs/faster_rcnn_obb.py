"""Faster R-CNN with oriented outputs on DOTA-v1.5: a plain ResNet-50 and FPN with one RoI stage.

python run.py --config=configs/faster_rcnn_obb.py
"""

from ml_collections import ConfigDict

from jaxrot.config.schema import default_config
from jaxrot.configs.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.data.update(name="dota-v1.5", tile=(1024, 1024), gap=200, scales=(1.0,))
    config.model.backbone.update(steerable=False, depth=50, weights="hf://timm/resnet50.a1_in1k")
    config.model.rpn.update(scales=(8.0,), ratios=(0.5, 1.0, 2.0))
    config.model.roi.stages = 1
    config.model.roi.stage1.stds = (0.1, 0.1, 0.2, 0.2, 0.1)
    config.loss.name = "smooth_l1"
    config.train.update(epochs=12.0, batch_size=4, optimizer="sgd", base_learning_rate=0.01, base_batch_size=4)
    return apply_variant(config, variant)
