"""Greedy non-maximum suppression, exact and in linear memory.

Boxes are sorted by label and falling score here, and then settled block by block in the target's own way.
"""

import jax
import jax.numpy as jnp
from jax import lax

from jaxrot.geometry.arrays import Values, as_floats, columns
from jaxrot.geometry.overlap import Frame, frame_areas, rect_areas, to_frame
from jaxrot.geometry.suppression import cpu, gpu, portable
from jaxrot.target import current_target


def nms(boxes: Values, scores: Values, threshold: Values, *, labels: Values = None, valid: Values = None) -> jax.Array:
    """Which of the boxes [N, 5] greedy NMS keeps -> [N] bool, in input order.

    A box goes when a kept box with a higher score [N] overlaps it by IoU > threshold. Of equal scores the first wins.
    Boxes with different integer `labels` [N] never meet. Those that are not `valid` [N], or not finite, are never kept.
    `threshold` is a number, or [N] with the threshold at which each box goes.
    """
    return _suppress(as_floats(boxes, 5), *_arguments(scores, threshold, labels, valid))


def rect_nms(
    rects: Values, scores: Values, threshold: Values, *, labels: Values = None, valid: Values = None
) -> jax.Array:
    """`nms` for upright rectangles [N, 4]."""
    return _suppress(as_floats(rects, 4), *_arguments(scores, threshold, labels, valid))


def _arguments(scores: Values, threshold: Values, labels: Values, valid: Values) -> tuple[jax.Array | None, ...]:
    labels = None if labels is None else jnp.asarray(labels, jnp.int32)
    valid = None if valid is None else jnp.asarray(valid, bool)
    return as_floats(scores), as_floats(threshold), labels, valid


@jax.jit
def _suppress(
    shapes: jax.Array, scores: jax.Array, threshold: jax.Array, labels: jax.Array | None, valid: jax.Array | None
) -> jax.Array:
    if shapes.ndim != 2 or scores.shape != shapes.shape[:1]:
        raise ValueError(f"expected one score for each box, got {list(scores.shape)} for {list(shapes.shape)}")
    count = len(scores)
    if count == 0:
        return jnp.zeros(0, bool)
    shapes, scores = lax.stop_gradient((shapes, scores))
    usable = jnp.isfinite(shapes).all(-1) & ~jnp.isnan(scores) & (True if valid is None else valid)
    group = jnp.where(usable, 0 if labels is None else labels, jnp.iinfo(jnp.int32).max)
    group, _, order = lax.sort((group, -scores, jnp.arange(count)), num_keys=2, is_stable=True)

    table = jnp.stack(to_frame(shapes[order]) if shapes.shape[1] == 5 else columns(shapes[order]))
    target = current_target()
    greedy = portable.greedy if target.portable else gpu.greedy if target.accelerator else cpu.greedy
    keep = greedy(_beats, table, group, jnp.broadcast_to(threshold, count)[order], usable.sum())
    return jnp.zeros(count, bool).at[order].set(keep, unique_indices=True)


def _beats(a: jax.Array, b: jax.Array, threshold: jax.Array) -> jax.Array:
    """Whether rects [4, ...] or Frames [6, ...], which broadcast, overlap by more than `threshold` [...]."""
    shared, area_a, area_b = rect_areas(tuple(a), tuple(b)) if len(a) == 4 else frame_areas(Frame(*a), Frame(*b))
    return shared > threshold * (area_a + area_b - shared)
