"""From a work directory to a detector, or to an export."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.checkpoints.min_scores import read_min_scores, write_min_scores
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.loading import apply_overrides
from jaxrot.config.parts import adjustable_keys
from jaxrot.outputs import Origin

if TYPE_CHECKING:
    from jaxrot.inference.detector import Detector

logger = logging.getLogger(__name__)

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
    "data.min_label_score",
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


def _open(
    workdir: Workdir, step: int | str | None, overrides: Sequence[str], trust_code: bool
) -> tuple[Detector, tuple[str, ...]]:
    config = read_config(workdir, overrides, trust_code)

    from jaxrot.checkpoints.exports import model_ids
    from jaxrot.checkpoints.saved_steps import restore_variables
    from jaxrot.devices.compilation_cache import enable_compilation_cache
    from jaxrot.inference.detector import Detector

    enable_compilation_cache()
    variables, restored_step = restore_variables(workdir, step)
    detector, ids = Detector(config, variables, step=restored_step), model_ids(workdir, variables)
    detector.min_scores = read_min_scores(workdir, ids[0], restored_step)
    return detector, ids


def read_config(workdir: str | os.PathLike, overrides: Sequence[str] = (), trust_code: bool = False) -> ConfigDict:
    """A work directory's config with the overrides that a trained model can take. Shipped parts import no JAX here."""
    config = Workdir(workdir).open_config(trust_code)
    adjustable = [*ADJUSTABLE, *adjustable_keys(config)]
    for key in (override.partition("=")[0] for override in overrides):
        if not key.startswith("predict.") and key not in adjustable:
            raise InputError(f"{key} cannot be set for a trained model. These can: predict.*, {', '.join(adjustable)}.")
    apply_overrides(config, overrides)
    return config


def export(
    workdir: Path, out: Path, step: int | str | None = None, overrides: Sequence[str] = (), trust_code: bool = False
) -> None:
    """Writes what prediction needs, and the record of the training scenes, into `out`."""
    source, target = Workdir(workdir), Workdir(out)
    config = read_config(workdir, overrides, trust_code)
    if target.checkpoints.exists() or target.log.exists():
        raise InputError(f"{out} holds a run, which an export would replace. Give another --out.")

    from jaxrot.checkpoints.exports import export_variables, run_id, weights_hash
    from jaxrot.checkpoints.saved_steps import restore_variables

    variables, restored_step = restore_variables(source, step)
    written = (target.weights, target.config, target.scenes, target.min_scores, *target.code_folders())
    present = [path for path in written if os.path.lexists(path)]
    if present and not _is_export_of(target, source):
        raise InputError(
            f"{present[0]} is not from an export of this model, and would be replaced. "
            "Move or delete it, or give another --out."
        )
    export_variables(target, variables, restored_step, run_id(source))
    target.write_trained_on(source.trained_on())
    weights = weights_hash(variables)
    write_min_scores(target, weights, restored_step, read_min_scores(source, weights, restored_step), alone=True)
    target.write_config(config)  # last: a folder with a config is a whole one
    logger.info("Exported %.1f MB of weights to %s", target.weights.stat().st_size / 1e6, out)


def _is_export_of(target: Workdir, source: Workdir) -> bool:
    """Whether `target` holds weights of the run that `source` is from, or weights that `source` has too."""
    from jaxrot.checkpoints.exports import read_export, read_metadata, run_id, weights_hash
    from jaxrot.checkpoints.saved_steps import restore_variables

    try:
        if not target.weights.is_file():
            return False
        if run_id(source) and run_id(source) == run_id(target):
            return True
        metadata = read_metadata(target)
        held = metadata.get("sha256") or weights_hash(read_export(target)[0])
        return held == weights_hash(restore_variables(source, int(metadata.get("step", 0)))[0])
    except InputError:  # It is damaged past telling, or the source has no such step.
        return False
