"""The one place where a config becomes a network."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.config.parts import backbone_config, head_config, neck_config
from jaxrot.losses import build_box_loss
from jaxrot.models.detection_model import DetectionModel
from jaxrot.models.interfaces import Backbone, FeatureSpec
from jaxrot.ops.selection import Selection
from jaxrot.target import current_target

Variables = dict[str, Any]  # "params" and "batch_stats", as nested dicts of arrays


def build_model(config: ConfigDict) -> DetectionModel:
    """The network of a resolved config."""
    backbone = build_backbone(config)
    spec = backbone.spec
    _check_fit(config, spec)
    pyramid = neck_config(config).build(dataclasses.replace(spec, dtype=compute_dtype(config.model.dtype)))
    box_loss = build_box_loss(**config.loss.to_dict())
    settings = head_config(config).with_headings() if config.data.heading else head_config(config)
    head = settings.build(pyramid.spec(spec), len(config.data.classes), box_loss)
    selection = Selection(**{field.name: config.predict[field.name] for field in dataclasses.fields(Selection)})
    return DetectionModel(backbone, pyramid, head, selection)


def build_backbone(config: ConfigDict) -> Backbone:
    return backbone_config(config).build(compute_dtype(config.model.dtype))


def _check_fit(config: ConfigDict, spec: FeatureSpec) -> None:
    """Refuses a pyramid or an input that the backbone cannot serve."""
    pyramid = config.model.pyramid
    used = tuple(stride for stride in spec.strides if stride >= 2**pyramid.first_level)
    if not used or used != tuple(2 ** (pyramid.first_level + level) for level in range(len(used))):
        raise InputError(
            f"The backbone's strides are {spec.strides}, and the pyramid needs {2**pyramid.first_level} and each "
            "double of it up to the last. Set model.pyramid.first_level to suit, or resize the backbone's outputs."
        )
    for key, sides in {"data.tile": config.data.tile, "augment.crop": (max(config.augment.crop, 0),)}.items():
        if any(side % spec.multiple for side in sides):
            raise InputError(f"{key} is {config[key]}. This backbone needs multiples of {spec.multiple}.")


def compute_dtype(name: str) -> DTypeLike:
    """The type that convolutions and hidden layers run in: "auto" is bfloat16 if the target is faster with it."""
    if name != "auto":
        return jnp.dtype(name)
    return jnp.bfloat16 if current_target().bfloat16 else jnp.float32


def init_variables(model: DetectionModel, key: jax.Array) -> Variables:
    """Fresh variables. They do not depend on the size of the images."""
    # This runs once, so optimising it would cost far more than it saves.
    return jax.jit(lambda key: _initialise(model, key), compiler_options={"xla_backend_optimization_level": 0})(key)


def variable_shapes(model: DetectionModel) -> Variables:
    """The variables as `jax.ShapeDtypeStruct`s. Nothing is compiled."""
    return jax.eval_shape(lambda: _initialise(model, jax.random.key(0)))


def _initialise(model: DetectionModel, key: jax.Array) -> Variables:
    side = math.lcm(64, model.backbone.spec.multiple)
    variables = model.init(key, jnp.zeros((1, side, side, 3)), jnp.full((1, 2), side), method="detect")
    return {"batch_stats": {}, **variables}


def trainable_mask(config: ConfigDict, params: dict[str, Any]) -> dict[str, Any]:
    """`params` with True in place of each array that trains, and False for those that the backbone freezes."""
    frozen = build_backbone(config).is_frozen
    return unflatten_dict({path: path[0] != "backbone" or not frozen(path[1:]) for path in flatten_dict(params)})
