"""The `model` section. The keys of its head, neck and backbone are defined beside those."""

from ml_collections import ConfigDict

from jaxrot.config.parts import BackboneSection, ModelSection, NeckSection


def defaults() -> ConfigDict:
    """The network: a backbone, a pyramid and a head. Each `kind` is a shipped name, FILE.py:NAME or MODULE:NAME."""
    c = ModelSection().with_part("two_stage")
    c.dtype = "auto"  # "float32" or "bfloat16"; "auto" takes bfloat16 on accelerators that have it
    c.backbone = BackboneSection().with_part("resnet")
    c.pyramid = NeckSection().with_part("fpn")
    return c
