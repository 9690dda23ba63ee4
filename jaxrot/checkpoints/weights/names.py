"""What a PyTorch model calls each variable of one of our parts, and how it lays it out."""

import math
import re
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from data_pipeline.errors import InputError

VariablePath = tuple[str, ...]  # within a part, such as ("layer1_0", "conv1", "kernel")
Shape = tuple[int, ...]

_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}


class TorchLayout:
    """A subclass gives `layers`, and overrides a method for whatever is not a plain convolution, dense or norm."""

    layers: ClassVar[Mapping[str, str]] = {}  # a regex of our layer's path -> its name there, which may use \1
    spare: tuple[str, ...] = ()  # regexes of the tensors that hold nothing new: constants, and copies of shared ones

    def layer(self, ours: str) -> str:
        for pattern, template in self.layers.items():
            if found := re.fullmatch(pattern, ours):
                return found.expand(template)
        raise InputError(f"The config builds a layer {ours}, which these weights lack. Use their model's config.")

    def name(self, path: VariablePath) -> str:
        """The variable's key in a state dict."""
        return f"{self.layer('/'.join(path[:-1]))}.{_LEAVES.get(path[-1], path[-1])}"

    def shape(self, path: VariablePath, ours: Shape) -> Shape:
        """Its shape there. Trailing ones do not count, so a dense layer may be a 1 × 1 convolution."""
        if path[-1] == "weights":  # of a steerable layer
            return (math.prod(ours),)
        return (ours[3], ours[2], ours[0], ours[1]) if len(ours) == 4 else ours[::-1]

    def to_ours(self, path: VariablePath, tensor: np.ndarray, ours: Shape) -> np.ndarray:
        """Its tensor in our layout: channels last, outputs last of all. This only moves values."""
        return np.ascontiguousarray(tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T).reshape(ours)
