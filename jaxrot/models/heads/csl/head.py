"""A RetinaNet that classifies each anchor's turn (Yang and Yan's circular smooth label, ECCV 2020)."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrot.losses.sparse import Terms
from jaxrot.models.heads.csl import CSLConfig
from jaxrot.models.heads.retinanet.head import RetinaNetHead
from jaxrot.models.heads.retinanet.matches import Matches
from jaxrot.models.heads.retinanet.towers import PRIOR_LOGIT, Tower

Outputs = tuple[jax.Array, jax.Array]  # deltas, and the bins' logits


class AngleTower(Tower):
    """A box tower with a second last layer."""

    logits: int

    @nn.nowrap
    def finish(self, hidden: jax.Array) -> Outputs:
        """[B, h, w, width] -> [B, h, w, outputs] and [B, h, w, logits]."""
        return super().finish(hidden), self.last_layer(self.logits, PRIOR_LOGIT, "angles")(hidden)


class CSLHead(RetinaNetHead):
    """The bins cut up the coder's turn from the anchor, from −90° to 90°. The fifth delta is trained, but not read."""

    settings: CSLConfig

    @nn.nowrap
    def new_box_tower(self, anchors: int) -> Tower:
        return AngleTower.of(self.settings, self.spec, anchors * 5, logits=anchors * self.settings.bins)

    def decode(self, anchors: jax.Array, outputs: Outputs) -> jax.Array:
        """The middle of the likeliest bin takes the place of the fifth delta."""
        deltas, logits = outputs
        turn = ((logits.argmax(-1) + 0.5) / self.settings.bins - 0.5) * math.pi
        return self.coder.decode(anchors, deltas.at[..., 4].set(turn / self.coder.units[4]))

    def box_losses(
        self, matches: Matches, outputs: Sequence[Outputs], progress: jax.Array
    ) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
        """RetinaNet's, and the bins' loss. `train_angle` is the share of best bins within `radius` of the truth."""
        c, (deltas, logits) = self.settings, zip(*outputs, strict=True)

        def loss_of(anchors: jax.Array, logits: jax.Array, boxes: jax.Array, real: jax.Array) -> Terms:
            turn = jnp.where(real, self.coder.encode(anchors, boxes)[..., 4] * self.coder.units[4], 0)
            true_bin = jnp.floor((turn / math.pi + 0.5) * c.bins)
            # MMRotate writes the distances −90 to 89 around the circle in turn, so the last `bins` of them stay.
            lowest = 90 - c.bins if c.mmrotate_labels else -(c.bins // 2)
            distances = _around(jnp.arange(c.bins) - true_bin[..., None], lowest, c.bins)
            labels = jnp.exp(-0.5 * (distances / c.radius) ** 2)
            loss = optax.sigmoid_focal_loss(logits, labels, alpha=c.focal_alpha, gamma=c.focal_gamma).sum(-1)
            near = jnp.abs(_around(logits.argmax(-1) - true_bin, -(c.bins // 2), c.bins)) <= c.radius
            return jnp.where(real, c.angle_weight * loss, 0), {"train_angle": jnp.float32(real & near)}

        losses, flags = super().box_losses(matches, deltas, progress)
        angle_loss, angle_flags = matches.positive_sums(loss_of, logits)
        return losses | {"angle": angle_loss}, flags | angle_flags


def _around(steps: jax.Array, lowest: int, bins: int) -> jax.Array:
    """`steps` around a circle of `bins`, as the equal ones from `lowest` up."""
    return (steps - lowest) % bins + lowest
