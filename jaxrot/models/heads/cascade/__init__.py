"""The two-stage head: an RPN, then one RoI stage (Faster R-CNN OBB), two (RoI Transformer, ReDet) or three (SA³)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrot import geometry
from jaxrot.models.heads.cascade.roi_stage import RoIStage
from jaxrot.models.heads.cascade.rpn import RPN, Proposals
from jaxrot.ops.levels import flatten_levels
from jaxrot.ops.selection import Selection, select_detections, still_finding
from jaxrot.ops.structures import Detections, Means, Targets


class Refinement(NamedTuple):
    """One stage's answer to each proposal."""

    logits: jax.Array  # [B, P, classes + 1]
    boxes: jax.Array  # [B, P, classes or 1, 5]
    rois: jax.Array  # [B, P, 5]: the box of the likeliest class


class Cascade(nn.Module):
    """Each stage refines the boxes of the one before. Scores come from the mean of all stages' logits."""

    rpn: RPN
    stages: tuple[RoIStage, ...]
    selection: Selection

    def losses(
        self, features: list[jax.Array], extents: jax.Array, targets: Targets, keys: jax.Array, progress: jax.Array
    ) -> tuple[Means, Means]:
        """The named loss terms and diagnostics of a batch."""
        cells, levels = flatten_levels(features, self.rpn.strides)
        proposals = self.rpn.propose(features, extents, train=True)
        losses, diagnostics = self.rpn.losses(cells, levels, extents, targets, keys[:, 0])

        rois, valid = geometry.rect_to_box(proposals.rects), proposals.valid
        for number, stage in enumerate(self.stages, start=1):
            examples = jax.vmap(stage.examples)(keys[:, number], rois, valid, targets)
            logits, deltas = stage(cells, levels, examples.rois)
            terms, measures = stage.losses(examples, logits, deltas, progress)
            losses |= {f"stage{number}_{name}": value for name, value in terms.items()}
            diagnostics |= {f"stage{number}_{name}": value for name, value in measures.items()}
            rois, valid = stage.refine(examples.rois, logits, deltas, extents, examples.labels), examples.proposed
        return losses, diagnostics

    def refinements(self, features: list[jax.Array], extents: jax.Array) -> tuple[Proposals, list[Refinement]]:
        """The proposals of a batch, and what each stage makes of them."""
        cells, levels = flatten_levels(features, self.rpn.strides)
        proposals = self.rpn.propose(features, extents)
        rois, found = geometry.rect_to_box(proposals.rects), []
        for stage in self.stages:
            logits, deltas = stage(cells, levels, rois)
            boxes, rois = stage.decode(rois, deltas, extents), stage.refine(rois, logits, deltas, extents)
            found.append(Refinement(logits, boxes, rois))
        return proposals, found

    def detect(self, features: list[jax.Array], extents: jax.Array) -> Detections:
        """The detections of a batch."""
        proposals, found = self.refinements(features, extents)
        scores = nn.softmax(jnp.mean(jnp.stack([stage.logits for stage in found]), axis=0))[..., :-1]
        scores = jnp.where(proposals.valid[..., None], scores, 0.0)
        # Logits alone cannot tell: an RPN gives low ones to objects that are packed more closely than any it has seen.
        finding = jax.vmap(still_finding, (0, 0, 0, None))(
            found[-1].rois, scores.max(axis=-1), proposals.valid.sum(axis=1), self.selection
        )
        capped = (proposals.best_cut > 0) | (jnp.isfinite(proposals.best_cut) & finding)
        return jax.vmap(select_detections, (0, 0, None, 0))(found[-1].boxes, scores, self.selection, capped)

    @nn.nowrap
    def with_room(self, factor: int) -> "Cascade":
        """The same head with every cap of prediction multiplied by `factor`."""
        return self.clone(rpn=self.rpn.with_room(factor), selection=self.selection.with_room(factor))
