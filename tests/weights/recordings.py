"""What MMRotate computed on seeded weights. `python -m benchmarks.parity --record-tests` records it again."""

import functools
import io
import lzma
from pathlib import Path

import numpy as np

from benchmarks.parity.cases import NARROW
from benchmarks.parity.measure import seeded_file
from jaxrot.checkpoints.weights.mmrotate.importer import import_detector
from jaxrot.config.loading import load_config


@functools.cache
def recording(name):
    packed = (Path(__file__).parent / "recorded" / f"{name}.npz.xz").read_bytes()
    return dict(np.load(io.BytesIO(lzma.decompress(packed))))


def checkpoint(name):
    """A fresh copy of the checkpoint, with MMRotate's own names, shapes and config text."""
    return seeded_file(recording(name))


def convert(file, spec, *overrides, stored=()):
    chosen = [text.partition("=")[0] for text in overrides]
    return import_detector(load_config(spec, overrides)[0], file, chosen, stored)


@functools.cache
def imported(name):
    return convert(checkpoint(name), NARROW[name].ours, "model.dtype=float32", *NARROW[name].overrides)


def backbone_tensors(name):
    tensors = checkpoint(name).tensors
    return {key.removeprefix("backbone."): value for key, value in tensors.items() if key.startswith("backbone.")}
