"""Which version of DOTA a folder's labels are, and the choice between versions that were unpacked together."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from data_pipeline.dataset.label_files import SPLIT_NAMES, name_key
from data_pipeline.errors import InputError
from data_pipeline.labels.formats import is_dota_folder

_FIRST = "dota-v1.0"  # whose labels ship in a plain `labelTxt`
_VERSION = re.compile(r"(?:dota|labeltxt)[-_ .]*v?(1[._]0|1[._]5|2[._]0)(?!\d)", re.IGNORECASE)


class ChosenLabels(NamedTuple):
    """A dataset's label files, without those of other versions."""

    files: list[Path]
    version: str  # as the folders' names give it, such as "dota-v1.5"; empty if they do not


def choose_version(labels: Sequence[Path], root: Path, wanted: str) -> ChosenLabels:
    """Of several versions under `root`, the `wanted` one; if that is empty, the latest."""
    versions = {label: _version_in(label.parts[len(root.parts) : -1]) for label in labels}
    named = set(versions.values()) - {""}
    if not named:
        return ChosenLabels(list(labels), folder_version(root))
    scenes = {name_key(label) for label in labels if versions[label] and label.suffix.lower() == ".txt"}
    plain = {label for label in labels if not versions[label] and is_dota_folder(label.parent.name)}
    has_plain_version = not scenes.isdisjoint(map(name_key, plain))

    if wanted in named:
        version = wanted
    elif not wanted or (len(named) == 1 and not has_plain_version):
        version = max(named)
    elif has_plain_version and (wanted == _FIRST or named == {_FIRST}):
        version = ""
    else:
        raise InputError(
            f"{root} holds several versions of DOTA's labels, and none is named as {wanted}'s. Add those, or choose "
            f"with --config.data.protocol={max(named)} (for `score`, --protocol)."
        )
    others = {label for label in labels if versions[label] not in ("", version)}
    others |= plain if version and has_plain_version else set()
    spares = (label for label in labels if not versions[label] and label.parent.name.lower().startswith("labeltxt"))
    others |= {label for label in spares if version and name_key(label) in scenes}  # such as `labelTxt_old`
    return ChosenLabels([label for label in labels if label not in others], version)


def folder_version(folder: Path) -> str:
    """The version in a folder's name, or in that of the dataset whose split or `labelTxt` it is."""
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 - a link's own name counts, which `resolve` would lose
    if version := _version_in([folder.resolve().name, folder.name]):
        return version
    is_only_labels = is_dota_folder(folder.name) and not _version_in([path.name for path in folder.parent.iterdir()])
    return folder_version(folder.parent) if is_only_labels or folder.name.lower() in SPLIT_NAMES else ""


def _version_in(folders: Sequence[str]) -> str:
    """That of the innermost folder that names one."""
    found = next(filter(None, map(_VERSION.search, reversed(folders))), None)
    return f"dota-v{found[1].replace('_', '.')}" if found else ""
