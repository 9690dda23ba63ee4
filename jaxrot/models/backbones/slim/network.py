"""A small steerable network that turns exactly with its input."""

import flax.linen as nn
import jax

from jaxrot.models.backbones.resnet.network import Block
from jaxrot.models.backbones.slim import SlimConfig
from jaxrot.models.interfaces import FeatureSpec
from jaxrot.models.layers import LayerFactory
from jaxrot.ops.resampling import halve
from jaxrot.ops.roi_align import ORIENTATIONS


class SlimNet(nn.Module):
    factory: LayerFactory
    settings: SlimConfig

    @property
    def spec(self) -> FeatureSpec:
        strides = tuple(4 << stage for stage in range(len(self.settings.widths)))
        offsets = tuple(stride / 2 for stride in strides)
        return FeatureSpec(strides, self.settings.widths, offsets, ORIENTATIONS, dtype=self.factory.dtype)

    def is_frozen(self, path: tuple[str, ...]) -> bool:
        return False

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> list[jax.Array]:
        """Normalised images [B, H, W, 3] -> a map for each of `settings.widths`, from stride 4 on."""
        settings, outputs = self.settings, []
        x = self.factory.conv(settings.stem, 7, 4, name="stem_conv", on_image=True)(x)
        x = nn.relu(self.factory.norm("stem_norm")(x, train))
        for stage, (width, depth) in enumerate(zip(settings.widths, settings.depths, strict=True), start=1):
            stride = 2 if 1 < stage <= 1 + settings.strided else 1
            if stage > 1 and stride == 1:
                x = halve(x)
            if not depth and (stride > 1 or x.shape[-1] != width):
                x = self.factory.conv(width, 3, stride, name=f"layer{stage}_conv")(x)
                x = nn.relu(self.factory.norm(f"layer{stage}_norm")(x, train))
            for number in range(depth):
                x = Block(self.factory, width, 1 if number else stride, False, name=f"layer{stage}_{number}")(x, train)
            outputs.append(x)
        return outputs
