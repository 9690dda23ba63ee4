"""Max-IoU assignment for a dense head's rotated anchors."""

import functools

import jax
from jax import lax

from jaxrot.geometry.overlap import frame_iou, stacked_frame
from jaxrot.ops.assignment import Assignment, assign
from jaxrot.ops.cpu.nearby_anchors import assign_nearby
from jaxrot.target import current_target

_FEW_ANCHORS = 20_000  # up to here, a CPU tries them all as quickly as it finds the near ones


def assign_anchors(
    anchors: jax.Array, boxes: jax.Array, valid: jax.Array, positive_iou: float, negative_iou: float, rescue: bool
) -> Assignment:
    """Labels anchors [cells, A, 5] for each image's boxes [B, N, 5] and `valid` [B, N]. The fields are [B, cells · A].

    Anchors [B, cells, A, 5] are each image's own.
    The `iou` is exact from `negative_iou` up, and may be too low below that.
    """
    boxes, shared = lax.stop_gradient(boxes), anchors.ndim == 3
    if shared and anchors[..., 0].size > _FEW_ANCHORS and not current_target().accelerator:
        return assign_nearby(anchors, boxes, valid, positive_iou, negative_iou, rescue)
    one_image = functools.partial(
        assign,
        frame_iou,
        positive_iou=positive_iou,
        negative_iou=negative_iou,
        rescue_iou=0.0 if rescue else None,
    )
    frames = stacked_frame(anchors).reshape(*anchors.shape[:-3], -1, 6)
    return jax.vmap(one_image, (None if shared else 0, 0, 0))(frames, stacked_frame(boxes), valid)
