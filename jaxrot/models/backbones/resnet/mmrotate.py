"""MMRotate's ResNet and ReResNet."""

from jaxrot.checkpoints.weights.mmrotate.counterpart import Counterpart, Rules, Values, only
from jaxrot.models.backbones.resnet.weights import ResNetLayout, is_steerable


class MMRotateResNet(Counterpart):
    input_layer = "stem_conv/kernel"

    def layer(self, ours: str) -> str:
        return "backbone." + ResNetLayout(self.config.model.backbone.steerable).layer(ours)

    def needs(self) -> Values:
        return {"model.backbone.steerable": is_steerable(self.file), "model.backbone.exact": False}

    def rules(self) -> Rules:
        return {
            "backbone.type": (None, ["ResNet", "ReResNet"]),
            "backbone.style": only("pytorch"),
            "backbone.strides": only((1, 2, 2, 2)),
            "backbone.dilations": only((1, 1, 1, 1)),
            "backbone.conv_cfg.type": only(None),
            "backbone.avg_down": only(False),
        }

    def settings(self) -> Values:
        return {
            "model.backbone.depth": self.value("backbone.depth"),
            "model.backbone.width": self.value("backbone.base_channels", 64),
            "model.backbone.frozen_stages": self.value("backbone.frozen_stages", -1),
            "model.backbone.frozen_statistics": self.value("backbone.norm_eval", not is_steerable(self.file)),
        }

    def switches(self) -> Values:
        """What is still unset is as in a backbone that started from ImageNet's weights."""
        backbone = self.config.model.backbone
        usual = {"frozen_stages": 1, "frozen_statistics": not backbone.steerable}
        unset = {f"model.backbone.{key}": value for key, value in usual.items() if backbone[key] is None}
        return unset | {"model.backbone.follow_weights": False}
