"""The convolution that filters each channel by itself."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxrot.ops.convolution import depthwise_convolve


class DepthwiseConv(nn.Module):
    """Square, of an odd side and at stride 1, padded equally on every side."""

    kernel: int
    use_bias: bool = True
    dtype: DTypeLike = jnp.float32
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """[B, H, W, C] -> the same."""
        kernel = self.param("kernel", self.kernel_init, (self.kernel, self.kernel, 1, x.shape[-1]))
        y = depthwise_convolve(x.astype(self.dtype), kernel.astype(self.dtype))
        if not self.use_bias:
            return y
        return y + self.param("bias", nn.initializers.zeros, x.shape[-1:]).astype(self.dtype)
