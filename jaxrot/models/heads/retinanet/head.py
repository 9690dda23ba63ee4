"""The rotated RetinaNet head: two towers over the pyramid, trained with focal loss and any box loss."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrot import geometry
from jaxrot.losses import BoxLoss
from jaxrot.losses.sparse import Terms
from jaxrot.models.heads.retinanet.anchors import FAMILIES, Family, cell_anchors, level_anchors
from jaxrot.models.heads.retinanet.matches import Matches
from jaxrot.models.heads.retinanet.settings import AnchorHeadConfig
from jaxrot.models.heads.retinanet.towers import PRIOR_LOGIT, Tower
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.ops.anchor_assignment import assign_anchors
from jaxrot.ops.assignment import Assignment
from jaxrot.ops.structures import Candidates, Mean, Means, Targets
from jaxrot.ops.top_k import top_k


class Level(NamedTuple):
    """A stage's outputs on one level, which has A anchors in each cell and M in all."""

    anchors: jax.Array  # [cells, A, 5], or [B, cells, A, 5] if each image has its own
    logits: jax.Array  # [B, M, classes]
    deltas: Any  # [B, M, 5], or a tree of arrays [B, M, ...] in a head with its own `decode` and `box_losses`


class RetinaNetHead(nn.Module):
    """Anchors are ordered by level, row, column, ratio, scale and angle."""

    settings: AnchorHeadConfig
    spec: FeatureSpec
    num_classes: int
    box_loss: BoxLoss

    def setup(self) -> None:
        self.class_tower = Tower.of(self.settings, self.spec, len(self._cell) * self.num_classes, PRIOR_LOGIT)
        self.box_tower = self.new_box_tower(len(self._cell))

    @nn.nowrap
    def new_box_tower(self, anchors: int) -> Tower:
        """The box tower, for so many anchors in a cell."""
        return Tower.of(self.settings, self.spec, anchors * (4 if self.settings.horizontal else 5))

    @property
    def coder(self) -> geometry.BoxCoder:
        """Upright boxes have no angle to regress, so their sides are never renamed, whatever the loss."""
        default = geometry.BoxCoder(tuple(self.settings.stds), project=self.settings.project)
        coder = default if self.settings.horizontal else self.box_loss.coder(default)
        if coder.convention == self.family.version == "oc":  # The objects then take these anchors' form too.
            return dataclasses.replace(coder, convention="oc_1x")
        return coder

    @property
    def family(self) -> Family:
        family = FAMILIES[self.settings.anchors]
        return family._replace(ratios=self.settings.ratios or family.ratios)

    @property
    def _cell(self) -> np.ndarray:
        return cell_anchors(
            self.family, self.settings.scales, self.settings.angles if self.settings.anchors == "R" else (0.0,)
        )

    def __call__(self, features: Sequence[jax.Array]) -> list[Level]:
        """The towers' outputs on each level [B, h, w, C] that carries anchors."""
        levels = []
        for x, stride in zip(features[: self.settings.levels], self.spec.strides, strict=False):
            anchors = level_anchors(x.shape[1:3], stride, self.family, self._cell)
            logits, deltas = by_anchor((self.class_tower(x), self.box_tower(x)), len(self._cell))
            if self.settings.horizontal:
                deltas = jnp.pad(deltas, ((0, 0), (0, 0), (0, 1)))
            levels.append(Level(anchors, logits, deltas))
        return levels

    def assign(self, anchors: jax.Array, targets: Targets) -> tuple[Assignment, jax.Array]:
        """Labels [B, M] for anchors [cells, A, 5], and the boxes [B, N, 5] that the positives regress to."""
        c, upright = self.settings, geometry.rect_to_box(geometry.enclosing_rect(targets.boxes))
        enclosing = c.horizontal or c.match == "enclosing" or (c.match, c.anchors) == ("auto", "H")
        matched = upright if enclosing else targets.boxes
        assignment = assign_anchors(anchors, matched, targets.valid, c.positive_iou, c.negative_iou, c.rescue)
        return assignment, upright if c.horizontal else targets.boxes

    def losses(
        self, features: Sequence[jax.Array], extents: jax.Array, targets: Targets, keys: jax.Array, progress: jax.Array
    ) -> tuple[Means, Means]:
        """Focal and box loss, each over the batch's positives with at least one for each image, and diagnostics."""
        levels = self(features)
        return self.stage_losses(levels, self.match(levels, targets), progress)

    def match(self, levels: Sequence[Level], targets: Targets) -> Matches:
        anchors = jnp.concatenate([level.anchors for level in levels])
        return Matches(anchors.reshape(1, -1, 5), *self.assign(anchors, targets), targets.labels)

    def stage_losses(self, levels: Sequence[Level], matches: Matches, progress: jax.Array) -> tuple[Means, Means]:
        """The loss terms and diagnostics of one stage's outputs."""
        _, logits, deltas = zip(*levels, strict=True)
        class_loss, score = matches.focal_sums(logits, self.settings.focal_alpha, self.settings.focal_gamma)
        box_losses, flags = self.box_losses(matches, deltas, progress)
        losses = {name: matches.loss(total) for name, total in ({"class": class_loss} | box_losses).items()}
        positive = matches.assignment.positive
        shares = {name: Mean(total, positive.sum()) for name, total in (flags | {"train_score": score}).items()}
        return losses, {"positives": Mean(positive.sum(), len(positive)), **shares}

    def box_losses(
        self, matches: Matches, deltas: Sequence[Any], progress: jax.Array
    ) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        """The sums over the positives of the loss terms of each level's `deltas`, and of their diagnostics."""

        def loss_of(anchors: jax.Array, deltas: jax.Array, boxes: jax.Array, real: jax.Array) -> Terms:
            loss, flags = self.box_loss(self.coder, anchors, deltas, boxes, real, progress)
            iou = geometry.iou(self.coder.decode(anchors, jax.lax.stop_gradient(deltas)), boxes)
            return loss, flags | {"train_iou": jnp.where(real, iou, 0)}

        loss, flags = matches.positive_sums(loss_of, deltas)
        return {"box": loss}, flags

    def decode(self, anchors: jax.Array, deltas: Any) -> jax.Array:
        """Anchors [K, 5] and their deltas -> le90 boxes [K, 5]."""
        return self.coder.decode(anchors, deltas)

    def candidates(self, features: Sequence[jax.Array], extents: jax.Array) -> Candidates:
        """The boxes of the best `candidates` anchors of each level."""
        levels = self(features)
        return self.best_of(
            levels, [on_content(level.anchors, extents).reshape(len(extents), -1) for level in levels], extents
        )

    def best_of(self, levels: Sequence[Level], usable: Sequence[jax.Array], extents: jax.Array) -> Candidates:
        """The boxes of each level's best anchors, of those that are `usable` [B, M]."""
        found = [
            jax.vmap(self._best, (0 if level.anchors.ndim == 4 else None, 0, 0, 0))(*level, mask)
            for level, mask in zip(levels, usable, strict=True)
        ]
        boxes, scores, dropped = (jnp.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
        boxes = boxes.at[..., :2].set(jnp.clip(boxes[..., :2], 0, extents[:, None, ::-1] - 1))
        return Candidates(boxes[:, :, None], scores, dropped.max(axis=1))

    @nn.nowrap
    def with_room(self, factor: int) -> Self:
        """The same head with every cap of prediction multiplied by `factor`."""
        return self.clone(settings=dataclasses.replace(self.settings, candidates=factor * self.settings.candidates))

    def _best(
        self, anchors: jax.Array, logits: jax.Array, deltas: Any, usable: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """One image's best boxes [K, 5] on a level with their scores [K, classes], and the best score left out [1]."""
        best = jnp.where(usable, jax.nn.sigmoid(logits.max(-1)), 0)
        _, index = top_k(best, self.settings.candidates)
        scores = jnp.where(usable[index, None], jax.nn.sigmoid(logits[index]), 0)
        dropped = best.at[index].set(0).max(keepdims=True)
        return self.decode(*jax.tree.map(lambda x: x[index], (anchors.reshape(-1, 5), deltas))), scores, dropped


def by_anchor(outputs: Any, anchors: int) -> Any:
    """A tree of maps [B, h, w, anchors · D] -> the same of arrays [B, h · w · anchors, D]."""
    return jax.tree.map(lambda x: x.reshape(len(x), -1, x.shape[-1] // anchors), outputs)


def on_content(anchors: jax.Array, extents: jax.Array) -> jax.Array:
    """Whether each of `anchors` [cells, A, 5] reaches each image's content, of `extents` [B, 2]: [B, cells, A]."""
    reach = jnp.maximum(anchors[..., 2], anchors[..., 3]) / 2
    return (anchors[..., :2] - reach[..., None] < extents[:, None, None, ::-1]).all(-1)
