"""Oriented R-CNN's RPN (Xie et al., ICCV 2021): rotated proposals from upright anchors."""

from typing import ClassVar

import flax.linen as nn
import jax

from jaxrot import geometry
from jaxrot.models.heads.two_stage.rpn import RPN


class OrientedRPN(RPN):
    """Matching and NMS go by enclosing rects, as they do for upright proposals. No box is clipped to the image."""

    values: ClassVar[int] = 6
    upright: ClassVar[bool] = False

    coder: geometry.MidpointCoder

    @nn.nowrap
    def encode(self, anchors: jax.Array, boxes: jax.Array) -> jax.Array:
        return self.coder.encode(anchors, boxes)

    @nn.nowrap
    def decode(self, anchors: jax.Array, deltas: jax.Array, extent: jax.Array) -> tuple[jax.Array, jax.Array]:
        boxes = self.coder.decode(anchors, deltas)
        return boxes, geometry.enclosing_rect(boxes)
