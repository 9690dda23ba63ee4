"""What a head, a neck or a backbone says about its counterpart in MMRotate, so that `convert` can read its weights."""

import re
from collections.abc import Collection, Container, Mapping
from typing import Any, ClassVar

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.files import WeightsFile
from jaxrot.checkpoints.weights.mmrotate.later_line import renamed
from jaxrot.checkpoints.weights.mmrotate.stored_config import Stored
from jaxrot.checkpoints.weights.names import Shape, TorchLayout, VariablePath

Values = dict[str, Any]  # by dotted key of our config
Rules = dict[str, tuple[Any, Container]]  # a stored key under `model` -> MMRotate's default, and the values we build


def only(value: Any) -> tuple[Any, Container]:
    """The rule of a key that must keep its default."""
    return value, [value]


class Counterpart(TorchLayout):
    """One part of the model in `file`. `config` is being filled in, and `stored` is empty if the file has none."""

    input_layer = ""  # a backbone's: the path of the kernel that reads the image, which is reversed for BGR input
    pooled: tuple[str, ...] = ()  # regexes of the dense layers that read a RoI as a flattened [channels, rows, columns]

    def __init__(self, config: ConfigDict, file: WeightsFile, stored: Stored):
        self.config, self.file, self.stored = config, file, stored

    def value(self, key: str, default: Any = None) -> Any:
        """The stored setting of that dotted key under `model`."""
        value = self.stored.get(f"model.{key}")
        return default if value is None else value

    def needs(self) -> Values:
        """What a config must have already, or else it is another model."""
        return {}

    def rules(self) -> Rules:
        """The stored settings that change the answers without changing the names or shapes of the tensors."""
        return {}

    def settings(self) -> Values:
        """What follows from the stored config, if there is one. None leaves a key as it is."""
        return {}

    def switches(self) -> Values:
        """What such weights need whatever is stored, such as mmcv's quirks. `settings` are in the config by now."""
        return {}

    def finish(self, variables: dict[str, Any]) -> None:
        """Changes the part's loaded variables, by collection, in place."""

    def to_ours(self, path: VariablePath, tensor: np.ndarray, ours: Shape) -> np.ndarray:
        if path[-1] == "kernel" and any(re.fullmatch(pattern, "/".join(path[:-1])) for pattern in self.pooled):
            tensor = tensor.reshape(len(tensor), self.config.model.pyramid.channels, -1, 1)
        return super().to_ours(path, tensor, ours)


class DetectorCounterpart(Counterpart):
    """A head's counterpart, which speaks for the whole detector."""

    title: ClassVar[str]
    recipe: ClassVar[str]  # the config that builds it
    marks: ClassVar[tuple[str, ...]]  # regexes that each match a tensor. A file holds the detector with the most
    coder: ClassVar[str] = "edge_swap"  # the `loss.coder` that its weights need
    bgr: ClassVar[bool] = False  # its usual input, for a file that stores no config
    # Where MMRotate 1.x has other names than 0.3: a regex of a whole name there -> the name in 0.3.
    later_tensors: ClassVar[Mapping[str, str]] = {}
    later_keys: ClassVar[Mapping[str, str]] = {}

    def __init__(self, config: ConfigDict, file: WeightsFile, stored: Stored):
        tensors = renamed(file.tensors, self.later_tensors)
        self.later_names = tensors.keys() != file.tensors.keys()
        super().__init__(config, file._replace(tensors=tensors), renamed(stored, self.later_keys))

    def recognised(self) -> bool:
        return all(any(re.fullmatch(mark, name) for name in self.file.tensors) for mark in self.marks)

    def count_classes(self) -> int:
        raise NotImplementedError

    def outputs(self, layer: str) -> int:
        """How many a layer of the file has."""
        if f"{layer}.bias" not in self.file.tensors:
            raise InputError(f"{self.file.path} is missing {layer}.bias. Give a whole checkpoint.")
        return self.file.tensors[f"{layer}.bias"].size

    def selection(self, test: str) -> Values:
        """The settings of the last NMS, from the stored section `test`."""
        sources = {"score_threshold": "score_thr", "nms": "nms.iou_thr", "max_detections": "max_per_img"}
        return {f"predict.{key}": self.value(f"{test}.{source}") for key, source in sources.items()}

    def doubt(self, chosen: Collection[str]) -> str:
        """What is taken on trust of a file without a config. Raises if a key that was not `chosen` is mere guessing."""
        return ""
