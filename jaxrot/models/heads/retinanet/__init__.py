"""The rotated RetinaNet head: two towers over the pyramid, trained with focal loss and any box loss."""

import functools
import math
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from data_pipeline.errors import InputError
from jaxrot import geometry
from jaxrot.losses import BoxLoss, focal_loss
from jaxrot.losses.choices import check_choice
from jaxrot.losses.sparse import Terms, sum_over_positives
from jaxrot.models.heads.retinanet.anchors import FAMILIES, Family, cell_anchors, level_anchors
from jaxrot.models.layers import Conv, FieldGroupNorm, SteerableConv
from jaxrot.ops.anchor_assignment import assign_anchors
from jaxrot.ops.assignment import Assignment
from jaxrot.ops.selection import Selection, select_detections
from jaxrot.ops.structures import Detections, Mean, Means, Targets
from jaxrot.ops.top_k import top_k

_PRIOR = 0.01  # every class's score before training
_INIT = nn.initializers.normal(0.01)


class Tower(nn.Module):
    """3 × 3 convolutions that all levels share. The last one's bias and output are float32."""

    depth: int
    width: int
    norm_groups: int
    steerable: bool
    field_norm: bool
    outputs: int
    bias: float
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """[B, h, w, C] -> [B, h, w, outputs]."""
        conv: Callable[..., nn.Module] = SteerableConv if self.steerable else functools.partial(Conv, kernel_init=_INIT)
        for i in range(self.depth):
            x = conv(self.width, 3, dtype=self.dtype, name=f"conv{i}")(x)
            if self.norm_groups and self.steerable and self.field_norm:
                x = FieldGroupNorm(self.norm_groups, self.dtype, name=f"norm{i}")(x)
            elif self.norm_groups:
                x = nn.GroupNorm(self.norm_groups, epsilon=1e-5, dtype=self.dtype, name=f"norm{i}")(x)
            x = nn.relu(x)
        bias = nn.initializers.constant(self.bias)
        return Conv(self.outputs, 3, dtype=self.dtype, kernel_init=_INIT, bias_init=bias, wide=True, name="output")(x)


class RetinaNetHead(nn.Module):
    """The fields after `dtype` are those of `config.model.retinanet`, and are described there.

    Anchors are ordered by level, row, column, ratio, scale and angle.
    """

    num_classes: int
    strides: Sequence[int]
    box_loss: BoxLoss
    selection: Selection
    dtype: DTypeLike
    task: str
    levels: int
    depth: int
    width: int
    norm_groups: int
    steerable: bool
    field_norm: bool
    anchors: str
    scales: Sequence[float]
    ratios: Sequence[float]
    angles: Sequence[float]
    match: str
    positive_iou: float
    negative_iou: float
    rescue: bool
    project: bool
    stds: Sequence[float]
    focal_alpha: float
    focal_gamma: float
    candidates: int

    def __post_init__(self) -> None:
        check_choice("model.retinanet.task", self.task, ("oriented", "horizontal"))
        check_choice("model.retinanet.anchors", self.anchors, FAMILIES)
        check_choice("model.retinanet.match", self.match, ("auto", "rotated", "enclosing"))
        for holds, remedy in (
            (1 <= self.levels <= len(self.strides), f"levels must be from 1 to {len(self.strides)}"),
            (self.width % max(self.norm_groups, 1) == 0, "width must be a multiple of norm_groups"),
            (self.width % 8 == 0 or not self.steerable, "width must be a multiple of 8 in steerable towers"),
            (self.scales and self.angles, "scales and angles must each have a value"),
            (self.negative_iou <= self.positive_iou, "negative_iou must be at most positive_iou"),
            (not (self.horizontal and self.anchors == "R"), "anchors must be 'H' for the horizontal task"),
        ):
            if not holds:
                raise InputError(f"model.retinanet.{remedy}.")
        super().__post_init__()

    def setup(self) -> None:
        shape, count = (self.depth, self.width, self.norm_groups, self.steerable, self.field_norm), len(self._cell)
        self.class_tower = Tower(*shape, count * self.num_classes, -math.log(1 / _PRIOR - 1), self.dtype)
        self.box_tower = Tower(*shape, count * (4 if self.horizontal else 5), 0.0, self.dtype)

    @property
    def horizontal(self) -> bool:
        return self.task == "horizontal"

    @property
    def coder(self) -> geometry.BoxCoder:
        """Upright boxes have no angle to regress, so their sides are never renamed, whatever the loss."""
        default = geometry.BoxCoder(tuple(self.stds), project=self.project)
        return default if self.horizontal else self.box_loss.coder(default)

    @property
    def _family(self) -> Family:
        family = FAMILIES[self.anchors]
        return family._replace(ratios=self.ratios or family.ratios)

    @property
    def _cell(self) -> np.ndarray:
        return cell_anchors(self._family, self.scales, self.angles if self.anchors == "R" else (0.0,))

    def __call__(self, features: Sequence[jax.Array]) -> list[tuple[jax.Array, jax.Array, jax.Array]]:
        """For each level [B, h, w, C]: its M anchors [h · w, A, 5], logits [B, M, classes] and deltas [B, M, 5]."""
        outputs = []
        for level, stride in zip(features[: self.levels], self.strides, strict=False):
            anchors = level_anchors(level.shape[1:3], stride, self._family, self._cell)
            shape = (len(level), anchors[..., 0].size, -1)
            deltas = self.box_tower(level).reshape(shape)
            deltas = jnp.pad(deltas, ((0, 0), (0, 0), (0, 5 - deltas.shape[-1])))
            outputs.append((anchors, self.class_tower(level).reshape(shape), deltas))
        return outputs

    def assign(self, anchors: jax.Array, targets: Targets) -> tuple[Assignment, jax.Array]:
        """Labels [B, M] for anchors [cells, A, 5], and the boxes [B, N, 5] that the positives regress to."""
        upright = geometry.rect_to_box(geometry.enclosing_rect(targets.boxes))
        enclosing = self.horizontal or self.match == "enclosing" or (self.match, self.anchors) == ("auto", "H")
        matched = upright if enclosing else targets.boxes
        assignment = assign_anchors(anchors, matched, targets.valid, self.positive_iou, self.negative_iou, self.rescue)
        return assignment, upright if self.horizontal else targets.boxes

    def losses(
        self, features: Sequence[jax.Array], extents: jax.Array, targets: Targets, keys: jax.Array, progress: jax.Array
    ) -> tuple[Means, Means]:
        """Focal and box loss, each over the batch's positives with at least one for each image, and diagnostics."""
        anchors, logits, deltas = zip(*self(features), strict=True)
        assignment, boxes = self.assign(jnp.concatenate(anchors), targets)
        positive = assignment.positive
        labels = jnp.where(positive, jnp.take_along_axis(targets.labels, assignment.index, axis=1), -1)
        counted = positive | assignment.negative

        class_loss, start = jnp.zeros(()), 0
        for level in logits:  # level by level, so that the logits are never copied into one array
            part, start = np.s_[:, start : start + level.shape[1], None], start + level.shape[1]
            focal = focal_loss(level, labels[part] == jnp.arange(self.num_classes), self.focal_alpha, self.focal_gamma)
            class_loss += jnp.sum(focal, where=counted[part])

        priors = jnp.concatenate(anchors).reshape(-1, 5)

        def loss_at(index: jax.Array, chosen: jax.Array, real: jax.Array) -> Terms:
            slots = jnp.take_along_axis(assignment.index, index, axis=1)
            objects = jnp.take_along_axis(boxes, slots[..., None], axis=1)
            return self.box_loss(self.coder, priors[index], chosen, objects, real, progress)

        box_loss, flags = sum_over_positives(loss_at, jnp.concatenate(deltas, axis=1), positive)
        counts = positive.sum(axis=1)
        normaliser = jnp.maximum(counts, 1).sum()
        losses = {"class": Mean(class_loss, normaliser), "box": Mean(box_loss, normaliser)}
        shares = {name: Mean(total, counts.sum()) for name, total in flags.items()}
        return losses, {"positives": Mean(counts.sum(), len(counts)), **shares}

    def detect(self, features: Sequence[jax.Array], extents: jax.Array) -> Detections:
        """Each image's detections, from the best `candidates` anchors of each level."""
        anchors, logits, deltas = zip(*self(features), strict=True)

        def one_image(logits: Sequence[jax.Array], deltas: Sequence[jax.Array], extent: jax.Array) -> Detections:
            found = [self._best(*level, extent) for level in zip(anchors, logits, deltas, strict=True)]
            boxes, scores, capped = (jnp.concatenate(parts) for parts in zip(*found, strict=True))
            boxes = boxes.at[:, :2].set(jnp.clip(boxes[:, :2], 0, extent[::-1] - 1))
            return select_detections(boxes[:, None], scores, self.selection, capped.any())

        return jax.vmap(one_image)(logits, deltas, extents)

    @nn.nowrap
    def with_room(self, factor: int) -> "RetinaNetHead":
        """The same head with every cap of prediction multiplied by `factor`."""
        return self.clone(candidates=factor * self.candidates, selection=self.selection.with_room(factor))

    def _best(
        self, anchors: jax.Array, logits: jax.Array, deltas: jax.Array, extent: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """One level's best boxes [K, 5] with their scores [K, classes], and [1] whether likely ones were left out."""
        anchors = anchors.reshape(-1, 5)
        reach = jnp.maximum(anchors[:, 2], anchors[:, 3]) / 2
        on_content = (anchors[:, :2] - reach[:, None] < extent[::-1]).all(-1)
        best = jnp.where(on_content, jax.nn.sigmoid(logits.max(-1)), 0)
        _, index = top_k(best, self.candidates)
        scores = jnp.where(on_content[index, None], jax.nn.sigmoid(logits[index]), 0)
        capped = jnp.sum(best > self.selection.score_threshold, keepdims=True) > len(index)
        return self.coder.decode(anchors[index], deltas[index]), scores, capped
