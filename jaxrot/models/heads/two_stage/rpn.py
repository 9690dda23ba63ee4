"""The region proposal network."""

import dataclasses
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxrot import geometry
from jaxrot.losses import smooth_l1
from jaxrot.models.heads.two_stage import RPNConfig
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.models.layers import Conv
from jaxrot.ops.anchors import anchor_rects
from jaxrot.ops.assignment import Assignment, assign
from jaxrot.ops.levels import Levels, read_neighbourhoods
from jaxrot.ops.sampling import Sample, Sampler
from jaxrot.ops.structures import Mean, Means, Targets
from jaxrot.ops.top_k import top_k
from jaxrot.target import map_items

_CODER = geometry.RectCoder()


class Proposals(NamedTuple):
    """Oriented boxes, best first. Every slot holds a finite box."""

    boxes: jax.Array  # [B, P, 5]
    valid: jax.Array  # [B, P] bool
    best_cut: jax.Array  # [B]: no box that a cap cut off has a higher logit; −∞ if there is none


class RPN(nn.Module):
    """Proposes upright boxes, with θ = 0. For other boxes, a subclass has its own `values`, `encode` and `decode`."""

    values: ClassVar[int] = 4  # deltas for each anchor
    upright: ClassVar[bool] = True  # whether its proposals are

    settings: RPNConfig
    spec: FeatureSpec

    @property
    def strides(self) -> tuple[int, ...]:
        return self.spec.strides

    def setup(self) -> None:
        small = nn.initializers.normal(0.01)
        self.per_cell = len(self.settings.scales) * len(self.settings.ratios)
        self.conv = Conv(self.spec.channels[0], 3, dtype=self.spec.dtype, kernel_init=small)
        self.objectness = nn.Dense(self.per_cell, kernel_init=small)
        self.deltas = nn.Dense(self.values * self.per_cell, kernel_init=small)

    def __call__(self, level: jax.Array) -> tuple[jax.Array, jax.Array]:
        """One level [B, h, w, C] -> float32 logits [B, h · w · A] and deltas [B, h · w · A, values]."""
        hidden = nn.relu(self.conv(level))
        return self.objectness(hidden).reshape(len(level), -1), self.deltas(hidden).reshape(len(level), -1, self.values)

    @nn.nowrap
    def encode(self, anchors: jax.Array, boxes: jax.Array) -> jax.Array:
        """The deltas [..., values] to learn for `anchors` [..., 4] whose objects are `boxes` [..., 5]."""
        return _CODER.encode(anchors, geometry.enclosing_rect(boxes))

    @nn.nowrap
    def decode(self, anchors: jax.Array, deltas: jax.Array, extent: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The boxes [K, 5] that `deltas` make of `anchors` [K, 4] in one image, and the rects [K, 4] for their NMS."""
        rects = jnp.clip(_CODER.decode(anchors, deltas), 0, jnp.tile(extent[::-1], 2))
        return geometry.rect_to_box(rects), rects

    @nn.nowrap
    def with_room(self, factor: int) -> "RPN":
        caps = {name: factor * getattr(self.settings, name) for name in ("candidates", "proposals")}
        return self.clone(settings=dataclasses.replace(self.settings, **caps))

    def anchors(self, shapes: tuple[tuple[int, ...], ...]) -> list[jax.Array]:
        """Each level's anchors, [h · w · A, 4]."""
        return [
            anchor_rects(*level, self.settings.scales, self.settings.ratios)
            for level in zip(shapes, self.strides, strict=True)
        ]

    def propose(self, features: list[jax.Array], extents: jax.Array, train: bool = False) -> Proposals:
        """Proposals inside `extents` [B, 2]. They carry no gradient."""
        candidates = self.settings.train_candidates if train else self.settings.candidates
        found = []
        for level, anchors in zip(features, self.anchors(tuple(x.shape[1:3] for x in features)), strict=True):
            logits, deltas = lax.stop_gradient(self(level))
            if self.settings.min_score and not train:
                logits = jnp.where(nn.sigmoid(logits) >= self.settings.min_score, logits, -jnp.inf)
            found.append(jax.vmap(self._best, (0, 0, 0, None, None))(logits, deltas, extents, anchors, candidates))
        logits, boxes, rects, cut = (jnp.stack(part, axis=1) for part in zip(*found, strict=True))  # [B, L, K, ...]

        def suppress(logits: jax.Array, rects: jax.Array) -> jax.Array:
            valid = jnp.isfinite(logits) & (self.settings.keep_empty | jnp.all(rects[:, 2:] > rects[:, :2], axis=-1))
            return jnp.where(geometry.rect_nms(rects, logits, self.settings.nms, valid=valid), logits, -jnp.inf)

        # On a CPU the levels take turns, so that one with few boxes does not cost as much as the fullest.
        logits = map_items(jax.vmap(suppress), logits.swapaxes(0, 1), rects.swapaxes(0, 1))
        logits = logits.swapaxes(0, 1).reshape(len(extents), -1)
        best, order = jax.vmap(top_k, (0, None))(
            logits, self.settings.train_proposals if train else self.settings.proposals
        )
        valid = jnp.isfinite(best)
        boxes = jnp.take_along_axis(boxes.reshape(len(extents), -1, 5), order[..., None], axis=1)
        best_cut = jnp.maximum(cut.max(axis=1), jax.vmap(_best_cut)(logits, best))
        return Proposals(jnp.where(valid[..., None], boxes, jnp.array([0.5, 0.5, 1.0, 1.0, 0.0])), valid, best_cut)

    @nn.nowrap
    def _best(
        self, logits: jax.Array, deltas: jax.Array, extent: jax.Array, anchors: jax.Array, count: int
    ) -> tuple[jax.Array, ...]:
        """The `count` best logits of one image on one level, their boxes and rects, and a bound on those left out."""
        logits = jnp.where(_over_image(anchors, extent), logits, -jnp.inf)
        best, index = top_k(logits, count)
        missing = 0, count - len(best)
        boxes, rects = (jnp.pad(x, (missing, (0, 0))) for x in self.decode(anchors[index], deltas[index], extent))
        return jnp.pad(best, missing, constant_values=-jnp.inf), boxes, rects, _best_cut(logits, best)

    def match(self, anchors: jax.Array, extent: jax.Array, targets: Targets) -> Assignment:
        """Assigns one image's `anchors` [M, 4] to the boxes that enclose its objects."""
        if self.settings.inside_only:
            usable = jnp.all((anchors[:, :2] >= 0) & (anchors[:, 2:] < extent[::-1]), axis=-1)
        else:
            usable = _over_image(anchors, extent)
        return assign(
            geometry.rect_iou,
            anchors,
            geometry.enclosing_rect(targets.boxes),
            targets.valid,
            positive_iou=self.settings.positive_iou,
            negative_iou=self.settings.negative_iou,
            rescue_iou=self.settings.rescue_iou,
            usable=usable,
        )

    def losses(
        self, cells: jax.Array, levels: Levels, extents: jax.Array, targets: Targets, keys: jax.Array
    ) -> tuple[Means, Means]:
        """The losses and diagnostics, from a flattened pyramid [B, T, C] and one key per image.

        Only the sampled anchors have a loss, so the network is run again on their neighbourhoods alone. The gradient
        is the dense one, without a backward pass over every cell.
        """
        anchors = jnp.concatenate(self.anchors(levels.shapes))

        def sample_image(key: jax.Array, extent: jax.Array, targets: Targets) -> tuple[Sample, jax.Array]:
            assignment = self.match(anchors, extent, targets)
            sample = Sampler(self.settings.samples, self.settings.positive_share)(key, assignment)
            wanted = self.encode(anchors[sample.candidate], targets.boxes[assignment.index[sample.candidate]])
            return sample, jnp.where(sample.positive[:, None], wanted, 0.0)

        sample, wanted = jax.vmap(sample_image)(keys, extents, targets)
        cell, anchor = jnp.divmod(sample.candidate, self.per_cell)
        hidden = nn.relu(self.conv.at_centres(jax.vmap(read_neighbourhoods, (0, None, 0))(cells, levels, cell)))
        own = jax.nn.one_hot(anchor, self.per_cell)  # [B, S, A]
        logits = jnp.sum(self.objectness(hidden) * own, axis=-1)
        deltas = jnp.sum(self.deltas(hidden).reshape(*own.shape, self.values) * own[..., None], axis=-2)

        count = sample.valid.sum()
        objectness = optax.sigmoid_binary_cross_entropy(logits, sample.positive.astype(logits.dtype))
        losses = {
            "rpn_class": Mean(jnp.sum(objectness, where=sample.valid), count),
            "rpn_box": Mean(jnp.sum(smooth_l1(deltas - wanted, 1 / 9).sum(axis=-1), where=sample.positive), count),
        }
        return losses, {"rpn_positives": Mean(sample.positive.sum(), len(cells))}


def _over_image(anchors: jax.Array, extent: jax.Array) -> jax.Array:
    """Whether each of `anchors` [M, 4] is centred on the image, padded to a multiple of 32, and not on the rest."""
    padded = -(-extent // 32) * 32
    x, y = (anchors[:, 0] + anchors[:, 2]) / 2, (anchors[:, 1] + anchors[:, 3]) / 2
    return (x < padded[1] - 0.5) & (y < padded[0] - 0.5)


def _best_cut(logits: jax.Array, best: jax.Array) -> jax.Array:
    """A bound on the `logits` [M] that are not among their `best` [K]."""
    return jnp.where(jnp.isfinite(logits).sum() > len(best), best[-1], -jnp.inf)
