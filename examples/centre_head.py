"""A head without anchors, after CenterNet (Zhou et al., 2019): the cell that holds an object's centre finds it."""

import dataclasses
import math
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrot import geometry
from jaxrot.losses import BoxLoss, focal_loss
from jaxrot.parts import POSITIVE, Candidates, DataStats, FeatureSpec, HeadConfig, Mean, Targets, one_of, setting


@dataclasses.dataclass(frozen=True)
class CentreConfig(HeadConfig):
    """The keys `model.head.*`."""

    output_layers = ("classes", "boxes")
    box_layers = ("boxes",)

    width: int = setting(64, POSITIVE)
    level: int = setting(0, one_of(0, 1, 2), inherited=True)  # of the pyramid, from the finest
    side: float | None = setting(None, POSITIVE)  # of the square that boxes are regressed from; None: the median
    cells: int = setting(300, POSITIVE, adjustable=True)  # the best of each tile, which go on to NMS

    def resolve(self, stats: DataStats) -> Self:
        median = np.median(np.sqrt(stats.sides.prod(axis=1)) * stats.scales)
        return dataclasses.replace(self, side=self.side or round(float(median), 1))

    def build(self, spec: FeatureSpec, num_classes: int, box_loss: BoxLoss) -> "CentreHead":
        return CentreHead(self, spec, num_classes, box_loss)


class CentreHead(nn.Module):
    settings: CentreConfig
    spec: FeatureSpec
    num_classes: int
    box_loss: BoxLoss

    @property
    def coder(self) -> geometry.Coder:
        return self.box_loss.coder(geometry.BoxCoder(stds=(0.2, 0.2, 0.5, 0.5, 0.5)))

    @nn.compact
    def __call__(self, features: list[jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
        """For the level's M cells: their priors [M, 5], logits [B, M, classes] and deltas [B, M, 5]."""
        c = self.settings
        x = features[c.level]
        centres = self.spec.centres(c.level, x.shape[1:3])
        priors = jnp.hstack([centres, jnp.broadcast_to(jnp.array([c.side, c.side, 0.0]), (len(centres), 3))])
        for i in range(2):
            x = nn.Conv(c.width, (3, 3), dtype=self.spec.dtype, name=f"conv{i}")(x)
            x = nn.relu(nn.LayerNorm(dtype=self.spec.dtype, name=f"norm{i}")(x))
        x = x.reshape(len(x), -1, c.width)
        small, rare = nn.initializers.normal(0.01), nn.initializers.constant(-math.log(99))
        logits = nn.Dense(self.num_classes, kernel_init=small, bias_init=rare, name="classes")(x)
        return priors, logits, nn.Dense(5, kernel_init=small, name="boxes")(x)

    def losses(
        self, features: list[jax.Array], extents: jax.Array, targets: Targets, keys: jax.Array, progress: jax.Array
    ) -> tuple[dict[str, Mean], dict[str, Mean]]:
        priors, logits, deltas = self(features)
        level, valid = self.settings.level, targets.valid
        rows, columns = features[level].shape[1:3]
        place = jnp.round((targets.boxes[..., :2] - self.spec.offsets[level]) / self.spec.strides[level]).astype(int)
        cell = place[..., 1].clip(0, rows - 1) * columns + place[..., 0].clip(0, columns - 1)  # [B, N]
        image = jnp.arange(len(logits))[:, None]

        is_centre = jnp.zeros(logits.shape).at[image, cell, targets.labels].max(valid.astype(logits.dtype)) > 0
        box, _ = self.box_loss(self.coder, priors[cell], deltas[image, cell], targets.boxes, valid, progress)
        iou = geometry.iou(self.coder.decode(priors[cell], deltas[image, cell]), targets.boxes)
        count = valid.sum()
        losses = {"class": Mean(focal_loss(logits, is_centre).sum(), count), "box": Mean(box.sum(), count)}
        measures = {"train_iou": iou, "train_score": nn.sigmoid(logits[image, cell, targets.labels])}
        return losses, {name: Mean(jnp.sum(each, where=valid), count) for name, each in measures.items()}

    def candidates(self, features: list[jax.Array], extents: jax.Array) -> Candidates:
        priors, logits, deltas = self(features)
        on_content = (priors[None, :, :2] < extents[:, None, ::-1]).all(axis=-1, keepdims=True)
        scores = jnp.where(on_content, nn.sigmoid(logits), 0)
        _, cell = jax.lax.top_k(scores.max(axis=-1), min(self.settings.cells, len(priors)))
        image = jnp.arange(len(logits))[:, None]
        boxes = self.coder.decode(priors[cell], deltas[image, cell])
        return Candidates(boxes[:, :, None], scores[image, cell], scores.at[image, cell].set(0).max(axis=(1, 2)))

    def with_room(self, factor: int) -> Self:
        return self.clone(settings=dataclasses.replace(self.settings, cells=factor * self.settings.cells))
