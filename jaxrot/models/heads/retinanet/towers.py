"""The stacks of convolutions that give a dense head's outputs."""

import functools
import math
from collections.abc import Callable
from typing import Any, Self

import flax.linen as nn
import jax
from jax.typing import DTypeLike

from jaxrot.models.heads.retinanet.settings import AnchorHeadConfig
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.models.layers import Conv, FieldGroupNorm, SteerableConv
from jaxrot.ops.roi_align import ORIENTATIONS

PRIOR_LOGIT = -math.log(1 / 0.01 - 1)  # every class's score is 0.01 before training
SMALL_INIT = nn.initializers.normal(0.01)


class Tower(nn.Module):
    """3 × 3 convolutions that all levels share. The last one's bias and output are float32."""

    depth: int
    width: int
    norm_groups: int
    steerable: bool
    field_norm: bool
    outputs: int
    bias: float
    dtype: DTypeLike

    @classmethod
    def of(cls, settings: AnchorHeadConfig, spec: FeatureSpec, outputs: int, bias: float = 0.0, **more: Any) -> Self:
        """The tower of a head's `settings`, for features of this `spec`."""
        steerable = settings.steerable and spec.orientations == ORIENTATIONS
        shape = settings.depth, settings.width, settings.norm_groups, steerable, settings.norms_by_field
        return cls(*shape, outputs, bias, spec.dtype, **more)

    @nn.compact
    def __call__(self, x: jax.Array) -> Any:
        """[B, h, w, C] -> what `finish` gives."""
        plain = functools.partial(Conv, kernel_init=SMALL_INIT)
        conv: Callable[..., nn.Module] = SteerableConv if self.steerable else plain
        for i in range(self.depth):
            x = conv(self.width, 3, dtype=self.dtype, name=f"conv{i}")(x)
            if self.norm_groups and self.steerable and self.field_norm:
                x = FieldGroupNorm(self.norm_groups, self.dtype, name=f"norm{i}")(x)
            elif self.norm_groups:
                x = nn.GroupNorm(self.norm_groups, epsilon=1e-5, dtype=self.dtype, name=f"norm{i}")(x)
            x = nn.relu(x)
        return self.finish(x)

    @nn.nowrap
    def finish(self, hidden: jax.Array) -> Any:
        """[B, h, w, width] -> [B, h, w, outputs]."""
        return self.last_layer(self.outputs, self.bias, "output")(hidden)

    @nn.nowrap
    def last_layer(self, outputs: int, bias: float, name: str) -> Conv:
        start = nn.initializers.constant(bias)
        return Conv(outputs, 3, dtype=self.dtype, kernel_init=SMALL_INIT, bias_init=start, wide=True, name=name)
