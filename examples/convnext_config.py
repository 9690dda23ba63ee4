"""RetinaNet on the backbone in convnext_backbone.py. It downloads 15 MB of weights, once.

jaxrot train --config=examples/convnext_config.py:demo
"""

from ml_collections import ConfigDict

from jaxrot.config.loading import load_config


def get_config(variant: str = "") -> ConfigDict:
    config, _ = load_config(f"retinanet:{variant}")
    config.model.backbone.kind = "convnext_backbone.py:ConvNeXtConfig"  # replaces the keys model.backbone.*
    config.model.backbone.frozen_stages = 1
    config.train.update(optimizer="adamw", weight_decay=0.05, base_learning_rate=5e-4 if variant == "demo" else 1e-4)
    return config
