"""One stage of the cascade: pool each RoI, classify it, and regress an oriented box from it."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.typing import DTypeLike

from jaxrot import geometry
from jaxrot.losses import BoxLoss
from jaxrot.models.heads.two_stage import RoIConfig, StageConfig
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.ops.adaptive_roi_align import AdaptiveRoIAlign
from jaxrot.ops.assignment import Assignment, assign
from jaxrot.ops.levels import Levels
from jaxrot.ops.roi_align import ORIENTATIONS, RoIAlign, align_orientations
from jaxrot.ops.sampling import Sampler
from jaxrot.ops.structures import Mean, Means, Targets


class Examples(NamedTuple):
    """The RoIs that a stage trains on, positives first."""

    rois: jax.Array  # [B, S, 5]
    labels: jax.Array  # [B, S]: the number of classes stands for the background
    boxes: jax.Array  # [B, S, 5]: the positives' objects
    positive: jax.Array  # [B, S] bool
    valid: jax.Array  # [B, S] bool
    proposed: jax.Array  # [B, S] bool: valid, and not an object that was added as its own RoI
    recalled: jax.Array  # [B, N] bool: the objects that have a positive among all the RoIs that were proposed
    headings: jax.Array | None = None  # [B, S]: of the positives' objects


class RoIStage(nn.Module):
    """RoIs are boxes [..., 5] in every stage. Those of a `horizontal` stage have θ = 0 and sides in any order."""

    num_classes: int
    hidden: int
    dtype: DTypeLike
    horizontal: bool
    class_aware: bool
    pooler: RoIAlign | AdaptiveRoIAlign
    invariant: bool  # RiRoIAlign in place of RoIAlign
    mmcv_blend: bool
    coder: geometry.Coder
    sampler: Sampler
    box_loss: BoxLoss
    weight: float

    @nn.compact
    def __call__(self, cells: jax.Array, levels: Levels, rois: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A flattened pyramid [B, T, C] and `rois` [B, R, 5] -> float32 logits and deltas.

        Logits are [B, R, classes + 1], background last. Deltas are [B, R, classes, 5], or [B, R, 1, 5] if shared.
        """
        x = self.pool(cells, levels, rois).reshape(*rois.shape[:2], -1)  # in (row, column, channel) order
        for name in ("fc1", "fc2"):
            x = nn.relu(
                nn.Dense(self.hidden, dtype=self.dtype, kernel_init=nn.initializers.xavier_uniform(), name=name)(x)
            )
        logits = nn.Dense(self.num_classes + 1, kernel_init=nn.initializers.normal(0.01), name="classes")(x)
        return logits, self.regress(x)

    @nn.nowrap
    def regress(self, hidden: jax.Array) -> jax.Array:
        """The last hidden layer [B, R, hidden] -> deltas. `decode` and `box_terms` say what they mean."""
        boxes = self.num_classes if self.class_aware else 1
        return regression_layer(5 * boxes, "boxes")(hidden).reshape(*hidden.shape[:2], boxes, 5)

    def pool(self, cells: jax.Array, levels: Levels, rois: jax.Array) -> jax.Array:
        """The features [B, R, rows, columns, C] in the frames of `rois` [B, R, 5], as the coder names their sides."""
        rois = self.coder.align(rois)
        x = jax.vmap(self.pooler, (0, None, 0))(cells, levels, rois)
        if self.invariant:
            x = jax.vmap(functools.partial(align_orientations, mmcv_blend=self.mmcv_blend))(x, rois[..., 4])
        return x

    def decode(self, rois: jax.Array, deltas: jax.Array, extents: jax.Array) -> jax.Array:
        """`rois` [B, R, 5] and `deltas` [B, R, K, 5] -> le90 boxes [B, R, K, 5].

        Rotated stages keep the centres within `extents` [B, 2].
        """
        boxes = self.coder.decode(jnp.broadcast_to(rois[:, :, None], deltas.shape), deltas)
        if self.horizontal:
            return boxes
        centres = jnp.clip(boxes[..., :2], 0, extents[:, None, None, ::-1] - 1)
        return jnp.concatenate([centres, boxes[..., 2:]], axis=-1)

    def refine(
        self, rois: jax.Array, logits: jax.Array, deltas: jax.Array, extents: jax.Array, labels: jax.Array | None = None
    ) -> jax.Array:
        """The next stage's RoIs [B, R, 5], without gradient.

        Each is the box of its true class, where `labels` [B, R] gives one, and else of its likeliest.
        """
        chosen = jnp.argmax(logits[..., :-1], axis=-1)
        if labels is not None:
            chosen = jnp.where(labels < self.num_classes, labels, chosen)
        return lax.stop_gradient(self.decode(rois, _of_class(deltas, chosen)[:, :, None], extents)[:, :, 0])

    def examples(self, key: jax.Array, rois: jax.Array, valid: jax.Array, targets: Targets) -> Examples:
        """Samples from one image's objects, each as its own RoI, and its `rois` [R, 5] that are `valid` [R]."""
        if self.horizontal:
            objects = geometry.enclosing_rect(targets.boxes)
            overlap, candidates, own = geometry.rect_iou, geometry.enclosing_rect(rois), geometry.rect_to_box(objects)
        else:
            overlap, candidates, objects, own = geometry.iou, rois, targets.boxes, targets.boxes
        iou = self.sampler.positive_iou
        matched = assign(overlap, candidates, objects, targets.valid, positive_iou=iou, negative_iou=iou, usable=valid)
        added = Assignment(jnp.arange(len(own)), jnp.ones(len(own)), targets.valid, jnp.zeros(len(own), bool))
        assignment = jax.tree.map(lambda *parts: jnp.concatenate(parts), added, matched)
        sample = self.sampler(key, assignment)
        index = assignment.index[sample.candidate]
        return Examples(
            rois=jnp.concatenate([own, rois])[sample.candidate],
            labels=jnp.where(sample.positive, targets.labels[index], self.num_classes),
            boxes=targets.boxes[index],
            positive=sample.positive,
            valid=sample.valid,
            proposed=sample.valid & (sample.candidate >= len(own)),
            recalled=jnp.zeros(len(own), int).at[matched.index].max(matched.positive.astype(int)) > 0,
            headings=None if targets.headings is None else targets.headings[index],
        )

    def losses(
        self, examples: Examples, logits: jax.Array, deltas: jax.Array, progress: jax.Array
    ) -> tuple[Means, Means]:
        """The stage's losses, each a mean over the batch's examples, and its diagnostics."""
        entropy = optax.softmax_cross_entropy_with_integer_labels(logits, examples.labels)
        front, deltas = jax.tree.map(lambda x: x[:, : self.sampler.quota], (examples, deltas))
        terms, measures = self.box_terms(front, _of_class(deltas, front.labels), progress)
        totals = {"class": jnp.sum(entropy, where=examples.valid), **jax.tree.map(jnp.sum, terms)}
        losses = {name: Mean(self.weight * total, examples.valid.sum()) for name, total in totals.items()}
        positives = front.positive.sum()
        diagnostics = {name: Mean(jnp.sum(x, where=front.positive), positives) for name, x in measures.items()}
        return losses, {"positives": Mean(positives, len(logits)), **diagnostics}

    def box_terms(
        self, examples: Examples, deltas: jax.Array, progress: jax.Array
    ) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        """The named losses [B, S] of each example's own `deltas` [B, S, 5], 0 but for positives, and diagnostics."""
        box, measures = self.box_loss(self.coder, examples.rois, deltas, examples.boxes, examples.positive, progress)
        return {"box": box}, measures


def regression_layer(outputs: int, name: str) -> nn.Dense:
    return nn.Dense(outputs, kernel_init=nn.initializers.normal(0.001), name=name)


def stage_coder(stage: StageConfig, box_loss: BoxLoss) -> geometry.Coder:
    return box_loss.coder(geometry.BoxCoder(stds=stage.stds, angle_divisor=stage.angle_unit * math.pi or 1.0))


def build_stage(
    roi: RoIConfig,
    stage: StageConfig,
    spec: FeatureSpec,
    num_classes: int,
    box_loss: BoxLoss,
    horizontal: bool,
    module: Callable[..., RoIStage] = RoIStage,
) -> RoIStage:
    invariant = spec.orientations == ORIENTATIONS and not horizontal
    pooler = RoIAlign(roi.pool, roi.grid, roi.finest_size)
    if roi.mmcv_offset and invariant:
        pooler = dataclasses.replace(pooler, pixel_offset=0.0, min_side=1.0)
    elif roi.mmcv_offset or horizontal:
        pooler = dataclasses.replace(pooler, pixel_offset=0.0, cell_offset=0.5)
    return module(
        num_classes=num_classes,
        hidden=roi.hidden,
        dtype=spec.dtype,
        horizontal=horizontal,
        class_aware=roi.class_aware and not horizontal,
        pooler=AdaptiveRoIAlign(roi.pool, roi.finest_size) if horizontal and roi.adaptive_grid else pooler,
        invariant=invariant,
        mmcv_blend=roi.mmcv_blend,
        coder=stage_coder(stage, box_loss),
        sampler=Sampler(roi.samples, roi.positive_share, roi.sampler, stage.iou),
        box_loss=box_loss,
        weight=stage.weight,
    )


def _of_class(deltas: jax.Array, labels: jax.Array) -> jax.Array:
    """`deltas` [B, R, K, 5] and `labels` [B, R] -> [B, R, 5]. A label past K takes the last box."""
    return jnp.take_along_axis(deltas, labels[..., None, None], axis=2, mode="clip")[:, :, 0]
