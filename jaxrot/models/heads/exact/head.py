"""The exact head: dense oriented proposals, then none, one or two of SA³'s rotated stages."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from data_pipeline.errors import InputError
from jaxrot import geometry
from jaxrot.losses import BoxLoss
from jaxrot.models.heads.exact import ExactConfig
from jaxrot.models.heads.exact.cells import Grid, decode
from jaxrot.models.heads.exact.dense import CellClassifier, Cells, DenseHead, take_rows
from jaxrot.models.heads.exact.reader import front_loss, to_headings
from jaxrot.models.heads.exact.roi_stage import ExactStage
from jaxrot.models.heads.exact.voting import vote
from jaxrot.models.heads.live_proposals import on_live_proposals
from jaxrot.models.heads.two_stage.roi_stage import stage_coder
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.ops.roi_align import ORIENTATIONS, RoIAlign
from jaxrot.ops.sampling import Sampler
from jaxrot.ops.structures import Candidates, Mean, Means, Targets
from jaxrot.ops.top_k import top_k

_FRONT_WEIGHT = 0.5


class ExactHead(nn.Module):
    settings: ExactConfig
    dense: DenseHead
    stages: tuple[ExactStage, ...]

    def losses(
        self, features: list[jax.Array], extents: jax.Array, targets: Targets, keys: jax.Array, progress: jax.Array
    ) -> tuple[Means, Means]:
        """The named loss terms and diagnostics of a batch."""
        cells, grid = self.dense(features, train=True)
        losses, diagnostics = self.dense.losses(cells, grid, targets, keys[:, 0])
        # Without NMS: several boxes on one object are as good examples as any.
        rois = _best_cells(lax.stop_gradient(cells), grid, self.settings.train_proposals)[2]
        valid = jnp.ones(rois.shape[:2], bool)
        for number, stage in enumerate(self.stages, start=1):
            examples = jax.vmap(stage.examples)(keys[:, number], rois, valid, targets)
            logits, deltas, fronts = stage(cells.features, grid.levels, examples.rois)
            terms, measures = stage.losses(examples, logits, deltas, progress)
            if fronts is not None and examples.headings is not None:
                angles = stage.coder.align(examples.rois)[..., 4]
                total, count = front_loss(fronts, angles, examples.headings, examples.positive)
                terms["front"] = Mean(_FRONT_WEIGHT * total, count)
            losses |= {f"stage{number}_{name}": value for name, value in terms.items()}
            diagnostics |= {f"stage{number}_{name}": value for name, value in measures.items()}
            rois, valid = stage.refine(examples.rois, logits, deltas, extents, examples.labels), examples.proposed
        return losses, diagnostics

    def candidates(self, features: list[jax.Array], extents: jax.Array) -> Candidates:
        """The cells that score at least `min_score`, classified and refined."""
        settings = self.settings
        cells, grid = self.dense(features)
        scores, index, boxes = _best_cells(cells, grid, settings.candidates)
        live = scores >= settings.min_score
        dropped = scores[:, -1] * (scores.shape[1] < cells.odds.shape[1])
        if self.stages:
            kept = jax.vmap(lambda b, s, v: geometry.nms(b, s, settings.nms, valid=v))(boxes, scores, live)
            scores, order = jax.vmap(lambda x: top_k(x, settings.proposals))(jnp.where(kept, scores, 0.0))
            index, boxes, live = (take_rows(x, order) for x in (index, boxes, kept))
            dropped = jnp.maximum(dropped, scores[:, -1] * (kept.sum(axis=1) > scores.shape[1]))
        found = on_live_proposals(self, "read", (cells, grid, extents), (scores, index, boxes), live)
        return Candidates(found[0], jnp.where(live[..., None], found[1], 0.0), dropped, headings=found[2])

    def read(
        self, cells: Cells, grid: Grid, extents: jax.Array, scores: jax.Array, index: jax.Array, rois: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        """Proposals [B, R] -> boxes [B, R, classes or 1, 5], scores [B, R, classes] and headings [B, R]."""
        if self.settings.vote:
            rois = jax.vmap(vote, (0, 0, None, 0))(cells.outputs, cells.odds, grid, rois)
        logits, fronts = self.dense.classifier(take_rows(cells.features, index), rois[..., 4])
        scores, boxes, angles = scores[..., None] * nn.softmax(logits), rois[:, :, None], rois[..., 4]
        answers = []
        for stage in self.stages:
            logits, deltas, fronts = stage(cells.features, grid.levels, rois)
            boxes, angles = stage.decode(rois, deltas, extents), stage.coder.align(rois)[..., 4]
            rois = stage.refine(rois, logits, deltas, extents)
            answers.append(logits)
        if answers:
            share = self.settings.dense_share
            scores = scores**share * nn.softmax(sum(answers) / len(answers))[..., :-1] ** (1 - share)
        return boxes, scores, None if fronts is None else to_headings(fronts, angles)

    @nn.nowrap
    def with_room(self, factor: int) -> "ExactHead":
        """The same head with every cap of prediction multiplied by `factor`."""
        caps = {name: factor * getattr(self.settings, name) for name in ("candidates", "proposals")}
        return self.clone(settings=dataclasses.replace(self.settings, **caps))


def _best_cells(cells: Cells, grid: Grid, count: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The scores [B, K], indices [B, K] and le90 boxes [B, K, 5] of each image's likeliest cells, best first."""
    odds, index = jax.vmap(lambda x: top_k(x, count))(cells.odds)
    return odds / (1 + odds), index, geometry.to_le90(decode(take_rows(cells.outputs, index), index, grid))


def build_head(
    settings: ExactConfig, spec: FeatureSpec, num_classes: int, box_loss: BoxLoss, heading: bool
) -> ExactHead:
    if spec.orientations != ORIENTATIONS:
        raise InputError(
            "model.kind=exact takes its anchors from the orientations of steerable features. "
            "Use a steerable backbone, or another model.kind."
        )
    # A point x is read at (x − offset) / stride, and the offsets are either all ½ or half their strides.
    pooler = RoIAlign(settings.pool, settings.grid, settings.finest_size)
    if spec.exact:
        pooler = dataclasses.replace(pooler, pixel_offset=0.0, cell_offset=0.5)
    stages = tuple(
        ExactStage(
            num_classes=num_classes,
            hidden=settings.hidden,
            dtype=spec.dtype,
            horizontal=False,
            class_aware=True,
            pooler=pooler,
            invariant=True,
            mmcv_blend=False,
            coder=stage_coder(stage, box_loss),
            sampler=Sampler(settings.samples, settings.positive_share, positive_iou=stage.iou),
            box_loss=box_loss,
            weight=stage.weight,
            heading=heading and number == settings.stages,
        )
        for number, stage in enumerate(settings.cascade, start=1)
    )
    classifier = CellClassifier(num_classes, settings.dense.hidden, spec, heading and not stages)
    return ExactHead(settings, DenseHead(settings.dense, spec, classifier), stages)
