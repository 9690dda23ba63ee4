"""A backbone's ImageNet weights: a torchvision or timm ResNet, or ReDet's ReResNet.

The checks before a run import this file, so whatever needs Flax is imported where it is used.
"""

import copy
import logging
import re
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights import hub
from jaxrot.checkpoints.weights.files import WeightsFile, read_weights
from jaxrot.checkpoints.weights.names import TorchLayout

logger = logging.getLogger(__name__)

_ARCHITECTURE = ("steerable", "depth", "width")
_CLASSIFIER = ("fc.", "head.")
_DETECTOR = ("neck.", "rpn_head.", "roi_head.", "bbox_head.", "rbbox_head.")
_REMEDY = "Give the weights of a torchvision or timm ResNet-18, -34, -50, -101 or -152, or of ReDet's ReResNet."


def check_backbone_weights(config: ConfigDict) -> None:
    """Stops at once if `model.backbone.weights` names a file that is not there. Downloads nothing."""
    backbone = config.model.backbone
    if backbone.weights == "none":
        return
    if backbone.weights.startswith(hub.SCHEME):
        hub.repository_of(backbone.weights)
    elif not Path(backbone.weights).expanduser().is_file():
        source = (
            'Download them from "ImageNet pretrain" in the README of https://github.com/csuhan/ReDet and save them '
            "under that name"
            if backbone.steerable and not backbone.follow_weights
            else "Give a .safetensors or .pth file, or a model on the hub, such as hf://timm/resnet50.a1_in1k"
        )
        raise InputError(
            f"{backbone.weights}: the backbone's ImageNet weights are not there. {source}, or train from scratch with "
            "--config.model.backbone.weights=none."
        )


def prepare_backbone(config: ConfigDict, trained: ConfigDict | None = None) -> ConfigDict:
    """A copy of `config` whose backbone is known to be that of its weights, before any time goes into tiling.

    A run that resumes or fine-tunes gives the config of its `trained` weights, and the ImageNet ones are not touched.
    """
    config = copy.deepcopy(config)
    backbone = config.model.backbone
    pretrained = backbone.weights != "none"
    if trained is None and pretrained:
        _match(config, _read(config))
    elif trained is not None and backbone.follow_weights and (pretrained or config.train.init_from):
        backbone.update({key: trained.model.backbone[key] for key in _ARCHITECTURE}, follow_weights=False)
    return config


def resolve_backbone(config: ConfigDict) -> None:
    """Fills in the backbone's fields that depend on its weights."""
    backbone = config.model.backbone
    pretrained = backbone.weights != "none"
    if pretrained and backbone.follow_weights:
        _match(config, _read(config))
    if backbone.frozen_stages is None:
        backbone.frozen_stages = 1 if pretrained else -1
    if backbone.frozen_statistics is None:
        backbone.frozen_statistics = pretrained and not backbone.steerable


def load_backbone_weights(config: ConfigDict, variables: dict[str, Any]) -> dict[str, Any]:
    """`variables`, with the backbone's replaced by the weights that a resolved config names."""
    backbone = config.model.backbone
    if backbone.weights == "none":
        return variables
    from jaxrot.checkpoints.weights.state_dict import load_state_dict

    file = _read(config)
    _match(config, file)
    template = {kind: {"backbone": tree["backbone"]} for kind, tree in variables.items()}
    loaded = load_state_dict(file, template, TorchLayout(backbone.steerable, backbone_prefix=""), _REMEDY)
    logger.info("The backbone starts from %s.", backbone.weights)
    return {kind: {**tree, **loaded[kind]} for kind, tree in variables.items()}


def _read(config: ConfigDict) -> WeightsFile:
    """The backbone's tensors, without their prefix, from the file of a classifier or of a detector."""
    check_backbone_weights(config)
    weights = config.model.backbone.weights
    file = read_weights(hub.fetch(weights) if weights.startswith(hub.SCHEME) else Path(weights).expanduser())
    kept = {name: value for name, value in file.tensors.items() if not name.startswith(_CLASSIFIER + _DETECTOR)}
    return file._replace(tensors={name.removeprefix("backbone."): value for name, value in kept.items()})


def _match(config: ConfigDict, file: WeightsFile) -> None:
    """Makes a backbone that follows its weights the one in `file`. Any other must be that one already."""
    backbone, found = config.model.backbone, _architecture(file)
    if backbone.follow_weights:
        backbone.update(found, follow_weights=False)
        logger.info("The backbone is a %s, as its weights are.", _describe(found))
    if settings := [f"--config.model.backbone.{key}={value}" for key, value in found.items() if backbone[key] != value]:
        raise InputError(
            f"{backbone.weights} holds a {_describe(found)}, and the config asks for a {_describe(backbone)}. "
            f"Give other weights, or set {' '.join(settings)}."
        )


def _architecture(file: WeightsFile) -> dict[str, Any]:
    """The config's `steerable`, `depth` and `width` for these tensors."""
    from jaxrot.models.backbones.resnet import BLOCKS

    names = list(file.tensors)
    steerable = any(name.endswith(".weights") for name in names)
    stem = TorchLayout(steerable, backbone_prefix="").name(("params", "backbone", "stem_norm", "scale"))
    blocks = {found.groups() for name in names if (found := re.match(r"layer(\d)\.(\d+)\.conv", name))}
    counts = tuple(sum(layer == str(stage) for layer, _ in blocks) for stage in range(1, 5))
    bottleneck = any(".conv3." in name for name in names)
    depths = [depth for depth, usual in BLOCKS.items() if usual == counts and (depth >= 50) == bottleneck]
    if stem not in names or not depths:
        fault = f"its layers have {counts} blocks" if stem in names else f"it has no {stem}"
        raise InputError(f"{file.path} does not hold a ResNet that can be built here: {fault}. {_REMEDY}")
    return {"steerable": steerable, "depth": depths[0], "width": file.tensors[stem].size * (8 if steerable else 1)}


def _describe(backbone: dict[str, Any] | ConfigDict) -> str:
    return f"{'Re' if backbone['steerable'] else ''}ResNet-{backbone['depth']} of width {backbone['width']}"
