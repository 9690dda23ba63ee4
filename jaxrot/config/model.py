"""The `model` section. The keys of its head and backbone are defined beside those."""

import dataclasses

from ml_collections import ConfigDict

from jaxrot.config.parts import BackboneSection, ModelSection
from jaxrot.config.settings import NOT_NEGATIVE, POSITIVE, one_of, setting, to_section


@dataclasses.dataclass(frozen=True)
class PyramidConfig:
    """`model.pyramid`."""

    channels: int = setting(256, POSITIVE)
    passes: int = setting(0, NOT_NEGATIVE)  # bottom-up passes after the top-down one: 0 is (Re)FPN, 1 is ReBiFPN
    first_level: int = setting(2, one_of(2, 3, 4))  # the finest level has stride 2**first_level
    # Above the backbone's coarsest output, to make five: "subsample", or strided convolutions on the backbone or on the
    # pyramid; or "none".
    extra_levels: str = setting("subsample", one_of("subsample", "on_backbone", "on_pyramid", "none"))
    upsample: str = setting("nearest", one_of("nearest", "bilinear"))
    norm: bool = False  # batch norms and ReLUs, and each level is passed down after its 3 × 3 layer


def defaults() -> ConfigDict:
    """The network: a backbone, a pyramid and a head. Each `kind` is a shipped name, FILE.py:NAME or MODULE:NAME."""
    c = ModelSection().with_part("two_stage")
    c.dtype = "auto"  # "float32" or "bfloat16"; "auto" takes bfloat16 on accelerators that have it
    c.backbone = BackboneSection().with_part("resnet")
    c.pyramid = to_section(PyramidConfig())
    return c
