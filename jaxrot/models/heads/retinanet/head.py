"""The rotated RetinaNet head: two towers over the pyramid, trained with focal loss and any box loss."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxrot import geometry
from jaxrot.losses import BoxLoss, focal_loss
from jaxrot.losses.sparse import Terms, sum_over_positives
from jaxrot.models.heads.retinanet import RetinaNetConfig
from jaxrot.models.heads.retinanet.anchors import FAMILIES, Family, cell_anchors, level_anchors
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.models.layers import Conv, FieldGroupNorm, SteerableConv
from jaxrot.ops.anchor_assignment import assign_anchors
from jaxrot.ops.assignment import Assignment
from jaxrot.ops.roi_align import ORIENTATIONS
from jaxrot.ops.structures import Candidates, Mean, Means, Targets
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
    """Anchors are ordered by level, row, column, ratio, scale and angle."""

    settings: RetinaNetConfig
    spec: FeatureSpec
    num_classes: int
    box_loss: BoxLoss

    def setup(self) -> None:
        c, count = self.settings, len(self._cell)
        shape = c.depth, c.width, c.norm_groups, c.steerable and self.spec.orientations == ORIENTATIONS, c.field_norm
        self.class_tower = Tower(*shape, count * self.num_classes, -math.log(1 / _PRIOR - 1), self.spec.dtype)
        self.box_tower = Tower(*shape, count * (4 if c.horizontal else 5), 0.0, self.spec.dtype)

    @property
    def coder(self) -> geometry.BoxCoder:
        """Upright boxes have no angle to regress, so their sides are never renamed, whatever the loss."""
        default = geometry.BoxCoder(tuple(self.settings.stds), project=self.settings.project)
        return default if self.settings.horizontal else self.box_loss.coder(default)

    @property
    def _family(self) -> Family:
        family = FAMILIES[self.settings.anchors]
        return family._replace(ratios=self.settings.ratios or family.ratios)

    @property
    def _cell(self) -> np.ndarray:
        return cell_anchors(
            self._family, self.settings.scales, self.settings.angles if self.settings.anchors == "R" else (0.0,)
        )

    def __call__(self, features: Sequence[jax.Array]) -> list[tuple[jax.Array, jax.Array, jax.Array]]:
        """For each level [B, h, w, C]: its M anchors [h · w, A, 5], logits [B, M, classes] and deltas [B, M, 5]."""
        outputs = []
        for level, stride in zip(features[: self.settings.levels], self.spec.strides, strict=False):
            anchors = level_anchors(level.shape[1:3], stride, self._family, self._cell)
            shape = (len(level), anchors[..., 0].size, -1)
            deltas = self.box_tower(level).reshape(shape)
            deltas = jnp.pad(deltas, ((0, 0), (0, 0), (0, 5 - deltas.shape[-1])))
            outputs.append((anchors, self.class_tower(level).reshape(shape), deltas))
        return outputs

    def assign(self, anchors: jax.Array, targets: Targets) -> tuple[Assignment, jax.Array]:
        """Labels [B, M] for anchors [cells, A, 5], and the boxes [B, N, 5] that the positives regress to."""
        upright = geometry.rect_to_box(geometry.enclosing_rect(targets.boxes))
        enclosing = (
            self.settings.horizontal
            or self.settings.match == "enclosing"
            or (self.settings.match, self.settings.anchors) == ("auto", "H")
        )
        matched = upright if enclosing else targets.boxes
        assignment = assign_anchors(
            anchors,
            matched,
            targets.valid,
            self.settings.positive_iou,
            self.settings.negative_iou,
            self.settings.rescue,
        )
        return assignment, upright if self.settings.horizontal else targets.boxes

    def losses(
        self, features: Sequence[jax.Array], extents: jax.Array, targets: Targets, keys: jax.Array, progress: jax.Array
    ) -> tuple[Means, Means]:
        """Focal and box loss, each over the batch's positives with at least one for each image, and diagnostics."""
        anchors, logits, deltas = zip(*self(features), strict=True)
        assignment, boxes = self.assign(jnp.concatenate(anchors), targets)
        positive = assignment.positive
        labels = jnp.where(positive, jnp.take_along_axis(targets.labels, assignment.index, axis=1), -1)
        counted = positive | assignment.negative

        class_loss, score, start = jnp.zeros(()), jnp.zeros(()), 0
        for level in logits:  # level by level, so that the logits are never copied into one array
            part, start = np.s_[:, start : start + level.shape[1], None], start + level.shape[1]
            focal = focal_loss(
                level,
                labels[part] == jnp.arange(self.num_classes),
                self.settings.focal_alpha,
                self.settings.focal_gamma,
            )
            class_loss += jnp.sum(focal, where=counted[part])
            own = jnp.take_along_axis(jax.lax.stop_gradient(level), labels[part], axis=2)
            score += jnp.sum(jax.nn.sigmoid(own), where=positive[part])

        priors = jnp.concatenate(anchors).reshape(-1, 5)

        def loss_at(index: jax.Array, chosen: jax.Array, real: jax.Array) -> Terms:
            slots = jnp.take_along_axis(assignment.index, index, axis=1)
            objects = jnp.take_along_axis(boxes, slots[..., None], axis=1)
            loss, flags = self.box_loss(self.coder, priors[index], chosen, objects, real, progress)
            iou = geometry.iou(self.coder.decode(priors[index], jax.lax.stop_gradient(chosen)), objects)
            return loss, flags | {"train_iou": jnp.where(real, iou, 0)}

        box_loss, flags = sum_over_positives(loss_at, jnp.concatenate(deltas, axis=1), positive)
        counts = positive.sum(axis=1)
        normaliser = jnp.maximum(counts, 1).sum()
        losses = {"class": Mean(class_loss, normaliser), "box": Mean(box_loss, normaliser)}
        shares = {name: Mean(total, counts.sum()) for name, total in (flags | {"train_score": score}).items()}
        return losses, {"positives": Mean(counts.sum(), len(counts)), **shares}

    def candidates(self, features: Sequence[jax.Array], extents: jax.Array) -> Candidates:
        """The boxes of the best `candidates` anchors of each level."""
        anchors, logits, deltas = zip(*self(features), strict=True)

        def one_image(logits: Sequence[jax.Array], deltas: Sequence[jax.Array], extent: jax.Array) -> Candidates:
            found = [self._best(*level, extent) for level in zip(anchors, logits, deltas, strict=True)]
            boxes, scores, dropped = (jnp.concatenate(parts) for parts in zip(*found, strict=True))
            boxes = boxes.at[:, :2].set(jnp.clip(boxes[:, :2], 0, extent[::-1] - 1))
            return Candidates(boxes[:, None], scores, dropped.max())

        return jax.vmap(one_image)(logits, deltas, extents)

    @nn.nowrap
    def with_room(self, factor: int) -> "RetinaNetHead":
        """The same head with every cap of prediction multiplied by `factor`."""
        return self.clone(settings=dataclasses.replace(self.settings, candidates=factor * self.settings.candidates))

    def _best(
        self, anchors: jax.Array, logits: jax.Array, deltas: jax.Array, extent: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """One level's best boxes [K, 5] with their scores [K, classes], and the best score left out [1]."""
        anchors = anchors.reshape(-1, 5)
        reach = jnp.maximum(anchors[:, 2], anchors[:, 3]) / 2
        on_content = (anchors[:, :2] - reach[:, None] < extent[::-1]).all(-1)
        best = jnp.where(on_content, jax.nn.sigmoid(logits.max(-1)), 0)
        _, index = top_k(best, self.settings.candidates)
        scores = jnp.where(on_content[index, None], jax.nn.sigmoid(logits[index]), 0)
        dropped = best.at[index].set(0).max(keepdims=True)
        return self.coder.decode(anchors[index], deltas[index]), scores, dropped
