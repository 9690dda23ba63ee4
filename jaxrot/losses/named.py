"""The losses that `loss.name` can name. Each takes `BoxPairs`, then `beta` and its own options where it has any."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jaxrot.losses.constraint import Errors, modulate
from jaxrot.losses.eas import eas_loss
from jaxrot.losses.gaussian import gaussian_skew_iou, gwd_loss, kld_loss
from jaxrot.losses.iou import ciou_loss, diou_loss, giou_loss, iou_loss
from jaxrot.losses.pairs import BoxPairs, Parts
from jaxrot.losses.penalties import overlap_penalty, residual_penalty, smooth_l1

Loss = Callable[..., jax.Array | Parts]


def _smooth_l1(pairs: BoxPairs, beta: float) -> Parts:
    return Parts.of(smooth_l1(pairs.residual, beta))


def _eas(pairs: BoxPairs, beta: float, **options: Any) -> Parts:
    angle = eas_loss(pairs.residual[..., 4], pairs.pred, pairs.target, beta=beta, **options)
    return _smooth_l1(pairs, beta)._replace(angle=angle)


def _constraint(
    pairs: BoxPairs, beta: float, form: str, penalty: str, delta: float, quantile: float, raw: bool
) -> Parts:
    errors = Errors.raw(pairs.pred, pairs.target) if raw else Errors.coded(pairs)
    return modulate(errors, form, residual_penalty(penalty, delta, quantile))


def _rsdet(pairs: BoxPairs, beta: float) -> Parts:
    return modulate(Errors.coded(pairs), "coupled", functools.partial(smooth_l1, beta=beta))


def _iou_smooth_l1(pairs: BoxPairs, beta: float, transform: str) -> Parts:
    """SCRDet's loss: smooth L1 sets the gradient's direction, and the IoU its size."""
    terms = smooth_l1(pairs.residual, beta)
    factor = iou_loss(pairs.pred, pairs.target, transform) / (terms.sum(-1) + 1e-5)
    return Parts.of(terms * lax.stop_gradient(factor)[..., None])


def _kfiou(pairs: BoxPairs, beta: float, transform: str) -> jax.Array:
    overlap = gaussian_skew_iou(pairs.pred, pairs.target) / 3  # KFIoU leaves it at most 1/3
    return _smooth_l1(pairs, beta).centre + overlap_penalty(overlap, transform)


def _on_boxes(loss: Loss) -> Loss:
    return lambda pairs, beta, **options: loss(pairs.pred, pairs.target, **options)


LOSSES: dict[str, Loss] = {
    "smooth_l1": _smooth_l1,
    "l1": lambda pairs, beta: _smooth_l1(pairs, 0.0),
    "eas": _eas,
    "constraint": _constraint,
    "rsdet": _rsdet,
    "iou_smooth_l1": _iou_smooth_l1,
    "kfiou": _kfiou,
    "gwd": _on_boxes(gwd_loss),
    "kld": _on_boxes(kld_loss),
    "iou": _on_boxes(iou_loss),
    "giou": _on_boxes(giou_loss),
    "diou": _on_boxes(diou_loss),
    "ciou": _on_boxes(ciou_loss),
}

# These give (h, w, θ + π/2) the loss of (w, h, θ).
SIDE_BLIND = ("rsdet", "kfiou", "gwd", "kld", "iou", "giou", "diou", "ciou")
