"""Starting a run from another run's weights, on the same classes or on others."""

import logging
from fnmatch import fnmatchcase

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.checkpoints.saved_steps import restore_variables
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.parts import BACKBONE, head_config
from jaxrot.config.stored import differences
from jaxrot.training.class_weights import carry_classes
from jaxrot.training.inheritance import box_coding

logger = logging.getLogger(__name__)


def load_trained(config: ConfigDict, variables: dict) -> dict:
    """Fresh `variables` with every layer that fits taken from `config.train.init_from`."""
    source = Workdir(config.train.init_from)
    source_config = source.read_config()
    trained, step = restore_variables(source)
    new, old = flatten_dict(variables), flatten_dict(trained)
    if tuple(source_config.data.classes) != tuple(config.data.classes):
        old |= carry_classes(config, source_config, new, old)

    # A layer's parameters and statistics stay or go together.
    afresh = {_layer(path) for path in new if old.get(path) is None or old[path].shape != new[path].shape}
    unused = {_layer(path) for path in old if path not in new} - afresh
    misfits = sorted(layer for layer in afresh | unused if layer.startswith("backbone/"))
    if misfits:
        changed = differences(source_config, config)
        keys = [key for key in changed if key.startswith("model.backbone.") and key != "model.backbone.weights"]
        keys = keys if BACKBONE.same(source_config, config) else [BACKBONE.key]
        settings = "".join(f" --config.{key}={changed[key][0]}" for key in keys)
        raise InputError(
            f"The weights in {source.path} are for another backbone: {misfits[0]} and {len(misfits) - 1} more layers "
            f"do not fit. Use the config that they were trained with, or set{settings or ' the same model keys'}."
        )
    if box_coding(source_config) != box_coding(config):
        logger.info("Boxes were coded as %s, and are now coded as %s.", box_coding(source_config), box_coding(config))
        patterns = [f"head/{pattern}" for pattern in head_config(config).box_layers]
        afresh |= {layer for layer in map(_layer, new) if any(fnmatchcase(layer, each) for each in patterns)}

    logger.info("Starting from step %d of %s.", step, source.path)
    logger.info("Layers that start afresh: %s.", ", ".join(sorted(afresh)) or "none")
    if unused:
        logger.warning("This model has no place for these trained layers: %s.", ", ".join(sorted(unused)))
    return unflatten_dict({path: new[path] if _layer(path) in afresh else old[path] for path in new})


def _layer(path: tuple[str, ...]) -> str:
    """("params", "head", "classes", "kernel") -> "head/classes"."""
    return "/".join(path[1:-1])
