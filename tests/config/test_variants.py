"""The variants, as a config outside the package uses them."""

import pytest

from jaxrot.config.loading import load_config

CONFIG = """
from jaxrot.config.schema import default_config
from jaxrot.configs.variants import apply_variant

def get_config(variant=""):
    config = default_config()
    config.data.fit = True
    config.model.kind = "{head}"
    config.model.backbone.kind = "{backbone}"
    return apply_variant(config, variant)
"""
PARTS = """
from dataclasses import dataclass
from jaxrot.parts import BackboneConfig, HeadConfig

@dataclass(frozen=True)
class Head(HeadConfig):
    width: int = 99
    def build(self, *_): ...

@dataclass(frozen=True)
class Backbone(BackboneConfig):
    depth: int = 7
    def build(self, *_): ...
"""


@pytest.mark.parametrize(("variant", "channels"), [("demo", 32), ("cpu", 64)])
def test_a_users_parts_get_the_small_recipe_and_keep_their_own_keys(tmp_path, variant, channels):
    (tmp_path / "mine.py").write_text(PARTS)
    (tmp_path / "config.py").write_text(CONFIG.format(head="mine.py:Head", backbone="mine.py:Backbone"))
    config, _ = load_config(f"{tmp_path}/config.py:{variant}")
    assert (config.train.optimizer, config.model.pyramid.channels) == ("adamw", channels)
    assert (config.model.head.width, config.model.backbone.depth, config.loss.weight) == (99, 7, 1)
