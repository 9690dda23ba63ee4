"""From a work directory to an export: a small folder that holds only what prediction needs."""

import hashlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.checkpoints.min_scores import read_min_scores, write_min_scores
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.parts import head_config
from jaxrot.inference.loading import read_config
from jaxrot.inference.onnx.manifest import MODEL, Manifest
from jaxrot.outputs import Origin, Outputs

logger = logging.getLogger(__name__)


def export(
    workdir: Path,
    out: Path,
    step: int | str | None = None,
    overrides: Sequence[str] = (),
    trust_code: bool = False,
    onnx: bool = False,
) -> None:
    """Writes the weights or their ONNX graphs into `out`, with the config, the score cuts and the training scenes."""
    source, target = Workdir(workdir), Workdir(out)
    source.check_has_weights()
    config = read_config(workdir, overrides, trust_code)
    if target.checkpoints.exists() or target.log.exists():
        raise InputError(f"{out} holds a run, which an export would replace. Give another --out.")

    from jaxrot.checkpoints.exports import export_variables, model_ids, run_id
    from jaxrot.checkpoints.saved_steps import restore_variables

    variables, step = restore_variables(source, step)
    ids = model_ids(source, variables)
    min_scores = read_min_scores(source, ids[0], step)
    if onnx:
        outputs = Outputs(target.path, Origin("export", source.path, ids))
        _check_free(target, target.onnx.exists() and not outputs.objection(target.onnx.name))
        config.model.dtype = "float32"
        _write_graphs(outputs, config, variables, step, min_scores)
    else:
        _check_free(target, _is_export_of(target, source))
        export_variables(target, variables, step, run_id(source))
        logger.info("Exported %.1f MB of weights to %s", target.weights.stat().st_size / 1e6, out)
    target.write_trained_on(source.trained_on())
    write_min_scores(target, ids[0], step, min_scores, alone=True)
    target.write_config(config, code=not onnx)  # last: a folder with a config is a whole one


def _write_graphs(outputs: Outputs, config: ConfigDict, variables: dict, step: int, min_scores: dict) -> None:
    from jaxrot.inference.onnx.graphs import build_graphs
    from jaxrot.inference.onnx.session import open_session

    outputs.check([MODEL])
    shapes, files = build_graphs(config, variables, min_scores)
    open_session(files[MODEL])  # so that a graph that onnxruntime cannot run fails here, and not where it is deployed
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest = Manifest(step, list(outputs.origin.ids), head_config(config).horizontal, list(shapes), hashes)
    contents = files | {Workdir(outputs.folder).onnx.name: manifest.text().encode()}
    outputs.write(contents, removed=set(outputs.names()) - set(contents))
    logger.info("Exported %.1f MB of ONNX graphs to %s", sum(map(len, files.values())) / 1e6, outputs.folder)


def _check_free(target: Workdir, is_own: bool) -> None:
    """Only an export that `is_own`, of the same model in the same format, is replaced."""
    written = (target.weights, target.onnx, target.config, target.scenes, target.min_scores, *target.code_folders())
    if (present := [path for path in written if os.path.lexists(path)]) and not is_own:
        raise InputError(
            f"{present[0]} is not from an export of this model in this format, and would be replaced. "
            "Move or delete it, or give another --out."
        )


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
