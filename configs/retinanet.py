"""Rotated RetinaNet on DOTA-v1.0, as MMRotate's OBB le90 baseline: ResNet-50, the L1 loss, 12 epochs.

python run.py --config=configs/retinanet.py
"""

from ml_collections import ConfigDict

from jaxrot.config.schema import default_config
from jaxrot.configs.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.data.update(name="dota-v1.0", tile=(1024, 1024), gap=200, scales=(1.0,))
    config.model.kind = "retinanet"
    config.model.backbone.update(steerable=False, depth=50, weights="hf://timm/resnet50.a1_in1k")
    config.model.pyramid.update(first_level=3, extra_levels="on_backbone")  # levels 3 to 7
    config.loss.update(name="l1", beta=1 / 9)
    config.train.update(epochs=12.0, batch_size=2, optimizer="sgd", base_learning_rate=0.0025, base_batch_size=2)
    config.predict.candidates = 10_000
    return apply_variant(config, variant)
