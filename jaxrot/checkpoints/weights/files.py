"""Reading a file of named tensors: safetensors, or what PyTorch saved."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.torch_file import read_torch_file

Tensors = dict[str, np.ndarray]  # a PyTorch state dict


class WeightsFile(NamedTuple):
    path: Path
    tensors: Tensors
    meta: dict[str, Any]  # what mmcv or mmengine stores beside the tensors, such as its config

    def tensor(self, name: str) -> np.ndarray:
        """The tensor of that name, as float32."""
        if name not in self.tensors:
            raise InputError(f"{self.path} has no tensor {name}. Give the weights of the model that the config builds.")
        return self.tensors[name].astype(np.float32)


def read_weights(path: Path) -> WeightsFile:
    """Reads a .safetensors file, or else a PyTorch one. Nothing in the file is run."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Give the path of a .pth or .safetensors file.")
    is_safetensors = path.suffix.lower() == ".safetensors"
    tensors, meta = (_read_safetensors(path), {}) if is_safetensors else read_torch_file(path)
    # A model that was saved inside DataParallel has this prefix on every name.
    return WeightsFile(path, {name.removeprefix("module."): value for name, value in tensors.items()}, meta)


def _read_safetensors(path: Path) -> Tensors:
    try:
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(f"{path} is not a readable safetensors file ({error}). Delete it and get it again.") from error
