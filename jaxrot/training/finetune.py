"""Starting a run from another run's weights, on the same classes or on others."""

import copy
import logging
import re

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.checkpoints.saved_steps import restore_variables
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.checks import differences
from jaxrot.models.build import build_model, variable_shapes
from jaxrot.training.inheritance import box_coding

logger = logging.getLogger(__name__)

_BOX_LAYER = re.compile(r"head/(stages_\d+/boxes|box_tower/output)")  # those that give oriented deltas
_ARCHITECTURE = ("model.backbone.steerable", "model.backbone.depth", "model.backbone.width")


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
    if box_coding(source_config) != box_coding(config):
        logger.info("Boxes were coded as %s, and are now coded as %s.", box_coding(source_config), box_coding(config))
        afresh |= {layer for layer in map(_layer, new) if _BOX_LAYER.fullmatch(layer)}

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
