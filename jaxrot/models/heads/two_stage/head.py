"""The two-stage head: an RPN, then one RoI stage (Faster R-CNN OBB), two (RoI Transformer, ReDet) or three (SA³)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrot import geometry
from jaxrot.models.heads.live_proposals import on_live_proposals
from jaxrot.models.heads.two_stage.roi_stage import RoIStage
from jaxrot.models.heads.two_stage.rpn import RPN, Proposals
from jaxrot.ops.levels import Levels, flatten_levels
from jaxrot.ops.structures import Candidates, Mean, Means, Targets


class Refinement(NamedTuple):
    """One stage's answer to each proposal."""

    logits: jax.Array  # [B, P, classes + 1]
    boxes: jax.Array  # [B, P, classes or 1, 5]
    rois: jax.Array  # [B, P, 5]: the box of the likeliest class


class Cascade(nn.Module):
    """Each stage refines the boxes of the one before. Scores come from the mean of all stages' logits."""

    rpn: RPN
    stages: tuple[RoIStage, ...]

    def losses(
        self, features: list[jax.Array], extents: jax.Array, targets: Targets, keys: jax.Array, progress: jax.Array
    ) -> tuple[Means, Means]:
        """The named loss terms and diagnostics of a batch."""
        cells, levels = flatten_levels(features, self.rpn.strides)
        proposals = self.rpn.propose(features, extents, train=True)
        losses, diagnostics = self.rpn.losses(cells, levels, extents, targets, keys[:, 0])

        rois, valid = proposals.boxes, proposals.valid
        for number, stage in enumerate(self.stages, start=1):
            examples = jax.vmap(stage.examples)(keys[:, number], rois, valid, targets)
            logits, deltas = stage(cells, levels, examples.rois)
            terms, measures = stage.losses(examples, logits, deltas, progress)
            losses |= {f"stage{number}_{name}": value for name, value in terms.items()}
            diagnostics |= {f"stage{number}_{name}": value for name, value in measures.items()}
            rois, valid = stage.refine(examples.rois, logits, deltas, extents, examples.labels), examples.proposed
            if number == 1:
                diagnostics["train_recall"] = Mean(examples.recalled.sum(), targets.valid.sum())

        # Of the last stage's positives, without the objects that were added as their own RoIs.
        front = np.s_[:, : stage.sampler.quota]
        found = (examples.positive & examples.proposed)[front]
        iou, right = geometry.iou(rois[front], examples.boxes[front]), (logits.argmax(-1) == examples.labels)[front]
        diagnostics["train_iou"] = Mean(jnp.sum(iou, where=found), found.sum())
        diagnostics["train_accuracy"] = Mean(jnp.sum(right & found), found.sum())
        return losses, diagnostics

    def refinements(self, features: list[jax.Array], extents: jax.Array) -> tuple[Proposals, list[Refinement]]:
        """The proposals of a batch, and what each stage makes of them."""
        pyramid = *flatten_levels(features, self.rpn.strides), extents
        proposals = self.rpn.propose(features, extents)
        if self.rpn.settings.min_score:
            return proposals, on_live_proposals(self, "refine", pyramid, (proposals.boxes,), proposals.valid)
        return proposals, self.refine(*pyramid, proposals.boxes)

    def refine(self, cells: jax.Array, levels: Levels, extents: jax.Array, rois: jax.Array) -> list[Refinement]:
        """What each stage makes of `rois` [B, R, 5]."""
        found = []
        for stage in self.stages:
            logits, deltas = stage(cells, levels, rois)
            boxes, rois = stage.decode(rois, deltas, extents), stage.refine(rois, logits, deltas, extents)
            found.append(Refinement(logits, boxes, rois))
        return found

    def candidates(self, features: list[jax.Array], extents: jax.Array) -> Candidates:
        """What the last stage makes of each proposal."""
        proposals, found = self.refinements(features, extents)
        scores = nn.softmax(jnp.mean(jnp.stack([stage.logits for stage in found]), axis=0))[..., :-1]
        scores = jnp.where(proposals.valid[..., None], scores, 0.0)
        # Logits alone cannot tell: an RPN gives low ones to objects that are packed more closely than any it has seen.
        ranked = jnp.where(jnp.isfinite(proposals.best_cut), proposals.valid.sum(axis=1), 0)
        return Candidates(found[-1].boxes, scores, jnp.where(proposals.best_cut > 0, 1.0, 0.0), ranked)

    @nn.nowrap
    def with_room(self, factor: int) -> "Cascade":
        """The same head with every cap of prediction multiplied by `factor`."""
        return self.clone(rpn=self.rpn.with_room(factor))
