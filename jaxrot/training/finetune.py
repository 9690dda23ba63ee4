"""Starting a run from another run's weights, on the same classes or on others."""

import copy
import logging
from collections.abc import Collection

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.config.checks import differences
from jaxrot.models.build import build_model, variable_shapes
from jaxrot.training.checkpoints import restore_variables
from jaxrot.workdir import Workdir

logger = logging.getLogger(__name__)

# Settings that would otherwise follow from the ImageNet weights, which such a run does not read.
_FROZEN = ("model.backbone.frozen_stages", "model.backbone.frozen_statistics")
_ARCHITECTURE = ("model.backbone.steerable", "model.backbone.depth", "model.backbone.width")


def inherit(config: ConfigDict, source: ConfigDict, chosen: Collection[str] = ()) -> ConfigDict:
    """`config` with the settings that the weights of `source` need, apart from the `chosen` keys."""
    config = copy.deepcopy(config)
    keys = [key for key in _FROZEN if config[key] is None]
    keys += _needed(source) if source.model.kind == config.model.kind else ()
    kept = {key: source[key] for key in keys if key not in chosen and config[key] != source[key]}
    config.update_from_flattened_dict({**kept, "model.backbone.weights": "none"})
    if kept:
        logger.info("Kept from the trained weights: %s.", ", ".join(f"{key}={value}" for key, value in kept.items()))
    return config


def _needed(source: ConfigDict) -> list[str]:
    """The settings that trained weights rely on without their shapes showing it: anchors, pooling and box coding."""
    shared = ["model.pyramid.first_level"]
    if source.model.kind == "retinanet":
        names = ("steerable", "anchors", "scales", "ratios", "angles", "project", "stds")
        return [*shared, *(f"model.retinanet.{name}" for name in names)]
    stages = range(1, source.model.roi.stages + 1)
    return [
        *shared,
        *(f"model.rpn.{name}" for name in ("scales", "ratios")),
        *(f"model.roi.{name}" for name in ("grid", "finest_size", "mmcv_offset", "mmcv_blend")),
        *(f"model.roi.stage{number}.{name}" for number in stages for name in ("stds", "angle_unit")),
    ]


def load_trained(config: ConfigDict, variables: dict) -> dict:
    """Fresh `variables` with every layer that fits taken from `config.train.init_from`."""
    source = Workdir(config.train.init_from)
    source_config = source.read_config()
    trained, step = restore_variables(source)
    new, old = flatten_dict(variables), flatten_dict(trained)

    # A layer's parameters and statistics stay or go together.
    afresh = {_layer(path) for path in new if path not in old or old[path].shape != new[path].shape}
    unused = {_layer(path) for path in old if path not in new} - afresh
    misfits = sorted(layer for layer in afresh | unused if layer.startswith("backbone/"))
    if misfits:
        settings = "".join(
            f" --config.{key}={value}"
            for key, (value, _) in differences(source_config, config).items()
            if key in _ARCHITECTURE
        )
        raise InputError(
            f"The weights in {source.path} are for another backbone: {misfits[0]} and {len(misfits) - 1} more layers "
            f"do not fit. Use the config that they were trained with, or set{settings or ' the same model keys'}."
        )
    if tuple(source_config.data.classes) != tuple(config.data.classes):
        afresh |= _class_layers(config, variables)

    logger.info("Starting from step %d of %s.", step, source.path)
    logger.info("Layers that start afresh: %s.", ", ".join(sorted(afresh)) or "none")
    if unused:
        logger.warning("This model has no place for these trained layers: %s.", ", ".join(sorted(unused)))
    return unflatten_dict({path: new[path] if _layer(path) in afresh else old[path] for path in new})


def _class_layers(config: ConfigDict, variables: dict) -> set[str]:
    """The layers with outputs per class: those whose shapes change when a class is added."""
    wider = copy.deepcopy(config)
    wider.data.classes = (*config.data.classes, "one more")
    shapes = flatten_dict(variable_shapes(build_model(wider)))
    return {_layer(path) for path, value in flatten_dict(variables).items() if shapes[path].shape != value.shape}


def _layer(path: tuple[str, ...]) -> str:
    """("params", "head", "classes", "kernel") -> "head/classes"."""
    return "/".join(path[1:-1])
