"""SA³'s rotated stage, made exact: it answers alike whichever way round a RoI is written."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrot.models.heads.exact.reader import BothWays, front_logits, output_layer
from jaxrot.models.heads.two_stage.roi_stage import RoIStage
from jaxrot.ops.levels import Levels


class ExactStage(RoIStage):
    heading: bool = False

    @nn.compact
    def __call__(  # type: ignore[override]
        self, cells: jax.Array, levels: Levels, rois: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array | None]:
        """The logits and deltas of `RoIStage`, and the logits [B, R, 4] of the front, in each aligned RoI's frame."""
        x = self.pool(cells, levels, rois)
        reading = BothWays(self.hidden, 2, self.dtype)(x.reshape(*rois.shape[:2], -1, x.shape[-1]))
        logits = output_layer(self.num_classes + 1, 0.01, "classes")(reading.even)
        shifts = output_layer(2 * self.num_classes, 0.001, "shifts", use_bias=False)(reading.odd)
        shapes = output_layer(3 * self.num_classes, 0.001, "shapes")(reading.even)
        deltas = jnp.concatenate([part.reshape(*rois.shape[:2], self.num_classes, -1) for part in (shifts, shapes)], -1)
        return logits, deltas, front_logits(reading) if self.heading else None

    def decode(self, rois: jax.Array, deltas: jax.Array, extents: jax.Array) -> jax.Array:
        """No centre is moved into `extents`, which lie at one corner."""
        return self.coder.decode(jnp.broadcast_to(rois[:, :, None], deltas.shape), deltas)
