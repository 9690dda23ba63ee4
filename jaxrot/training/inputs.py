"""What a run is trained from, besides its config: recorded in run.json, and compared whenever it goes on."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.areas import region_texts
from data_pipeline.dataset import Dataset, Scene, fingerprint
from data_pipeline.errors import InputError
from data_pipeline.files import file_hash
from data_pipeline.labels.objects import NO_OBJECTS
from data_pipeline.scene import content_key
from jaxrot.checkpoints.exports import run_id
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.code_record import changed_code, code_record
from jaxrot.training.resume import start_anew

logger = logging.getLogger(__name__)

_DIGITS = 16  # of a hash
_LISTED = 5  # scenes in one line of a refusal


class _Seen(NamedTuple):
    """A scene's name, and hashes of its image and its labels."""

    name: str
    image: str
    labels: str


def training_scenes(config: ConfigDict, dataset: Dataset) -> list[Scene]:
    return [scene for split in config.data.train_splits for scene in dataset.splits[split]]


def check_same_inputs(workdir: Workdir, config: ConfigDict, dataset: Dataset) -> None:
    """Refuses to go on with a run whose training images, their labels or the code of its parts have changed."""
    if not any(workdir.steps()):  # Step 0 is imported weights, and no run.
        return
    saved, scenes = workdir.read_run(), training_scenes(config, dataset)
    if "scenes" in saved:
        changes = _scene_changes([_Seen(*scene) for scene in saved["scenes"]], list(map(_describe, scenes)))
        changes += changed_code(saved.get("code", {}), code_record(config))
    else:
        known = workdir.trained_on()
        changes = _lines({"new or changed images": [s.name for s in scenes if known and fingerprint(s) not in known]})
        if not changes:
            logger.warning(
                "%s has no record of its labels or its loss's code. They are taken to be the same, and recorded now.",
                workdir.path,
            )
    if changes:
        lines = "".join(f"  {change}\n" for change in changes)
        raise InputError(
            f"{workdir.path} holds a run that was trained from other inputs:\n{lines}"
            f"Put them back to resume. {start_anew(workdir)}"
        )


def check_same_start(workdir: Workdir, config: ConfigDict) -> None:
    """Refuses a config that names other starting weights than the run had, under the same name."""
    if not workdir.steps():
        return
    saved, now = workdir.read_run().get("start", {}), _start(config)
    if changed := [path for path in now if saved.get(path, now[path]) != now[path]]:
        raise InputError(
            f"{workdir.path} holds a run that started from other weights than {changed[0]} has now. To resume it all "
            f"the same, leave --config out: `jaxrot train --workdir={workdir.path}`. {start_anew(workdir)}"
        )


def record_inputs(workdir: Workdir, config: ConfigDict, dataset: Dataset) -> None:
    """Writes the record. Scores on other validation scenes do not compare with those to come, so they are set aside."""
    scored = sorted(_describe(scene)[1:] for scene in dataset.splits[config.data.eval_split])
    validation = _hash(json.dumps(scored).encode())
    if not workdir.steps():
        workdir.write_config(config)  # first: it shows that the folder is a work directory
        workdir.update_run(start=_start(config))
    elif workdir.read_run().get("validation", validation) != validation and workdir.validation.exists():
        logger.info(
            "The split `%s` has changed. The scores so far move to %s, and the best checkpoint is chosen anew.",
            config.data.eval_split,
            workdir.earlier_validation,
        )
        workdir.retire_validation()
    workdir.update_run(
        data=str(dataset.root.resolve()),
        code=code_record(config),
        validation=validation,
        scenes=list(map(_describe, training_scenes(config, dataset))),
    )


def _start(config: ConfigDict) -> dict[str, str]:
    """What tells the run or the file that a config starts from, by its path. Empty if that is not there to tell."""
    if source := config.train.init_from:
        return {source: run} if (run := run_id(Workdir(source))) else {}
    weights = config.model.backbone.weights
    return {weights: file_hash(path)} if (path := Path(weights).expanduser()).is_file() else {}


def _describe(scene: Scene) -> _Seen:
    """The labels' hash does not depend on their order, nor on how their file is laid out."""
    objects = scene.objects or NO_OBJECTS
    corners = np.rint(objects.quads * 100).astype(int).tolist()
    rows = sorted(zip(objects.names, corners, objects.difficult.tolist(), strict=True)) + region_texts(scene)
    return _Seen(scene.name, content_key(scene)[:_DIGITS], _hash(json.dumps(rows).encode()))


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


def _scene_changes(before: Sequence[_Seen], now: Sequence[_Seen]) -> list[str]:
    """A scene that has only been renamed is the same."""
    old, new = (Counter(scene[1:] for scene in scenes) for scenes in (before, now))
    only_old, only_new = old - new, new - old
    gone, come = [s for s in before if s[1:] in only_old], [s for s in now if s[1:] in only_new]
    images, names = {scene.image for scene in gone}, {scene.name for scene in gone}
    kept = {part for scene in come for part in (scene.name, scene.image)}
    return _lines(
        {
            "changed labels": [s.name for s in come if s.image in images],
            "changed images": [s.name for s in come if s.image not in images and s.name in names],
            "new images": [s.name for s in come if s.image not in images and s.name not in names],
            "missing images": [s.name for s in gone if s.image not in kept and s.name not in kept],
        }
    )


def _lines(scenes: dict[str, list[str]]) -> list[str]:
    return [
        f"{kind} ({len(names):,}): {', '.join(names[:_LISTED])}{', ...' * (len(names) > _LISTED)}"
        for kind, names in scenes.items()
        if names
    ]
