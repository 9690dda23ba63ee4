"""The SA³ paper's edge-aware skewed bounding box (EAS) loss."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot import geometry
from jaxrot.config.box_loss import BoxLossConfig, EASConfig
from jaxrot.geometry.arrays import Values, as_floats
from jaxrot.losses.choices import check_choice
from jaxrot.losses.gaussian import gaussian_skew_iou
from jaxrot.losses.penalties import overlap_penalty, smooth_l1

_OVERLAPS = {"gaussian": gaussian_skew_iou, "exact": geometry.iou}
_TRAINED = {  # which of the prediction's x, y, w, h and θ the IoU term's gradient reaches
    "angle": (False, False, False, False, True),
    "full": (False, False, True, True, True),
    "none": (False,) * 5,
    "factor": (False,) * 5,
}


def eas_loss(
    residual: Values,
    pred: Values,
    target: Values,
    *,
    beta: float = BoxLossConfig.beta,
    gamma: float = EASConfig.gamma,
    gradient: str = EASConfig.gradient,
    overlap: str = EASConfig.overlap,
    continuous: bool = EASConfig.continuous,
) -> jax.Array:
    """Eq. 15: smooth L1 of the angle delta's `residual` [...], minus γ ln(ε + IoU) of the boxes [..., 5] -> [...].

    The paper says that the IoU term carries no gradient. That is `gradient="none"`, and trains exactly as smooth L1.
    With "angle" the term trains θ, with "full" w and h too, and with "factor" it multiplies smooth L1 by 1 + itself.
    As printed, the term is halved where |residual| < β, so the loss jumps there unless `continuous`.
    """
    check_choice("loss.eas.gradient", gradient, _TRAINED)
    check_choice("loss.eas.overlap", overlap, _OVERLAPS)
    residual, pred = as_floats(residual), as_floats(pred, 5)
    pred = jnp.where(jnp.array(_TRAINED[gradient]), pred, lax.stop_gradient(pred))
    term = gamma * overlap_penalty(_OVERLAPS[overlap](pred, lax.stop_gradient(as_floats(target, 5))), "log")
    if gradient == "factor":
        return smooth_l1(residual, beta) * (1 + term)
    return smooth_l1(residual, beta) + (term if continuous else jnp.where(jnp.abs(residual) < beta, term / 2, term))
