"""Finding and reading a backbone's pretrained weights. Its own settings know what is in them."""

import copy
import logging
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights import hub
from jaxrot.checkpoints.weights.files import WeightsFile, read_weights
from jaxrot.config.parts import BACKBONE, backbone_config
from jaxrot.config.settings import flatten

logger = logging.getLogger(__name__)


def check_backbone_weights(config: ConfigDict) -> None:
    """Stops at once if `model.backbone.weights` names a file that is not there. Downloads nothing."""
    backbone = backbone_config(config)
    if backbone.weights.startswith(hub.SCHEME):
        hub.repository_of(backbone.weights)
    elif backbone.weights != "none" and not Path(backbone.weights).expanduser().is_file():
        raise InputError(
            f"{backbone.weights}: the backbone's ImageNet weights are not there. {backbone.weights_advice}, "
            "or train from scratch with --config.model.backbone.weights=none."
        )


def prepare_backbone(config: ConfigDict, trained: ConfigDict | None = None) -> ConfigDict:
    """A copy of `config` whose backbone is known to be that of its weights, before any time goes into tiling.

    A run that resumes or fine-tunes gives the config of its `trained` weights, and the pretrained ones are not touched.
    """
    config, backbone = copy.deepcopy(config), backbone_config(config)
    pretrained = backbone.weights != "none"
    if trained is None and pretrained:
        backbone = backbone.match_weights(_read(config))
    elif trained is not None and BACKBONE.same(config, trained) and (pretrained or config.train.init_from):
        backbone = backbone.match_trained(BACKBONE.stored_values(trained, backbone))
    BACKBONE.write(config, backbone)
    return config


def resolve_backbone(config: ConfigDict) -> None:
    """Fills in the backbone's fields that depend on whether it has weights."""
    BACKBONE.write(config, backbone_config(config).resolve())


def load_backbone_weights(config: ConfigDict, variables: dict[str, Any]) -> dict[str, Any]:
    """`variables`, with the backbone's replaced by the weights that a resolved config names."""
    backbone = backbone_config(config)
    if backbone.weights == "none":
        return variables
    fresh = {kind: tree["backbone"] for kind, tree in variables.items() if "backbone" in tree}
    loaded = fresh | backbone.load(_read(config), fresh)
    wanted, found = ({name: np.shape(value) for name, value in flatten(tree).items()} for tree in (fresh, loaded))
    if misfits := [name for name in wanted | found if wanted.get(name) != found.get(name)]:
        name = misfits[0]
        raise InputError(
            f"{backbone.weights} does not fit the backbone: {name} has the shape {found.get(name)} and not "
            f"{wanted.get(name)}, and {len(misfits) - 1} more differ. Give other weights, or change model.backbone."
        )
    logger.info("The backbone starts from %s.", backbone.weights)
    return {kind: {**tree, "backbone": loaded[kind]} if kind in fresh else tree for kind, tree in variables.items()}


def _read(config: ConfigDict) -> WeightsFile:
    check_backbone_weights(config)
    weights = config.model.backbone.weights
    return read_weights(hub.fetch(weights) if weights.startswith(hub.SCHEME) else Path(weights).expanduser())
