"""Rotated RetinaNet on ConvNeXt-T with the KLD loss, on DOTA-v1.0: MMRotate's recipe, 12 epochs of AdamW.

python run.py --config=configs/retinanet_convnext.py
"""

from ml_collections import ConfigDict

import jaxrot.configs.retinanet as base
from jaxrot.configs.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = base.get_config()
    config.model.backbone.kind = "convnext"
    config.model.backbone.update(weights="hf://timm/convnext_tiny.fb_in1k", follow_weights=False, drop_path=0.4)
    config.loss.update(name="kld", weight=5.5)
    config.train.update(optimizer="adamw", base_learning_rate=1e-4, weight_decay=0.05, warmup_steps=1000)
    if variant in ("demo", "cpu"):
        config.loss.weight = 2.0
    return apply_variant(config, variant)
