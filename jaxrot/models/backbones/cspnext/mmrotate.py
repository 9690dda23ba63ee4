"""MMDetection's CSPNeXt, as MMRotate 1.x uses it."""

from jaxrot.checkpoints.weights.mmrotate.counterpart import Counterpart, Rules, Values, only
from jaxrot.models.backbones.cspnext.weights import CSPNeXtLayout, size_of


def layer_rules(part: str) -> Rules:
    """For the norms and activations of a part of RTMDet. One that names no norm has batch norms of another epsilon."""
    return {
        f"{part}.norm_cfg.type": (None, ["BN", "SyncBN"]),
        f"{part}.norm_cfg.eps": only(1e-5),
        f"{part}.act_cfg.type": ("SiLU", ["SiLU", "Swish"]),
        f"{part}.conv_cfg.type": only(None),
    }


class MMDetCSPNeXt(Counterpart):
    layers = CSPNeXtLayout.layers
    input_layer = "stem0/conv/kernel"

    def rules(self) -> Rules:
        return layer_rules("backbone") | {
            "backbone.type": (None, ["CSPNeXt"]),
            "backbone.spp_kernel_sizes": only((5, 9, 13)),
            "backbone.arch_ovewrite": only(None),  # as MMDetection spells it
        }

    def switches(self) -> Values:
        return {f"model.backbone.{key}": value for key, value in size_of(self.file).items()}
