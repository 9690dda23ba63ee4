"""From a work directory to a detector."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.checkpoints.min_scores import read_min_scores
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.labels import LABEL_KEYS
from jaxrot.config.loading import apply_overrides
from jaxrot.config.parts import adjustable_keys
from jaxrot.installation import naming_missing_packages
from jaxrot.outputs import Origin

if TYPE_CHECKING:
    from jaxrot.inference.detector import Detector

# With the `predict` section and what the parts mark as adjustable, the keys on which the weights do not depend.
ADJUSTABLE = (
    "model.dtype",
    "data.tile",
    "data.gap",
    "data.scales",
    "data.scale_range",
    "data.long_scales",
    "data.resolution",
    "data.bands",
    "data.stretch",
    "data.protocol",
    *LABEL_KEYS,
)


def load(
    workdir: str | os.PathLike,
    step: int | str | None = None,
    overrides: Sequence[str] = (),
    *,
    trust_code: bool = False,
    **options: Any,
) -> Detector:
    """The detector in a work directory or an export.

    Args:
        workdir: what `train`, `convert` or `export` wrote.
        step: a checkpoint's step, or "best"; by default the latest.
        overrides: "KEY=VALUE" for config keys that the weights do not depend on.
        trust_code: run the head or backbone of its own that the folder holds. Without it, such a folder is refused.
            An ONNX export holds no code, and needs no trust.
        options: keys of the config's `predict` section, such as `score_threshold=0.3` or `views="flips"`.
    """
    overrides = [*overrides, *(f"predict.{key}={value}" for key, value in options.items())]
    return _open(Workdir(workdir), step, overrides, trust_code)[0]


def load_for(
    command: str, workdir: Path, step: int | str | None, overrides: Sequence[str], trust_code: bool = False
) -> tuple[Detector, Origin]:
    """`load`, with the origin of the files that a command writes with this detector."""
    detector, ids = _open(Workdir(workdir), step, overrides, trust_code)
    return detector, Origin(command, workdir, ids)


@naming_missing_packages()
def _open(
    workdir: Workdir, step: int | str | None, overrides: Sequence[str], trust_code: bool
) -> tuple[Detector, tuple[str, ...]]:
    config = read_config(workdir, overrides, trust_code)
    detector, ids = (_open_onnx if workdir.onnx.exists() else _open_weights)(workdir, config, step)
    detector.min_scores = read_min_scores(workdir, ids[0], detector.step or 0)
    return detector, ids


def _open_weights(workdir: Workdir, config: ConfigDict, step: int | str | None) -> tuple[Detector, tuple[str, ...]]:
    from jaxrot.checkpoints.exports import model_ids
    from jaxrot.checkpoints.saved_steps import restore_variables
    from jaxrot.devices.compilation_cache import enable_compilation_cache
    from jaxrot.inference.detector import Detector

    enable_compilation_cache()
    variables, restored_step = restore_variables(workdir, step)
    return Detector(config, variables, step=restored_step), model_ids(workdir, variables)


def _open_onnx(workdir: Workdir, config: ConfigDict, step: int | str | None) -> tuple[Detector, tuple[str, ...]]:
    from jaxrot.inference.detector import Detector
    from jaxrot.inference.onnx.manifest import Manifest
    from jaxrot.inference.onnx.network import OnnxNetwork

    manifest = Manifest.read(workdir)
    workdir.check_exported_step(step, manifest.step)
    network = OnnxNetwork(workdir, manifest, config.predict.score_threshold)
    detector = Detector(config, None, step=manifest.step, network=network, horizontal=manifest.horizontal)
    return detector, tuple(manifest.ids)


def read_config(workdir: str | os.PathLike, overrides: Sequence[str] = (), trust_code: bool = False) -> ConfigDict:
    """A work directory's config with the overrides that a trained model can take. Shipped parts import no JAX here."""
    folder = Workdir(workdir)
    is_onnx = folder.onnx.exists()  # Its graphs hold all that a user's parts do, so their code is never run.
    config = folder.read_config() if is_onnx else folder.open_config(trust_code)
    adjustable = [*ADJUSTABLE, *(() if is_onnx else adjustable_keys(config))]
    for key in (override.partition("=")[0] for override in overrides):
        if is_onnx and key.startswith("model."):
            raise InputError(f"{key} is built into the graphs in {folder.path}. Set it when you export their run.")
        if not key.startswith("predict.") and key not in adjustable:
            raise InputError(f"{key} cannot be set for a trained model. These can: predict.*, {', '.join(adjustable)}.")
    apply_overrides(config, overrides)
    if is_onnx and overrides:
        from jaxrot.inference.onnx.network import check_overrides

        check_overrides(folder, config)
    return config
