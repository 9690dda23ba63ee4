"""Losses on the exact IoU.

GIoU, DIoU and CIoU are defined for upright boxes. Here the rectangle around both boxes is drawn along the target's
axes, which gives the usual losses for upright boxes and lets them train oriented ones too.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot import geometry
from jaxrot.config.box_loss import OverlapConfig
from jaxrot.geometry.arrays import Values, as_floats, columns, from_columns
from jaxrot.geometry.boxes import centre_in_frame, floored_columns
from jaxrot.losses.penalties import EPSILON, overlap_penalty


def iou_loss(pred: Values, target: Values, transform: str = OverlapConfig.transform) -> jax.Array:
    """1 − IoU of boxes [..., 5] -> [...]; or −ln IoU ("log"), or e^(1 − IoU) − 1 ("exp"). Flat for disjoint boxes."""
    return overlap_penalty(geometry.iou(pred, target), transform)


def giou_loss(pred: Values, target: Values) -> jax.Array:
    """1 − IoU, plus the share of the rectangle around both boxes [..., 5] that neither covers -> [...]."""
    pred, target = as_floats(pred, 5), as_floats(target, 5)
    overlap = geometry.iou(pred, target)
    union = (pred[..., 2] * pred[..., 3] + target[..., 2] * target[..., 3]) / (1 + overlap)
    width, height = _around_both(pred, target)
    return 2 - overlap - union / (width * height)


def diou_loss(pred: Values, target: Values) -> jax.Array:
    """1 − IoU, plus the centres' distance over the diagonal of the rectangle around both [..., 5], squared -> [...]."""
    pred, target = as_floats(pred, 5), as_floats(target, 5)
    width, height = _around_both(pred, target)
    return iou_loss(pred, target) + jnp.square(pred[..., :2] - target[..., :2]).sum(-1) / (width**2 + height**2)


def ciou_loss(pred: Values, target: Values) -> jax.Array:
    """DIoU plus a term for the aspect ratios of boxes [..., 5] -> [...]. That term's weight carries no gradient."""
    pred, target = as_floats(pred, 5), as_floats(target, 5)
    _, _, w, h, _ = floored_columns(geometry.BoxCoder().match(target, pred))
    _, _, tw, th, _ = floored_columns(target)
    aspect = (2 / math.pi * (jnp.arctan2(tw, th) - jnp.arctan2(w, h))) ** 2
    return diou_loss(pred, target) + aspect * lax.stop_gradient(aspect / (iou_loss(pred, target) + aspect + EPSILON))


def _around_both(pred: jax.Array, target: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The sides of the rectangle around both boxes that lies along the target's axes."""
    _, _, tw, th, target_angle = floored_columns(target)
    seen = from_columns(*centre_in_frame(pred, target), pred[..., 2], pred[..., 3], pred[..., 4] - target_angle)
    x1, y1, x2, y2 = columns(geometry.enclosing_rect(seen))
    return jnp.maximum(x2, tw / 2) - jnp.minimum(x1, -tw / 2), jnp.maximum(y2, th / 2) - jnp.minimum(y1, -th / 2)
