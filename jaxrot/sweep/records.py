"""sweep.json in a run's folder: what the run was asked to be, and its scores once it has finished."""

import hashlib
import json
from typing import Any

from data_pipeline.areas import region_texts
from data_pipeline.dataset import Dataset
from data_pipeline.errors import InputError
from data_pipeline.files import read_json, replace_text
from data_pipeline.scene import content_key
from jaxrot.checkpoints.workdir import FORMAT_VERSION
from jaxrot.config.code_record import changed_code, code_record
from jaxrot.config.labels import LABEL_KEYS
from jaxrot.config.stored import config_from_dict, config_to_dict, differences
from jaxrot.sweep.plan import Run

_FILE = "sweep.json"
_SCORES = ("ap50", "ap75", "map", "ap_by_iou", "ap_by_iou_all_point", "split", "scenes", "step", "warnings")
COSTS = ("parameters", "scene_seconds")  # among the scores, but for sweeps that were run before these were measured
# These change no figure. A sweep is stricter than `train`: an extended run is not one of the longer schedule.
_FREE_KEYS = ("train.checkpoint_every", "train.keep_checkpoints", "train.max_non_finite", "model.backbone.remat")


def data_digest(dataset: Dataset) -> str:
    """A hash of the images and labels of each split, wherever the folder lies."""
    digest = hashlib.sha256()
    for split, scenes in sorted(dataset.splits.items()):
        for scene in scenes:
            objects = scene.objects
            labels = objects and [objects.quads.tolist(), list(objects.names), objects.difficult.tolist()]
            digest.update(json.dumps([split, content_key(scene), labels or None, *region_texts(scene)]).encode())
    return digest.hexdigest()


def write_record(
    run: Run, data: str, code: dict[str, str], finished: bool = False, metrics: dict[str, Any] | None = None
) -> None:
    """`metrics` is None until the run has `finished`, and then too if its split has no labels.

    `code` is the `code_record` that it began with.
    """
    scores = None
    if metrics and metrics["ap50"] is not None:
        scores = {key: metrics.get(key) for key in (*_SCORES, *COSTS)}
    record = {"format_version": FORMAT_VERSION, "finished": finished, "scores": scores, "data": data, "code": code}
    replace_text(
        run.workdir.path / _FILE, json.dumps({**record, "config": config_to_dict(run.config)}, indent=1) + "\n"
    )


def read_record(run: Run) -> dict[str, Any]:
    """The record, or that of a run that has not begun."""
    path = run.workdir.path / _FILE
    return read_json(path) if path.exists() else {"finished": False, "scores": None}


def check_record(run: Run, data: str) -> None:
    """Refuses a folder whose run is not this one, as its figures would enter the table under the wrong name."""
    record = read_record(run)
    if not (record["finished"] or run.workdir.steps()):
        return
    if "config" not in record:
        changes = ["  it was not started by a sweep"]
    else:
        changed = differences(config_from_dict(record["config"], record["format_version"]), run.config)
        free = (*_FREE_KEYS, *LABEL_KEYS)  # A change in how the labels are read shows in them.
        changes = [f"  {key}: was {old!r}, is now {new!r}" for key, (old, new) in changed.items() if key not in free]
        changes += ["  the images or labels have changed"] * (record["data"] != data)
        changes += [f"  {line}" for line in changed_code(record.get("code", {}), code_record(run.config))]
    if changes:
        remedy = "Put these back, give another --workdir, or delete that folder to train it again."
        raise InputError("\n".join([f"{run.workdir.path} holds another run than {str(run)!r}:", *changes, remedy]))
