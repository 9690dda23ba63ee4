"""CSPNeXt's weights as MMDetection publishes them: in an ImageNet classifier, or in a whole RTMDet."""

import re
from typing import Any

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.files import WeightsFile
from jaxrot.checkpoints.weights.names import TorchLayout
from jaxrot.checkpoints.weights.pretrained import check_architecture
from jaxrot.checkpoints.weights.state_dict import load_state_dict
from jaxrot.models.backbones.cspnext import CSPNeXtConfig

_REMEDY = "Give the weights of MMDetection's CSPNeXt, or of an RTMDet."


def unit_layers(units: dict[str, str]) -> dict[str, str]:
    """The `layers` of each `ConvNormSiLU`, from a regex of its path and its name there."""
    parts = {"conv": "conv", "norm": "bn"}
    return {f"{ours}/{part}": f"{theirs}.{name}" for ours, theirs in units.items() for part, name in parts.items()}


def csp_layers(ours: str, theirs: str) -> dict[str, str]:
    """The `layers` of each `CSPLayer`, from a regex of its path and its name there."""
    block, their_block = rf"{ours}/block(?P<block>\d+)_", rf"{theirs}.blocks.\g<block>"
    units = {
        f"{ours}/(?P<part>main|short|final)": rf"{theirs}.\g<part>_conv",
        f"{block}dense": f"{their_block}.conv1",
        f"{block}(?P<part>depthwise|pointwise)": rf"{their_block}.conv2.\g<part>_conv",
    }
    return unit_layers(units) | {f"{ours}/attention": f"{theirs}.attention.fc"}


class CSPNeXtLayout(TorchLayout):
    layers = {
        **unit_layers({r"stem(\d)": r"backbone.stem.\1", r"down(\d)": r"backbone.stage\1.0"}),
        **unit_layers({r"pooling(\d)": r"backbone.stage4.1.conv\1"}),
        **csp_layers("stage([123])", r"backbone.stage\1.1"),
        **csp_layers("stage4", "backbone.stage4.2"),
    }


def size_of(file: WeightsFile) -> dict[str, Any]:
    """The config's `width` and `blocks` for the file's tensors."""
    stem = CSPNeXtLayout().name(("stem2", "norm", "scale"))
    if stem not in file.tensors:
        raise InputError(f"{file.path} does not hold a CSPNeXt: it has no {stem}. {_REMEDY}")
    first = re.compile(r"backbone\.stage(\d)\.\d\.blocks\.\d+\.conv1\.conv\.weight")
    stages = [int(found[1]) for name in file.tensors if (found := first.fullmatch(name))]
    return {"width": file.tensors[stem].size, "blocks": tuple(map(stages.count, range(1, 5)))}


def architecture(settings: CSPNeXtConfig, file: WeightsFile) -> dict[str, Any]:
    """`size_of` the file. Settings that do not follow their weights must have it already."""
    found = size_of(file)
    check_architecture(settings, found, "CSPNeXt of width {width} and blocks {blocks}".format_map)
    return found


def load_cspnext(file: WeightsFile, variables: dict[str, Any]) -> dict[str, Any]:
    """The classifiers were trained on RGB, and the detectors on BGR."""
    tensors = {name: value for name, value in file.tensors.items() if name.startswith("backbone.")}
    template = {kind: {"backbone": tree} for kind, tree in variables.items()}
    loaded = load_state_dict(file._replace(tensors=tensors), template, {"backbone": CSPNeXtLayout()}, _REMEDY)
    if any(name.startswith("bbox_head.") for name in file.tensors):
        stem = loaded["params"]["backbone"]["stem0"]["conv"]
        stem["kernel"] = stem["kernel"][:, :, ::-1].copy()
    return {kind: tree["backbone"] for kind, tree in loaded.items()}
