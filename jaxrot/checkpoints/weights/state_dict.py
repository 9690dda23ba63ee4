"""Strict loading of a PyTorch state dict into Flax variables."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from data_pipeline.errors import InputError
from jaxrot.checkpoints.weights.files import Tensors, WeightsFile
from jaxrot.checkpoints.weights.names import Shape, TorchLayout
from jaxrot.models.layers.basis import steerable_basis

# What a layer stores beside its weights: a step counter, and e2cnn's constants and caches.
_BUFFER = re.compile(
    r"(?P<layer>.+?)(\.batch_norm_\[8\])?\."
    r"(?P<kind>num_batches_tracked|indices_8|bias_expansion|expanded_bias|filter|_basisexpansion\..+\.sampled_basis)"
)
_BASES = {8: (1, True), 64: (3, True), 40: (7, False)}  # the arguments of `steerable_basis`, by its length
_TOLERANCE = 1e-2  # of a buffer's largest value: it may have been computed or saved in half precision
_SHOWN = 4


def load_state_dict(
    file: WeightsFile, template: dict[str, Any], layouts: Mapping[str, TorchLayout], remedy: str
) -> dict[str, Any]:
    """Float32 variables with the structure and shapes of `template`, all taken from `file`.

    The template holds collections of parts, such as "params" and "backbone", and `layouts` has one for each part.

    Raises:
        InputError: it names the tensors that are missing, unused, misshapen or not finite, and ends with `remedy`.
    """
    spare = [pattern for layout in layouts.values() for pattern in layout.spare]
    wanted = {layouts[p[1]].name(p[2:]): (p, tuple(leaf.shape)) for p, leaf in flatten_dict(template).items()}
    tensors = {
        name: value
        for name, value in file.tensors.items()
        if name in wanted or not any(re.fullmatch(pattern, name) for pattern in spare)
    }
    layers = {name.rpartition(".")[0].removesuffix(".batch_norm_[8]") for name in wanted}
    buffers = {name: found for name in tensors if (found := _BUFFER.fullmatch(name)) and found["layer"] in layers}
    shapes = {name: layouts[p[1]].shape(p[2:], shape) for name, (p, shape) in wanted.items() if name in tensors}
    _refuse(
        f"{file.path} does not fit this model.",
        {
            "missing": [name for name in wanted if name not in tensors],
            "unused": [name for name in tensors if name not in wanted and name not in buffers],
            "misshapen": [
                f"{name} is {list(tensors[name].shape)} and not {list(shape)}"
                for name, shape in shapes.items()
                if _trimmed(tensors[name].shape) != _trimmed(shape)
            ],
        },
        remedy,
    )

    values = {name: layouts[p[1]].to_ours(p[2:], file.tensor(name), shape) for name, (p, shape) in wanted.items()}
    _refuse(
        f"{file.path} holds weights that cannot be used.",
        {
            "not finite": [name for name, value in values.items() if not np.isfinite(value).all()],
            "at odds with the steerable basis": list(_contradictions(tensors, buffers, values)),
        },
        "Get the file again, or take another checkpoint.",
    )
    return unflatten_dict({path: values[name] for name, (path, _) in wanted.items()})


def _trimmed(shape: Shape) -> Shape:
    return _trimmed(shape[:-1]) if shape[-1:] == (1,) else shape


def _contradictions(tensors: Tensors, buffers: dict[str, re.Match[str]], values: Tensors) -> Iterator[str]:
    """The stored bases that are not ours, and the cached filters that their coefficients do not give."""
    for name, found in buffers.items():
        cached = found["kind"] == "filter"
        if not cached and not name.endswith("sampled_basis"):
            continue
        weights = values.get(f"{found['layer']}.weights")  # [output fields, input fields, basis]
        if weights is None:
            yield name
            continue
        basis = steerable_basis(*_BASES[weights.shape[-1]]).filters.transpose(0, 4, 3, 1, 2)  # [basis, out, in, k, k]
        ours = np.tensordot(weights, basis, 1).swapaxes(1, 2) if cached else basis
        stored = tensors[name].astype(np.float32).ravel()
        if stored.size != ours.size or not np.abs(stored - ours.ravel()).max() <= _TOLERANCE * np.abs(ours).max():
            yield name


def _refuse(heading: str, problems: dict[str, list[str]], remedy: str) -> None:
    lines = [
        f"  {kind}: {', '.join(names[:_SHOWN])}" + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")
        for kind, names in problems.items()
        if names
    ]
    if lines:
        raise InputError("\n".join([heading, *lines, remedy]))
