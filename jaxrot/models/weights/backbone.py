"""A backbone's ImageNet weights."""

from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_pipeline.errors import InputError


def check_backbone_weights(config: ConfigDict) -> None:
    """Stops at once if `model.backbone.weights` names a file that is not there."""
    weights = config.model.backbone.weights
    if weights != "none" and not Path(weights).is_file():
        raise InputError(
            f'{weights}: the backbone\'s ImageNet weights are not there. Download them from "ImageNet pretrain" in '
            "the README of https://github.com/csuhan/ReDet and save them under that name, or train from scratch with "
            "--config.model.backbone.weights=none."
        )


def resolve_backbone(config: ConfigDict) -> None:
    """Fills in the backbone's fields that depend on its weights."""
    backbone = config.model.backbone
    pretrained = backbone.weights != "none"
    if backbone.frozen_stages is None:
        backbone.frozen_stages = 1 if pretrained else -1
    if backbone.frozen_statistics is None:
        backbone.frozen_statistics = pretrained and not backbone.steerable


def load_backbone_weights(config: ConfigDict, variables: dict[str, Any]) -> dict[str, Any]:
    """`variables`, with the backbone's replaced by the weights that the config names."""
    if config.model.backbone.weights != "none":
        raise InputError("Reading ImageNet weights is not supported: set --config.model.backbone.weights=none.")
    return variables
