"""The one place where a config becomes a network."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from jaxrot import geometry
from jaxrot.losses import BoxLoss, build_box_loss
from jaxrot.models.backbones.resnet import ResNet, stage_of
from jaxrot.models.detection_model import DetectionModel
from jaxrot.models.heads.cascade import Cascade
from jaxrot.models.heads.cascade.roi_stage import RoIStage
from jaxrot.models.heads.cascade.rpn import RPN
from jaxrot.models.layers import LayerFactory
from jaxrot.models.necks.pyramid import Pyramid
from jaxrot.ops.roi_align import RoIAlign
from jaxrot.ops.sampling import Sampler
from jaxrot.ops.selection import Selection
from jaxrot.target import current_target

_BACKBONE_FIELDS = ("depth", "width", "frozen_stages", "frozen_statistics", "remat")

Variables = dict[str, Any]  # "params" and "batch_stats", as nested dicts of arrays


def build_model(config: ConfigDict) -> DetectionModel:
    """The network of a resolved config."""
    model = config.model
    factory = LayerFactory(model.backbone.steerable, compute_dtype(model.dtype))
    backbone = ResNet(factory, **{name: model.backbone[name] for name in _BACKBONE_FIELDS})
    pyramid = Pyramid(factory, **model.pyramid)
    box_loss = build_box_loss(**config.loss.to_dict())
    selection = Selection(**{field.name: config.predict[field.name] for field in dataclasses.fields(Selection)})
    if model.kind == "retinanet":
        from jaxrot.models.heads.retinanet import RetinaNetHead

        fields: dict[str, Any] = _fields(model.retinanet) | {
            "steerable": model.retinanet.steerable and factory.steerable
        }
        head = RetinaNetHead(len(config.data.classes), pyramid.strides, box_loss, selection, factory.dtype, **fields)
        return DetectionModel(backbone, pyramid, head)
    rpn = RPN(pyramid.channels, pyramid.strides, factory.dtype, **_fields(model.rpn))
    stages = tuple(
        _stage(model.roi, n, len(config.data.classes), factory, box_loss) for n in range(1, model.roi.stages + 1)
    )
    return DetectionModel(backbone, pyramid, Cascade(rpn, stages, selection))


def _fields(section: ConfigDict) -> dict[str, Any]:
    """A head's settings, without the one that only chooses its anchors' ratios."""
    return {name: value for name, value in section.items() if name != "clusters"}


def _stage(roi: ConfigDict, number: int, classes: int, factory: LayerFactory, box_loss: BoxLoss) -> RoIStage:
    stage, horizontal = roi[f"stage{number}"], number == 1
    invariant = factory.steerable and not horizontal
    pooler = RoIAlign(roi.pool, roi.grid, roi.finest_size)
    if roi.mmcv_offset and invariant:
        pooler = dataclasses.replace(pooler, pixel_offset=0.0, min_side=1.0)
    elif roi.mmcv_offset or horizontal:
        pooler = dataclasses.replace(pooler, pixel_offset=0.0, cell_offset=0.5)
    return RoIStage(
        num_classes=classes,
        hidden=roi.hidden,
        dtype=factory.dtype,
        horizontal=horizontal,
        class_aware=roi.class_aware and not horizontal,
        pooler=pooler,
        invariant=invariant,
        mmcv_blend=roi.mmcv_blend,
        coder=box_loss.coder(geometry.BoxCoder(stds=stage.stds, angle_divisor=stage.angle_unit * math.pi or 1.0)),
        sampler=Sampler(roi.samples, roi.positive_share, roi.sampler, stage.iou),
        box_loss=box_loss,
        weight=stage.weight,
    )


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
    return dict(model.init(key, jnp.zeros((1, 64, 64, 3)), jnp.full((1, 2), 64), method="detect"))


def trainable_mask(config: ConfigDict, params: dict[str, Any]) -> dict[str, Any]:
    """`params` with True in place of each array that trains, and False for those of frozen stages."""
    frozen = config.model.backbone.frozen_stages
    return unflatten_dict({path: path[0] != "backbone" or stage_of(path[1]) > frozen for path in flatten_dict(params)})
