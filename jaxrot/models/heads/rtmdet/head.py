"""RTMDet-R's head: each cell gives its distances to a box's four sides, an angle, and scores that estimate the IoU."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from data_pipeline.boxes import turn_vector
from jaxrot import geometry
from jaxrot.geometry.arrays import columns, from_columns
from jaxrot.geometry.boxes import MIN_SIDE
from jaxrot.losses import BoxLoss
from jaxrot.losses.focal import quality_focal_loss
from jaxrot.losses.sparse import Terms, sum_over_positives
from jaxrot.models.heads.rtmdet import RTMDetConfig
from jaxrot.models.heads.rtmdet.matching import Points, match_by_cost
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.models.layers import BatchNorm, Conv
from jaxrot.ops.structures import Candidates, Mean, Means, Targets
from jaxrot.target import map_items

_PRIOR = 0.01  # every class's score before training
_INIT = nn.initializers.normal(0.01)
_MOST_LOG = 10.0  # of a distance in cells, so that an area cannot overflow


class Tower(nn.Module):
    """3 × 3 convolutions that all levels share, each with a norm for each level."""

    depth: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, levels: Sequence[jax.Array], train: bool) -> Sequence[jax.Array]:
        """Levels [B, h, w, C] -> the same."""
        for i in range(self.depth):
            conv = Conv(levels[0].shape[-1], 3, 1, False, self.dtype, _INIT, narrow=True, name=f"conv{i}")
            levels = [BatchNorm(silu=True, name=f"level{n}_norm{i}")(conv(x), train) for n, x in enumerate(levels)]
        return levels


class RTMDetHead(nn.Module):
    """Its T cells are ordered by level, row and column."""

    settings: RTMDetConfig
    spec: FeatureSpec
    num_classes: int
    box_loss: BoxLoss

    @nn.compact
    def __call__(self, features: Sequence[jax.Array], train: bool = False) -> tuple[Points, jax.Array, jax.Array]:
        """The cells' points, their logits [B, T, classes], and their boxes [B, T, 5] at any angle."""

        def output(name: str, levels: Sequence[jax.Array], count: int, bias: float = 0.0) -> jax.Array:
            inits = _INIT, nn.initializers.constant(bias)
            maps = [
                Conv(count, 1, 1, True, self.spec.dtype, *inits, True, name=f"{name}{n}")(x)
                for n, x in enumerate(levels)
            ]
            return jnp.concatenate([x.reshape(len(x), -1, count) for x in maps], axis=1)

        for_classes, for_boxes = (
            Tower(self.settings.depth, self.spec.dtype, name=name)(features, train)
            for name in ("class_tower", "box_tower")
        )
        logits = output("classes", for_classes, self.num_classes, -math.log(1 / _PRIOR - 1))
        distances, angle = output("distances", for_boxes, 4), output("angle", for_boxes, 1)[..., 0]
        if self.settings.exponential:
            distances = jnp.exp(jnp.minimum(distances, _MOST_LOG))

        points = Points.of([level.shape[1:3] for level in features], self.spec.strides)
        left, top, right, bottom = (distance * points.stride for distance in columns(distances))
        dx, dy = turn_vector((right - left) / 2, (bottom - top) / 2, angle)
        w, h = jnp.maximum(left + right, MIN_SIDE), jnp.maximum(top + bottom, MIN_SIDE)
        return points, logits, from_columns(points.x + dx, points.y + dy, w, h, angle)

    def losses(
        self, features: Sequence[jax.Array], extents: jax.Array, targets: Targets, keys: jax.Array, progress: jax.Array
    ) -> tuple[Means, Means]:
        """Quality focal loss and the box loss. A positive's IoU is its label, its weight and its share of the count."""
        points, logits, boxes = self(features, train=True)
        found = lax.stop_gradient(boxes)

        def match(logits: jax.Array, found: jax.Array, targets: Targets) -> jax.Array:
            return match_by_cost(points, logits, found, targets, self.settings.matches)

        owner = map_items(match, lax.stop_gradient(logits), found, targets)
        positive, slots = owner >= 0, jnp.maximum(owner, 0)
        objects = jnp.take_along_axis(targets.boxes, slots[..., None], axis=1)
        iou = lax.optimization_barrier(jnp.where(positive, geometry.iou(found, objects), 0.0))
        is_class = jnp.take_along_axis(targets.labels, slots, axis=1)[..., None] == np.arange(self.num_classes)
        class_loss = quality_focal_loss(logits, is_class * iou[..., None]).sum()

        coder = self.box_loss.coder(geometry.BoxCoder())

        def loss_at(index: jax.Array, chosen: jax.Array, real: jax.Array) -> Terms:
            # Each box is its own prior. Its deltas are then zero but carry its gradient, and suit every box loss.
            priors = geometry.to_le90(lax.stop_gradient(chosen))
            deltas = lax.optimization_barrier(coder.encode(priors, chosen))
            own = jnp.take_along_axis(objects, index[..., None], axis=1)
            loss, flags = self.box_loss(coder, priors, deltas, own, real, progress)
            return loss * jnp.take_along_axis(iou, index, axis=1), flags

        box_loss, flags = sum_over_positives(loss_at, boxes, positive)
        losses = {"class": Mean(class_loss, iou.sum()), "box": Mean(box_loss, iou.sum())}
        score = jnp.sum(nn.sigmoid(logits), where=is_class & positive[..., None])
        totals = flags | {"train_iou": iou.sum(), "train_score": score}
        shares = {name: Mean(total, positive.sum()) for name, total in totals.items()}
        return losses, {"positives": Mean(positive.sum(), len(positive)), **shares}

    def candidates(self, features: Sequence[jax.Array], extents: jax.Array) -> Candidates:
        """The box of every cell that touches the content. `predict.candidates` is the only cap."""
        points, logits, boxes = self(features)
        on_content = (points.x - points.stride < extents[:, 1:]) & (points.y - points.stride < extents[:, :1])
        return Candidates(geometry.to_le90(boxes)[:, :, None], jnp.where(on_content[..., None], nn.sigmoid(logits), 0))
