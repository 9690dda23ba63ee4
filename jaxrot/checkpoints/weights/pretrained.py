"""What backbones share in reading a classifier's weights: the names of transformers, and checks of the architecture."""

import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from data_pipeline.errors import InputError
from data_pipeline.files import read_json
from jaxrot.checkpoints.weights import hub
from jaxrot.checkpoints.weights.files import Tensors

logger = logging.getLogger(__name__)

_CONFIG = "config.json"


def substitute(name: str, replacements: Mapping[str, str]) -> str:
    """`name` after each regular expression's replacement, in order."""
    for pattern, replacement in replacements.items():
        name = re.sub(pattern, replacement, name)
    return name


def from_transformers(weights: str, tensors: Tensors, names: Mapping[str, str], built: Mapping[str, Any]) -> Tensors:
    """`tensors` under other `names` if transformers saved them, which the first of those patterns tells.

    Some of its settings change a network and no tensor. So the config of `weights` must have the values that are
    `built` here, which are also its defaults.
    """
    if not any(re.search(next(iter(names)), name) for name in tensors):
        return tensors
    path = (
        hub.fetch(weights, _CONFIG) if weights.startswith(hub.SCHEME) else Path(weights).expanduser().parent / _CONFIG
    )
    if not path.is_file():
        raise InputError(
            f"{weights} is from transformers, whose tensors do not tell its {' or '.join(built)}. "
            f"Put the model's {_CONFIG} beside it."
        )
    config = read_json(path)
    if others := [f"{key}={config[key]}" for key, value in built.items() if config.get(key, value) != value]:
        raise InputError(
            f"{weights} has {' and '.join(others)} in its {_CONFIG}, which is not built. Give other weights."
        )
    return {substitute(name, names): tensor for name, tensor in tensors.items()}


def check_architecture(settings: Any, found: Mapping[str, Any], describe: Callable[[Mapping[str, Any]], str]) -> None:
    """Refuses a backbone's `settings` that are not those `found` in its weights, unless they `follow_weights`."""
    asked = vars(settings)
    differing = {key: str(value).strip("()").replace(" ", "") for key, value in found.items() if asked[key] != value}
    if settings.follow_weights:
        logger.info("The backbone is a %s, as its weights are.", describe(found))
    elif differing:
        flags = " ".join(f"--config.model.backbone.{key}={value}" for key, value in differing.items())
        raise InputError(
            f"{settings.weights} holds a {describe(found)}, and the config asks for a {describe(asked)}. "
            f"Give other weights, or set {flags}."
        )
