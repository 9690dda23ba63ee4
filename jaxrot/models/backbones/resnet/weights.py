"""ImageNet weights: a torchvision or timm ResNet, or ReDet's ReResNet."""

import logging
import re
from typing import Any

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.files import WeightsFile
from jaxrot.checkpoints.weights.names import TorchLayout
from jaxrot.checkpoints.weights.state_dict import load_state_dict
from jaxrot.models.backbones.resnet import BLOCKS, ResNetConfig

logger = logging.getLogger(__name__)

_CLASSIFIER = ("fc.", "head.")
_DETECTOR = ("neck.", "rpn_head.", "roi_head.", "bbox_head.", "rbbox_head.")
_REMEDY = "Give the weights of a torchvision or timm ResNet-18, -34, -50, -101 or -152, or of ReDet's ReResNet."


class ResNetLayout(TorchLayout):
    """torchvision's names. In ReResNet, e2cnn wraps each norm."""

    layers = {
        "stem_conv": "conv1",
        "stem_norm": "bn1",
        r"(layer\d)_(\d+)/conv(\d)": r"\1.\2.conv\3",
        r"(layer\d)_(\d+)/norm(\d)": r"\1.\2.bn\3",
        r"(layer\d)_(\d+)/shortcut_conv": r"\1.\2.downsample.0",
        r"(layer\d)_(\d+)/shortcut_norm": r"\1.\2.downsample.1",
    }

    def __init__(self, steerable: bool):
        self.steerable = steerable

    def layer(self, ours: str) -> str:
        return super().layer(ours) + (".batch_norm_[8]" if self.steerable and "norm" in ours else "")


def is_steerable(file: WeightsFile) -> bool:
    return any(name.endswith(".weights") for name in file.tensors)


def architecture(settings: ResNetConfig, file: WeightsFile) -> dict[str, Any]:
    """The file's `steerable`, `depth` and `width`. Settings that do not follow their weights must have them already."""
    found, asked = _architecture(_backbone(file)), vars(settings)
    if settings.follow_weights:
        logger.info("The backbone is a %s, as its weights are.", _describe(found))
    elif flags := [f"--config.model.backbone.{key}={value}" for key, value in found.items() if asked[key] != value]:
        raise InputError(
            f"{settings.weights} holds a {_describe(found)}, and the config asks for a {_describe(asked)}. "
            f"Give other weights, or set {' '.join(flags)}."
        )
    return found


def load_resnet(settings: ResNetConfig, file: WeightsFile, variables: dict[str, Any]) -> dict[str, Any]:
    template = {kind: {"backbone": tree} for kind, tree in variables.items()}
    loaded = load_state_dict(_backbone(file), template, {"backbone": ResNetLayout(settings.steerable)}, _REMEDY)
    return {kind: tree["backbone"] for kind, tree in loaded.items()}


def _backbone(file: WeightsFile) -> WeightsFile:
    """The backbone's tensors, without their prefix, from the file of a classifier or of a detector."""
    kept = {name: value for name, value in file.tensors.items() if not name.startswith(_CLASSIFIER + _DETECTOR)}
    return file._replace(tensors={name.removeprefix("backbone."): value for name, value in kept.items()})


def _architecture(file: WeightsFile) -> dict[str, Any]:
    """The config's `steerable`, `depth` and `width` for these tensors."""
    names = list(file.tensors)
    steerable = is_steerable(file)
    stem = ResNetLayout(steerable).name(("stem_norm", "scale"))
    blocks = {found.groups() for name in names if (found := re.match(r"layer(\d)\.(\d+)\.conv", name))}
    counts = tuple(sum(layer == str(stage) for layer, _ in blocks) for stage in range(1, 5))
    bottleneck = any(".conv3." in name for name in names)
    depths = [depth for depth, usual in BLOCKS.items() if usual == counts and (depth >= 50) == bottleneck]
    if stem not in names or not depths:
        fault = f"its layers have {counts} blocks" if stem in names else f"it has no {stem}"
        raise InputError(f"{file.path} does not hold a ResNet that can be built here: {fault}. {_REMEDY}")
    return {"steerable": steerable, "depth": depths[0], "width": file.tensors[stem].size * (8 if steerable else 1)}


def _describe(backbone: dict[str, Any]) -> str:
    return f"{'Re' if backbone['steerable'] else ''}ResNet-{backbone['depth']} of width {backbone['width']}"
