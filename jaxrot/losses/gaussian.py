"""Boxes compared as Gaussians with covariance R diag(w², h²) Rᵀ / 4.

Each measure is written out in the sides and the angle between the boxes. Matrix forms take determinants as
differences, which turn negative in float32 for slender boxes. None of them can see the angle of a square.
"""

import jax
import jax.numpy as jnp

from jaxrot.geometry.arrays import Values, as_floats
from jaxrot.geometry.boxes import centre_in_frame, floored_columns

_LEAST_SQUARED_DISTANCE = 1e-7  # the square root's slope is infinite at 0


def gaussian_skew_iou(pred: Values, target: Values) -> jax.Array:
    """The SA³ paper's approximate SkewIoU (Eq. 14) of boxes [..., 5] -> [...] in (0, 1]. It ignores the centres."""
    _, _, w, h, angle = floored_columns(as_floats(pred, 5))
    _, _, tw, th, target_angle = floored_columns(as_floats(target, 5))

    def spread(ratio: jax.Array) -> jax.Array:
        return 2 * jnp.cosh(ratio)

    # In log ratios, so that nothing depends on the boxes' scale.
    areas, aspect, target_aspect = jnp.log(w / tw) + jnp.log(h / th), jnp.log(w / h), jnp.log(tw / th)
    turn = angle - target_angle
    determinant = (
        spread(areas)
        + spread(aspect - target_aspect) * jnp.cos(turn) ** 2
        + spread(aspect + target_aspect) * jnp.sin(turn) ** 2
    )
    return 3 / (spread(areas / 2) * jnp.sqrt(determinant) - 1)


def gwd_loss(pred: Values, target: Values) -> jax.Array:
    """ln(1 + d / s) for boxes [..., 5] -> [...]: d is the Wasserstein distance and s the mean of the four sides."""
    x, y, w, h, angle = floored_columns(as_floats(pred, 5))
    tx, ty, tw, th, target_angle = floored_columns(as_floats(target, 5))
    scale = jnp.exp((jnp.log(w * h) + jnp.log(tw * th)) / 4)  # geometric
    dx, dy, w, h, tw, th = (length / scale for length in (x - tx, y - ty, w, h, tw, th))
    cos, sin = jnp.cos(angle - target_angle), jnp.sin(angle - target_angle)
    aligned = w * tw + h * th
    turned = jnp.hypot(aligned * cos, (w * th + h * tw) * sin)
    from_turn = (w**2 - h**2) * (tw**2 - th**2) * sin**2 / (aligned + turned) / 2
    squared = dx**2 + dy**2 + ((w - tw) ** 2 + (h - th) ** 2) / 4 + from_turn
    return jnp.log1p(jnp.sqrt(jnp.maximum(squared, _LEAST_SQUARED_DISTANCE)))


def kld_loss(pred: Values, target: Values) -> jax.Array:
    """1 − 1 / (1 + ln(1 + 2D)) for boxes [..., 5] -> [...], where D = KL(pred ‖ target)."""
    pred, target = as_floats(pred, 5), as_floats(target, 5)
    _, _, w, h, angle = floored_columns(pred)
    _, _, tw, th, target_angle = floored_columns(target)
    u, v = centre_in_frame(pred, target)
    cos, sin = jnp.cos(angle - target_angle), jnp.sin(angle - target_angle)
    trace = ((w / tw) ** 2 + (h / th) ** 2) * cos**2 + ((w / th) ** 2 + (h / tw) ** 2) * sin**2
    twice = 4 * ((u / tw) ** 2 + (v / th) ** 2) + trace - 2 - 2 * (jnp.log(w / tw) + jnp.log(h / th))
    return 1 - 1 / (1 + jnp.log1p(jnp.maximum(twice, 0)))


def hellinger_distance(pred: Values, target: Values) -> jax.Array:
    """1 − ProbIoU (Llerena et al., 2021) of boxes [..., 5] -> [...] in [0, 1].

    Its Gaussians have the covariance of a filled box, a third of the others'.
    """
    pred, target = as_floats(pred, 5), as_floats(target, 5)
    _, _, w, h, angle = floored_columns(pred)
    _, _, tw, th, target_angle = floored_columns(target)
    (u, v), (tu, tv) = centre_in_frame(target, pred), centre_in_frame(pred, target)
    sin2 = jnp.sin(angle - target_angle) ** 2
    # 144 times the determinant of the two covariances' sum.
    spread = (w**2 + tw**2) * (h**2 + th**2) * (1 - sin2) + (w**2 + th**2) * (h**2 + tw**2) * sin2
    apart = 3 * ((u * h) ** 2 + (v * w) ** 2 + (tu * th) ** 2 + (tv * tw) ** 2) / spread
    alike = jnp.exp(-apart) * jnp.sqrt(4 * (w * h) * (tw * th) / spread)
    return jnp.sqrt(jnp.maximum(1 - alike, 1e-6))
