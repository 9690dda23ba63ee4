"""CSPNeXt: a stem of three layers, and four stages that each halve the map and end in a CSP layer."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jaxrot.models.interfaces import FeatureSpec
from jaxrot.models.layers.csp import ConvNormSiLU, CSPLayer
from jaxrot.ops.max_pool import sliding_max


class CSPNeXt(nn.Module):
    width: int
    blocks: tuple[int, ...]
    dtype: DTypeLike = jnp.float32

    @property
    def spec(self) -> FeatureSpec:
        channels = tuple(self.width << stage for stage in range(1, 5))
        return FeatureSpec((4, 8, 16, 32), channels, (0.5,) * 4, dtype=self.dtype)

    def is_frozen(self, path: tuple[str, ...]) -> bool:
        return False

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> list[jax.Array]:
        """Normalised images [B, H, W, 3] -> the four stages' outputs, at strides 4, 8, 16 and 32."""

        def layer(name: str, x: jax.Array, features: int, kernel: int, stride: int = 1) -> jax.Array:
            return ConvNormSiLU(features, kernel, self.dtype, stride, name=name)(x, train)

        x = layer("stem0", x, self.width // 2, 3, 2)
        x = layer("stem2", layer("stem1", x, self.width // 2, 3), self.width, 3)
        outputs = []
        for stage, (width, blocks) in enumerate(zip(self.spec.channels, self.blocks, strict=True), start=1):
            x = layer(f"down{stage}", x, width, 3, 2)
            if stage == 4:  # spatial pyramid pooling: the maxima of windows of 1, 5, 9 and 13 cells
                pooled = [layer("pooling1", x, width // 2, 1)]
                for _ in range(3):
                    pooled.append(sliding_max(pooled[-1], 5))
                x = layer("pooling2", jnp.concatenate(pooled, axis=-1), width, 1)
            x = CSPLayer(width, blocks, self.dtype, residual=stage < 4, attention=True, name=f"stage{stage}")(x, train)
            outputs.append(x)
        return outputs
