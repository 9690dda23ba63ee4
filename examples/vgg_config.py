"""RetinaNet on the backbone in vgg_backbone.py: narrow and from scratch in `:demo` and `:cpu`, else timm's VGG-11.

jaxrot train --config=examples/vgg_config.py:demo
"""

from ml_collections import ConfigDict

from jaxrot.config.loading import load_config


def get_config(variant: str = "") -> ConfigDict:
    config, _ = load_config(f"retinanet:{variant}")
    config.model.backbone.kind = "vgg_backbone.py:VGGConfig"  # replaces the keys model.backbone.*
    if variant in ("demo", "cpu"):
        config.model.backbone.widths = (8, 16, 32, 64, 64)
    else:
        config.model.backbone.update(weights="hf://timm/vgg11_bn.tv_in1k", frozen_stages=2)
    return config
