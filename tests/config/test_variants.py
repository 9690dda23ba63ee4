"""The variants, as a config outside the package uses them."""

import pytest

from jaxrot.config.loading import load_config
from jaxrot.config.stored import differences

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
from jaxrot.models.heads.retinanet import RetinaNetConfig
from jaxrot.parts import BackboneConfig, HeadConfig

@dataclass(frozen=True)
class Head(HeadConfig):
    width: int = 99
    def build(self, *_): ...

@dataclass(frozen=True)
class Backbone(BackboneConfig):
    depth: int = 7
    def build(self, *_): ...

@dataclass(frozen=True)
class Shrinking(Head):
    def shrink(self, config, variant):
        config.model.head.width = config.model.pyramid.channels
        config.train.steps = len(variant)

@dataclass(frozen=True)
class Retina(RetinaNetConfig):
    more: int = 1
"""


def with_parts(folder, head, variant):
    (folder / "mine.py").write_text(PARTS)
    (folder / "config.py").write_text(CONFIG.format(head=head, backbone="mine.py:Backbone"))
    return load_config(f"{folder}/config.py:{variant}")[0]


@pytest.mark.parametrize(("variant", "channels"), [("demo", 32), ("cpu", 64)])
def test_a_users_parts_get_the_small_recipe_and_keep_their_own_keys(tmp_path, variant, channels):
    config = with_parts(tmp_path, "mine.py:Head", variant)
    assert (config.train.optimizer, config.model.pyramid.channels) == ("adamw", channels)
    assert (config.model.head.width, config.model.backbone.depth, config.loss.weight) == (99, 7, 1)


@pytest.mark.parametrize(("variant", "width", "steps"), [("demo", 32, 4), ("cpu", 64, 3), ("submit", 99, None)])
def test_a_users_head_shrinks_itself_after_the_shared_settings(tmp_path, variant, width, steps):
    config = with_parts(tmp_path, "mine.py:Shrinking", variant)
    assert (config.model.head.width, config.train.steps) == (width, steps)


def test_a_subclass_shrinks_as_its_head_does_on_a_backbone_that_cannot_be_steerable(tmp_path):
    head = with_parts(tmp_path, "mine.py:Retina", "cpu").model.retinanet
    assert (head.width, head.depth, head.steerable) == (64, 2, False)


def test_cpu_fit_of_a_tiled_recipe_is_what_a_recipe_that_fits_its_images_gets():
    fitted, hrsc = (load_config(spec)[0] for spec in ("retinanet_constraint:cpu_fit", "retinanet_constraint_hrsc:cpu"))
    assert differences(fitted, hrsc).keys() == {"data.name", "data.protocol", "train.epochs"}
