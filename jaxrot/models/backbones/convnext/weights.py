"""ImageNet weights: a ConvNeXt from timm or from transformers."""

import re
from typing import Any

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.files import WeightsFile
from jaxrot.checkpoints.weights.names import TorchLayout, VariablePath
from jaxrot.checkpoints.weights.pretrained import check_architecture, from_transformers, substitute
from jaxrot.checkpoints.weights.state_dict import load_state_dict
from jaxrot.models.backbones.convnext import ConvNeXtConfig

_REMEDY = "Give a ConvNeXt from timm or transformers. V2, and timm's _ols and _rms models, are not built."
_CLASSIFIER = ("head.", "norm_pre.", "classifier.", "layernorm.", "convnext.layernorm.")
_TRANSFORMERS = {  # its names, into timm's
    r"^(convnext\.)?embeddings\.patch_embeddings": "stem.0",
    r"^(convnext\.)?embeddings\.layernorm": "stem.1",
    r"^(convnext\.)?encoder\.": "",
    r"\.downsampling_layer\.": ".downsample.",
    r"\.layers\.": ".blocks.",
    r"\.dwconv\.": ".conv_dw.",
    r"\.layernorm\.": ".norm.",
    r"\.pwconv": ".mlp.fc",
    r"\.layer_scale_parameter": ".gamma",
}
_OURS = {  # into timm's, once the stages count from 0
    r"^stem_conv": "stem.0",
    r"^stem_norm": "stem.1",
    r"^stage(\d)_norm": r"stages.\1.downsample.0",
    r"^stage(\d)_conv": r"stages.\1.downsample.1",
    r"^stage(\d)_(\d+)\.scale": r"stages.\1.blocks.\2.gamma",
    r"^stage(\d)_(\d+)": r"stages.\1.blocks.\2",
    r"depthwise": "conv_dw",
    r"expand": "mlp.fc1",
    r"project": "mlp.fc2",
    r"(kernel|scale)$": "weight",
}


class _Layout(TorchLayout):
    def name(self, path: VariablePath) -> str:
        return substitute(re.sub(r"(?<=stage)\d", lambda stage: str(int(stage[0]) - 1), ".".join(path)), _OURS)


def architecture(settings: ConvNeXtConfig, file: WeightsFile) -> dict[str, Any]:
    """The file's `depths` and `widths`. Settings that do not follow their weights must have them already."""
    tensors = _backbone(settings, file).tensors
    scales = [[x for name, x in tensors.items() if re.fullmatch(rf"stages\.{n}\..+\.gamma", name)] for n in range(4)]
    if not all(scales):
        raise InputError(f"{file.path} does not hold a ConvNeXt of four stages with layer scales. {_REMEDY}")
    found = {"depths": tuple(map(len, scales)), "widths": tuple(stage[0].size for stage in scales)}
    check_architecture(settings, found, "ConvNeXt of depths {depths} and widths {widths}".format_map)
    return found


def load_convnext(settings: ConvNeXtConfig, file: WeightsFile, variables: dict[str, Any]) -> dict[str, Any]:
    """The outputs' norms stay as they are."""
    pretrained = {name: layer for name, layer in variables["params"].items() if not name.startswith("output")}
    template = {"params": {"backbone": pretrained}}
    loaded = load_state_dict(_backbone(settings, file), template, {"backbone": _Layout()}, _REMEDY)
    return {"params": variables["params"] | loaded["params"]["backbone"]}


def _backbone(settings: ConvNeXtConfig, file: WeightsFile) -> WeightsFile:
    """The tensors under timm's names, without the classifier's."""
    tensors = {name: x for name, x in file.tensors.items() if not name.startswith(_CLASSIFIER)}
    return file._replace(tensors=from_transformers(settings.weights, tensors, _TRANSFORMERS, {"hidden_act": "gelu"}))
