"""The constraint loss: centre, size and angle errors, modulated so that rewriting a box does not make them jump."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrot import geometry
from jaxrot.config.box_loss import ConstraintConfig
from jaxrot.geometry.arrays import Values, as_floats
from jaxrot.geometry.boxes import QUARTER_TURN, floored_columns
from jaxrot.losses.choices import check_choice
from jaxrot.losses.gates import close_gates, size_error
from jaxrot.losses.pairs import BoxPairs, Parts
from jaxrot.losses.penalties import Penalty, residual_penalty

# Each form, and the convention that its boxes are coded in. The unmodulated one works in any.
FORMS = {"decoupled_180": "le90", "decoupled_90": "opencv", "coupled": "opencv", "unmodulated": None}


class Errors(NamedTuple):
    """Predictions minus targets."""

    centre: jax.Array  # [..., 2]
    size: jax.Array  # [..., 2]
    swapped_size: jax.Array  # [..., 2]: w against the target's h, and h against its w
    swapped_is_nearer: jax.Array  # [...] bool, judged in pixels as the gate is
    turn: jax.Array  # [...] in radians
    angle_unit: float = 1.0  # the radians that count as an error of 1

    @classmethod
    def raw(cls, pred: jax.Array, target: jax.Array) -> "Errors":
        """In pixels and radians, as the paper's equations are printed."""
        error = pred - target
        nearer = size_error(pred, target, True) < size_error(pred, target, False)
        return cls(error[..., :2], error[..., 2:4], pred[..., 2:4] - target[..., 3:1:-1], nearer, error[..., 4])

    @classmethod
    def coded(cls, pairs: BoxPairs) -> "Errors":
        """In the coder's units, in which pixels do not swamp radians."""
        _, _, prior_w, prior_h, _ = floored_columns(pairs.priors)
        stds, unit = jnp.asarray(pairs.coder.units[2:4]), pairs.coder.units[4]
        aspect = jnp.log(prior_w / prior_h)[..., None] * jnp.array([1, -1])
        swapped = pairs.deltas[..., 2:4] - ((pairs.target_deltas[..., 2:4] * stds)[..., ::-1] - aspect) / stds
        nearer, error = cls.raw(pairs.pred, pairs.target).swapped_is_nearer, pairs.residual
        return cls(error[..., :2], error[..., 2:4], swapped, nearer, error[..., 4] * unit, unit)


def modulate(errors: Errors, form: str, penalty: Penalty) -> Parts:
    """Eq. 2 to 6, with `penalty` in place of the absolute value.

    An angle's error is its distance to the nearest multiple of the period. That is the printed minimum wherever
    the printed one is not negative.
    """
    check_choice("loss.constraint.form", form, FORMS)
    centre, size, swapped_size = (penalty(error).sum(-1) for error in errors[:3])

    def angle(turn: jax.Array) -> jax.Array:
        return penalty(turn / errors.angle_unit)

    if form == "unmodulated":
        return Parts(centre, size, angle(errors.turn))
    if form == "decoupled_90":
        turn = geometry.wrap_angle(errors.turn, -QUARTER_TURN / 2, QUARTER_TURN)
        return Parts(centre, jnp.minimum(size, swapped_size), angle(turn), errors.swapped_is_nearer)
    straight = angle(geometry.wrap_angle(errors.turn))
    if form == "decoupled_180":
        return Parts(centre, size, straight)
    # The branch is chosen before the gates: a closed size gate must not make a quarter turn free.
    across = angle(geometry.wrap_angle(errors.turn - QUARTER_TURN))
    swap = swapped_size + across < size + straight
    return Parts(centre, jnp.where(swap, swapped_size, size), jnp.where(swap, across, straight), swap)


def constraint_loss(
    pred: Values,
    target: Values,
    alpha: Values = 0.0,
    beta: Values = 0.0,
    *,
    form: str = ConstraintConfig.form,
    penalty: str = ConstraintConfig.penalty,
    delta: float = ConstraintConfig.delta,
    quantile: float = ConstraintConfig.quantile,
) -> jax.Array:
    """Eq. 9 as printed, in pixels and radians, for boxes [..., 5] -> [...]. `form="decoupled_90"` is Eq. 8.

    The centre term counts only where the centres are over `alpha` pixels apart, and the size term only where the
    (w, h) are over `beta` apart. The default form expects le90 boxes. Eq. 8 is zero for a box turned by 90°.
    """
    pred, target = as_floats(pred, 5), as_floats(target, 5)
    parts = modulate(Errors.raw(pred, target), form, residual_penalty(penalty, delta, quantile))
    return close_gates(parts, pred, target, as_floats(alpha), as_floats(beta))[0]
