"""Gliding Vertex's RoI stage (Xu et al., TPAMI 2021): an upright box, and a corner on each of its sides."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from data_pipeline.errors import InputError
from jaxrot import geometry
from jaxrot.losses import BoxLoss, smooth_l1
from jaxrot.models.heads.gliding_vertex import GlidingConfig, GlidingVertexConfig
from jaxrot.models.heads.two_stage.roi_stage import Examples, RoIStage, build_stage, regression_layer
from jaxrot.models.interfaces import FeatureSpec


class GlidingStage(RoIStage):
    """Its deltas are [B, R, 1, 9]: four for the enclosing rect, then the five shares of `geometry.GlidingCoder`."""

    settings: GlidingConfig

    @nn.nowrap
    def regress(self, hidden: jax.Array) -> jax.Array:
        rect, glides, ratio = (
            regression_layer(*layer)(hidden) for layer in ((4, "boxes"), (4, "glides"), (1, "ratio"))
        )
        return jnp.concatenate([rect, nn.sigmoid(glides), nn.sigmoid(ratio)], axis=-1)[:, :, None]

    def decode(self, rois: jax.Array, deltas: jax.Array, extents: jax.Array) -> jax.Array:
        """The enclosing rects are clipped to `extents` [B, 2] before the corners are put on them."""
        rects = geometry.enclosing_rect(self.coder.move(rois[:, :, None], _without_turn(deltas)))
        rects = jnp.clip(rects, 0, jnp.tile(extents[:, None, None, ::-1], 2))
        return geometry.GlidingCoder(self.settings.upright_ratio, self.settings.least_area).decode(
            rects, deltas[..., 4:]
        )

    def box_terms(
        self, examples: Examples, deltas: jax.Array, progress: jax.Array
    ) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        """The box loss is taken on the enclosing rects."""
        upright = examples._replace(boxes=geometry.rect_to_box(geometry.enclosing_rect(examples.boxes)))
        terms, measures = super().box_terms(upright, _without_turn(deltas), progress)
        errors = smooth_l1(deltas[..., 4:] - geometry.GlidingCoder().encode(examples.boxes), self.settings.beta)
        errors = jnp.where(examples.positive[..., None], errors, 0.0)
        terms["glides"] = self.settings.glide_weight * errors[..., :4].sum(axis=-1)
        terms["ratio"] = self.settings.ratio_weight * errors[..., 4]
        return terms, measures


def build_gliding_stage(
    settings: GlidingVertexConfig, spec: FeatureSpec, num_classes: int, box_loss: BoxLoss
) -> RoIStage:
    if box_loss.name == "eas" or box_loss.convention == "opencv":
        raise InputError(
            f"Gliding Vertex regresses no angle, so it cannot train with loss.name={box_loss.name} on boxes coded as "
            f"{box_loss.convention}. Its box loss is taken on upright boxes: use smooth_l1, an IoU loss, or constraint "
            "in its default form, and leave loss.coder at edge_swap."
        )
    box_loss = dataclasses.replace(box_loss, convention="edge_swap")  # under which an upright box keeps its sides
    module = functools.partial(GlidingStage, settings=settings.gliding)
    return build_stage(settings.roi, settings.roi.stage1, spec, num_classes, box_loss, horizontal=True, module=module)


def _without_turn(deltas: jax.Array) -> jax.Array:
    """The enclosing rects' part of `deltas` [..., 9], as a box coder's deltas [..., 5]."""
    return jnp.concatenate([deltas[..., :4], jnp.zeros_like(deltas[..., :1])], axis=-1)
