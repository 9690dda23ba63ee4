"""A dense stage's anchors, matched with a batch's objects: what its losses are summed over."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrot.losses import focal_loss
from jaxrot.losses.sparse import Terms, sum_over_positives
from jaxrot.ops.assignment import Assignment
from jaxrot.ops.structures import Mean


class Matches(NamedTuple):
    """Per-level arrays [B, m, ...] are given finest first, and hold the M anchors between them."""

    anchors: jax.Array  # [B, M, 5], or [1, M, 5] if the images share them
    assignment: Assignment  # [B, M]
    boxes: jax.Array  # [B, N, 5]: what the positives regress to
    labels: jax.Array  # [B, N]

    def loss(self, total: jax.Array) -> Mean:
        """A loss term: over the batch's positives, with at least one for each image."""
        return Mean(total, jnp.maximum(self.assignment.positive.sum(axis=1), 1).sum())

    def focal_sums(self, logits: Sequence[jax.Array], alpha: float, gamma: float) -> tuple[jax.Array, jax.Array]:
        """The sums of the focal loss of each level's `logits` [B, m, classes], and of the positives' own scores."""
        positive = self.assignment.positive
        labels = jnp.where(positive, jnp.take_along_axis(self.labels, self.assignment.index, axis=1), -1)
        counted = positive | self.assignment.negative
        loss, score, start = jnp.zeros(()), jnp.zeros(()), 0
        for level in logits:  # level by level, so that the logits are never copied into one array
            part, start = np.s_[:, start : start + level.shape[1], None], start + level.shape[1]
            focal = focal_loss(level, labels[part] == jnp.arange(level.shape[-1]), alpha, gamma)
            loss += jnp.sum(focal, where=counted[part])
            own = jnp.take_along_axis(jax.lax.stop_gradient(level), labels[part], axis=2)
            score += jnp.sum(jax.nn.sigmoid(own), where=positive[part])
        return loss, score

    def positive_sums(self, loss: Callable[..., Terms], outputs: Sequence[jax.Array]) -> Terms:
        """The sums over the positives of `loss(anchors, outputs, boxes, real)`, for each level's `outputs` [B, m, D].

        Its arguments are [B, K, ...]. It gives a loss and diagnostics [B, K] that are 0 where not `real`.
        """

        def loss_at(index: jax.Array, chosen: jax.Array, real: jax.Array) -> Terms:
            slots = jnp.take_along_axis(self.assignment.index, index, axis=1)
            anchors = jnp.take_along_axis(self.anchors, index[..., None], axis=1)
            return loss(anchors, chosen, jnp.take_along_axis(self.boxes, slots[..., None], axis=1), real)

        return sum_over_positives(loss_at, jnp.concatenate(outputs, axis=1), self.assignment.positive)
