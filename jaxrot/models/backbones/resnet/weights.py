"""ImageNet weights: a ResNet from torchvision, timm or transformers, or ReDet's ReResNet."""

import re
from collections.abc import Mapping
from typing import Any

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.files import WeightsFile
from jaxrot.checkpoints.weights.names import TorchLayout
from jaxrot.checkpoints.weights.pretrained import check_architecture, from_transformers
from jaxrot.checkpoints.weights.state_dict import load_state_dict
from jaxrot.models.backbones.resnet import BLOCKS, ResNetConfig

_CLASSIFIER = ("fc.", "head.", "classifier.")
_DETECTOR = ("neck.", "rpn_head.", "roi_head.", "bbox_head.", "rbbox_head.")
_REMEDY = "Give a ResNet-18, -34, -50, -101 or -152 from torchvision, timm or transformers, or ReDet's ReResNet."
_TRANSFORMERS = {  # its names, into torchvision's
    r"^(resnet\.)?embedder\.embedder\.convolution": "conv1",
    r"^(resnet\.)?embedder\.embedder\.normalization": "bn1",
    **{rf"^(resnet\.)?encoder\.stages\.{index}\.layers": f"layer{index + 1}" for index in range(4)},
    **{rf"layer\.{index}\.convolution": f"conv{index + 1}" for index in range(3)},
    **{rf"layer\.{index}\.normalization": f"bn{index + 1}" for index in range(3)},
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
}
_BUILT = {"downsample_in_bottleneck": False, "downsample_in_first_stage": False, "hidden_act": "relu"}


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
    found = _architecture(_backbone(settings, file))
    check_architecture(settings, found, _describe)
    return found


def load_resnet(settings: ResNetConfig, file: WeightsFile, variables: dict[str, Any]) -> dict[str, Any]:
    template = {kind: {"backbone": tree} for kind, tree in variables.items()}
    layouts = {"backbone": ResNetLayout(settings.steerable)}
    loaded = load_state_dict(_backbone(settings, file), template, layouts, _REMEDY)
    return {kind: tree["backbone"] for kind, tree in loaded.items()}


def _backbone(settings: ResNetConfig, file: WeightsFile) -> WeightsFile:
    """The backbone's tensors under torchvision's names, from the file of a classifier or of a detector."""
    kept = {name: value for name, value in file.tensors.items() if not name.startswith(_CLASSIFIER + _DETECTOR)}
    kept = from_transformers(settings.weights, kept, _TRANSFORMERS, _BUILT)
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


def _describe(backbone: Mapping[str, Any]) -> str:
    return f"{'Re' if backbone['steerable'] else ''}ResNet-{backbone['depth']} of width {backbone['width']}"
