"""ReDet on DOTA-v1.5 at one scale: the SA³ paper's baseline, with ReDet's own three anchors.

python run.py --config=configs/redet.py
"""

from ml_collections import ConfigDict

from jaxrot.config.schema import default_config
from jaxrot.configs.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.data.update(name="dota-v1.5", tile=(1024, 1024), gap=200, scales=(1.0,))
    config.model.backbone.update(steerable=True, depth=50, weights="weights/re_resnet50_c8_batch256-25b16846.pth")
    config.model.rpn.update(scales=(8.0,), ratios=(0.5, 1.0, 2.0))
    config.model.roi.stages = 2
    config.loss.name = "smooth_l1"
    config.train.update(epochs=12.0, batch_size=4, optimizer="sgd", base_learning_rate=0.01, base_batch_size=4)
    return apply_variant(config, variant)
