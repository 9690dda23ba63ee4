"""The settings of ResNet and ReResNet, `model.backbone`."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from ml_collections import ConfigDict

from jaxrot.config.part_types import BackboneConfig
from jaxrot.config.settings import POSITIVE, one_of, setting

if TYPE_CHECKING:
    from jaxrot.models.backbones.resnet.network import ResNet

BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


@dataclasses.dataclass(frozen=True)
class ResNetConfig(BackboneConfig):
    steerable: bool = True  # C8-equivariant layers, in the pyramid too
    exact: bool = setting(False, inherited=True)  # strides that commute with quarter turns, in the pyramid too
    depth: int = setting(50, one_of(*BLOCKS))
    width: int = setting(64, POSITIVE)  # channels of the stem
    follow_weights: bool = False  # take `steerable`, `depth` and `width` from the weights, if there are any
    # -1: none, 0: the stem, 1: layer 1 too; None: 1, or -1 from scratch.
    frozen_stages: int | None = setting(None, one_of(-1, 0, 1, 2, 3, 4))
    frozen_statistics: bool | None = None  # norms keep their running statistics; None: if plain and pretrained
    remat: bool = False  # save memory by recomputing each block's activations in the backward pass

    @property
    def weights_advice(self) -> str:
        if self.steerable and not self.follow_weights:
            return (
                'Download them from "ImageNet pretrain" in the README of https://github.com/csuhan/ReDet and save '
                "them under that name"
            )
        return f"{super().weights_advice}, such as hf://timm/resnet50.a1_in1k"

    def conflicts(self) -> Iterator[tuple[str, str]]:
        if self.exact and not self.steerable:
            yield "exact", "False in a network that is not steerable"
        if self.steerable and self.width % 8:
            yield "width", "a multiple of 8 in a steerable network"

    def shrink(self, config: ConfigDict, variant: str) -> None:
        """A narrow ResNet-18 from scratch."""
        config.model.backbone.update(depth=18, width=16, weights="none")
        if variant == "cpu":
            config.model.backbone.update(width=32, follow_weights=True)

    def match_weights(self, file: Any) -> Self:
        from jaxrot.models.backbones.resnet.weights import architecture

        return self.match_trained(architecture(self, file))

    def match_trained(self, trained: Mapping[str, Any]) -> Self:
        if not self.follow_weights:
            return self
        found = {name: trained[name] for name in ("steerable", "depth", "width")}
        return dataclasses.replace(self, **found, follow_weights=False)

    def resolve(self) -> Self:
        pretrained, stages, statistics = self.weights != "none", self.frozen_stages, self.frozen_statistics
        return dataclasses.replace(
            self,
            frozen_stages=(1 if pretrained else -1) if stages is None else stages,
            frozen_statistics=pretrained and not self.steerable if statistics is None else statistics,
        )

    def build(self, dtype: Any) -> "ResNet":
        from jaxrot.models.backbones.resnet.network import ResNet
        from jaxrot.models.layers import LayerFactory

        frozen: dict[str, Any] = {
            name: getattr(self.resolve(), name) for name in ("frozen_stages", "frozen_statistics")
        }
        factory = LayerFactory(self.steerable, dtype, self.exact)
        return ResNet(factory, self.depth, self.width, remat=self.remat, **frozen)

    def mmrotate(self) -> tuple[type, ...]:
        from jaxrot.models.backbones.resnet.mmrotate import MMRotateResNet

        return (MMRotateResNet,)

    def load(self, file: Any, variables: dict[str, Any]) -> dict[str, Any]:
        from jaxrot.models.backbones.resnet.weights import load_resnet

        return load_resnet(self, file, variables)


Config = ResNetConfig
