"""The safetensors file of an export, and what tells one model from another."""

import hashlib
from pathlib import Path

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from data_pipeline.errors import InputError
from data_pipeline.files import replace_bytes
from jaxrot.checkpoints.workdir import FORMAT_VERSION, Workdir

_BLOCK = 128  # values: the 512 bytes of a disk's sector


def export_variables(workdir: Workdir | Path | str, variables: dict, step: int = 0, run: str = "") -> None:
    """Writes weights.safetensors, with names such as "params/backbone/stem/conv/kernel". `run` is their run's id."""
    metadata = {"format_version": str(FORMAT_VERSION), "step": str(step), "run": run, "sha256": weights_hash(variables)}
    replace_bytes(Workdir(workdir).weights, safetensors.numpy.save(_tensors(variables), metadata))


def read_export(workdir: Workdir) -> tuple[dict, int]:
    """An export's variables and their step. A damaged file raises an InputError."""
    metadata = read_metadata(workdir)
    variables = unflatten_dict(safetensors.numpy.load_file(workdir.weights), sep="/")
    if "sha256" not in metadata:
        _check_unhashed(workdir, variables)
    elif metadata["sha256"] != weights_hash(variables):
        raise _damaged(workdir, "its weights have changed since they were written")
    return {"batch_stats": {}, **variables}, int(metadata.get("step", 0))


def read_metadata(workdir: Workdir) -> dict[str, str]:
    try:
        with safetensors.safe_open(workdir.weights, "numpy") as file:
            return file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise _damaged(workdir, str(error)) from error


def weights_hash(variables: dict) -> str:
    """A hash of every array's name, type, shape and values: the same in a checkpoint and in its export."""
    digest = hashlib.sha256()
    for name, value in sorted(_tensors(variables).items()):
        digest.update(f"{name} {value.dtype} {list(value.shape)}\n".encode())
        digest.update(value.data)
    return digest.hexdigest()


def run_id(workdir: Workdir) -> str:
    """What all the checkpoints and exports of one run share. Empty if they have none."""
    return read_metadata(workdir).get("run", "") if workdir.weights.exists() else workdir.read_run().get("id", "")


def model_ids(workdir: Workdir, variables: dict) -> tuple[str, ...]:
    """The `ids` of the `Origin` of what is written with these weights, which are from `workdir`."""
    return tuple(filter(None, (weights_hash(variables), run_id(workdir))))


def _tensors(variables: dict) -> dict[str, np.ndarray]:
    return {name: np.asarray(value, order="C") for name, value in flatten_dict(variables, sep="/").items()}


def _check_unhashed(workdir: Workdir, variables: dict) -> None:
    """Without a hash, damage shows as what training never leaves: a non-finite value, or a kernel's run of zeros."""
    for name, value in _tensors(variables).items():
        if not np.isfinite(value).all():
            raise _damaged(workdir, f"{name} is not finite")
        blocks = value.ravel()[: value.size - value.size % _BLOCK].reshape(-1, _BLOCK)
        # A channel that died in another library's training can be zero, but not a quarter of a layer.
        if value.ndim > 1 and 4 * np.count_nonzero(~blocks.any(axis=1)) > len(blocks):
            raise _damaged(workdir, f"much of {name} is zero")


def _damaged(workdir: Workdir, reason: str) -> InputError:
    return InputError(f"{workdir.weights} is damaged: {reason}. Copy it again, or export its run to a new folder.")
