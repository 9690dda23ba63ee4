"""CSPNeXt's layers, which its backbone and its neck share (Lyu et al., "RTMDet", 2022)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxrot.models.layers import BatchNorm, Conv
from jaxrot.models.layers.depthwise import DepthwiseConv

_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")  # PyTorch's default


class ConvNormSiLU(nn.Module):
    features: int | None  # None: a depthwise convolution
    kernel: int
    dtype: DTypeLike
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        """[B, H, W, C] -> [B, H / stride, W / stride, features]."""
        if self.features is None:
            x = DepthwiseConv(self.kernel, False, self.dtype, _INIT, name="conv")(x)
        else:
            x = Conv(self.features, self.kernel, self.stride, False, self.dtype, _INIT, narrow=True, name="conv")(x)
        return BatchNorm(silu=True, name="norm")(x, train)


class CSPLayer(nn.Module):
    """Half of the channels go through the blocks and half go round them, and a 1 × 1 layer joins the halves."""

    features: int
    blocks: int
    dtype: DTypeLike
    residual: bool = False
    attention: bool = False  # each channel is gated by the means of all, over the whole input

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        """[B, H, W, C] -> [B, H, W, features]."""

        def layer(name: str, x: jax.Array, features: int | None = self.features // 2, kernel: int = 1) -> jax.Array:
            return ConvNormSiLU(features, kernel, self.dtype, name=name)(x, train)

        main = layer("main", x)
        for number in range(self.blocks):
            y = layer(f"block{number}_dense", main, kernel=3)
            y = layer(f"block{number}_pointwise", layer(f"block{number}_depthwise", y, None, 5))
            main = main + y if self.residual else y
        x = jnp.concatenate([main, layer("short", x)], axis=-1)
        if self.attention:
            gate = nn.Dense(x.shape[-1], kernel_init=_INIT, name="attention")(x.mean((1, 2), jnp.float32))
            x *= nn.hard_sigmoid(gate).astype(x.dtype)[:, None, None]
        return layer("final", x, self.features)
