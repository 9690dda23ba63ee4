"""The dense oriented head. Steerable layers score every cell and give its box; only likely cells are classified."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import lax

from jaxrot import geometry
from jaxrot.losses.gaussian import hellinger_distance
from jaxrot.models.heads.exact import DenseConfig
from jaxrot.models.heads.exact.cells import AXES, AXIS_STEP, FIELDS, Grid, axis_logits, decode, object_odds
from jaxrot.models.heads.exact.matching import match_cells
from jaxrot.models.heads.exact.reader import BothWays, front_logits, front_loss, output_layer
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.models.layers import LayerFactory
from jaxrot.ops.levels import flatten_levels
from jaxrot.ops.roi_align import ORIENTATIONS, align_orientations
from jaxrot.ops.structures import Mean, Means, Targets
from jaxrot.ops.top_k import top_k

_WEIGHTS = {"object": 0.5, "axis": 0.25, "box": 2.5, "class": 0.5, "front": 0.5}


class Cells(NamedTuple):
    """A batch's flattened pyramid, and the head's outputs on it."""

    features: jax.Array  # [B, T, C]
    outputs: jax.Array  # [B, T, 48] float32
    odds: jax.Array  # [B, T]


class CellClassifier(nn.Module):
    num_classes: int
    hidden: int
    spec: FeatureSpec
    heading: bool

    @nn.compact
    def __call__(self, features: jax.Array, angles: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        """Cells [B, R, C] whose boxes lie at `angles` [B, R] -> logits of the classes and of the front."""
        reading = BothWays(self.hidden, 1, self.spec.dtype)(jax.vmap(align_orientations)(features[:, :, None], angles))
        logits = output_layer(self.num_classes, 0.01, "classes")(reading.even)
        return logits, front_logits(reading) if self.heading else None


class DenseHead(nn.Module):
    settings: DenseConfig
    spec: FeatureSpec
    classifier: CellClassifier

    @nn.compact
    def __call__(self, features: list[jax.Array], train: bool = False) -> tuple[Cells, Grid]:
        factory, outputs = LayerFactory(steerable=True, dtype=self.spec.dtype), []
        for stride, x in zip(self.spec.strides, features, strict=True):
            for number in range(self.settings.towers):
                x = factory.conv(self.settings.channels, 3, name=f"tower{stride}_conv{number}")(x)
                x = nn.relu(factory.norm(f"tower{stride}_norm{number}")(x, train))
            outputs.append(factory.conv(FIELDS * ORIENTATIONS, 1, name=f"outputs{stride}", linear=True)(x))
        cells, levels = flatten_levels(features, self.spec.strides)
        flat = flatten_levels(outputs, self.spec.strides)[0].astype(jnp.float32)
        return Cells(cells, flat, object_odds(flat)), Grid(levels, self.spec.offsets)

    def losses(self, cells: Cells, grid: Grid, targets: Targets, keys: jax.Array) -> tuple[Means, Means]:
        """Every cell learns its score. A sample of the matched ones learns the rest. `keys` is [B]."""
        owner, target = match_cells(cells.outputs, grid, targets, self.settings.matches)
        entropy = jnp.log1p(cells.odds) - target * jnp.log(cells.odds + 1e-30)

        draws = jax.vmap(lambda key: jax.random.uniform(key, target.shape[1:]))(keys)
        index = jax.vmap(lambda x: top_k(x, self.settings.samples)[1])(jnp.where(target > 0, draws, -1.0))
        weights, outputs, owner = (take_rows(x, index) for x in (target, cells.outputs, owner))
        objects = take_rows(targets.boxes, owner)

        # The two axes either side of the object's long one share it, by their nearness.
        position = objects[..., 4] / AXIS_STEP
        axes = (jnp.floor(position).astype(jnp.int32) + jnp.arange(2)[:, None, None]) % AXES  # [2, B, S]
        shares = weights * jnp.stack([1 - position % 1, position % 1])
        # Without the barrier, the IoU's gradient is compiled anew for each value that it reaches.
        boxes = lax.optimization_barrier(decode(outputs, index, grid, axes))
        iou = geometry.iou(boxes, objects)
        picked = jnp.sum(nn.log_softmax(axis_logits(outputs)) * nn.one_hot(axes, AXES), axis=-1)

        angles = lax.stop_gradient(decode(outputs, index, grid)[..., 4])
        logits, fronts = self.classifier(take_rows(cells.features, index), angles)
        labels, count = take_rows(targets.labels, owner), weights.sum()
        terms = {
            "object": Mean(entropy.sum(), target.sum()),
            "axis": Mean(-jnp.sum(shares * picked), count),
            "box": Mean(jnp.sum(shares * (hellinger_distance(boxes, objects) + 1 - iou)), count),
            "class": Mean(jnp.sum(weights * optax.softmax_cross_entropy_with_integer_labels(logits, labels)), count),
        }
        if fronts is not None and targets.headings is not None:
            terms["front"] = front_loss(fronts, angles, take_rows(targets.headings, owner), weights)
        weight = self.settings.weight
        losses = {name: Mean(weight * _WEIGHTS[name] * total, count) for name, (total, count) in terms.items()}
        return losses, {
            "positives": Mean(jnp.sum(target > 0), len(target)),
            "train_iou": Mean(jnp.sum(shares * iou), count),
            "train_accuracy": Mean(jnp.sum(weights * (logits.argmax(-1) == labels)), count),
        }


def take_rows(array: jax.Array, index: jax.Array) -> jax.Array:
    """`array` [B, T, ...] at `index` [B, R] -> [B, R, ...]."""
    return jax.vmap(lambda rows, at: rows.at[at].get(mode="promise_in_bounds", wrap_negative_indices=False))(
        array, index
    )
