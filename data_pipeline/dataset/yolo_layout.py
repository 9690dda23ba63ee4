"""A YOLO dataset's data.yaml: where each split's images are."""

import logging
from pathlib import Path
from typing import Any

from data_pipeline.dataset.class_lists import load
from data_pipeline.dataset.label_files import SPLIT_NAMES, SplitFiles, is_image, is_label, list_files, pair_files
from data_pipeline.errors import InputError
from data_pipeline.labels.formats import is_dota_folder
from data_pipeline.labels.objects import read_list
from data_pipeline.labels.vector_files import VECTOR_SUFFIXES, is_area_name
from data_pipeline.problems import Problems

logger = logging.getLogger(__name__)

_SUFFIXES = (".yaml", ".yml")
_NULLS = ("", "~", "null", "None")


def find_data_yaml(root: Path) -> Path | None:
    """`root` itself, or the data.yaml in it, or else the one YAML file in it that has class names."""
    if not root.is_dir():
        return root if root.suffix.lower() in _SUFFIXES else None
    files = sorted(path for path in root.iterdir() if path.suffix.lower() in _SUFFIXES and path.name[0] != ".")
    found = [path for path in files if path.stem.lower() == "data"] or [p for p in files if _names_classes(p)]
    if len(found) > 1:
        raise InputError(f"{root}: both {found[0].name} and {found[1].name} describe it. Give one as --data.")
    return next(iter(found), None)


def _names_classes(path: Path) -> bool:
    return "names" in (content := load(path)) or {"nc", "train"} <= content.keys()


def read_data_yaml(path: Path) -> dict[str, SplitFiles]:
    """The splits that the file names and that exist."""
    content = load(path)
    splits = {}
    base = content.get("path", "")
    for name, entries in _split_entries(content).items():
        if not all(isinstance(entry, str) for entry in (base, *entries)):
            raise InputError(f"{path}: `path` must be one path, and `{name}` a path or a list of paths. Mend them.")
        places = {entry: _locate(entry, path.parent, base) for entry in entries if entry not in _NULLS}
        if missing := [entry for entry, place in places.items() if place is None]:
            message = f"{path}: `{name}` names {missing[0]}, which is not found."
            if name in ("train", "val"):  # exporters name a test split whether or not they write one
                raise InputError(f"{message} Give its path from this file's folder.")
            logger.info("%s", message)
        elif places:
            splits[name] = _split_files([place for place in places.values() if place])
    return splits


def _split_entries(content: dict[str, Any]) -> dict[str, list[Any]]:
    """Each split's paths. Any key that names images is a split: CVAT writes `Night: Night.txt` for such a subset."""
    entries: dict[str, list[Any]] = {}
    for key, name in SPLIT_NAMES.items():
        if key in content:
            entries.setdefault(name, []).extend(content[key] if isinstance(content[key], list) else [content[key]])
    for key, value in content.items() if entries else ():
        if key not in (*SPLIT_NAMES, "path", "names", "download") and isinstance(value, str):
            if value.lower() == f"{key}.txt":
                entries[Path(value).stem] = [value]
            elif "images" in Path(value.lower()).parts:
                entries[key] = [value]
    return entries


def _locate(entry: str, folder: Path, base: str = "") -> Path | None:
    """Where a path points. Paths go stale when a dataset is moved, so their ends are tried in `folder` too."""
    path = Path(entry.replace("\\", "/"))
    parts = [part for part in path.parts[path.is_absolute() :] if part != ".."]
    # A shorter tail than `images/train` could be some other folder of the split's name.
    tails = [folder.joinpath(*parts[start:]) for start in range(max(1, len(parts) - 1))]
    return next((place for place in (folder / path, *tails, folder / base / path) if place.exists()), None)


def _split_files(places: list[Path]) -> SplitFiles:
    """`places` are folders of images, or text files that list images."""
    images: list[Path] = []
    problems = Problems()
    for place in places:
        if place.is_dir():
            images += filter(is_image, list_files(place))
            continue
        for line, entry in read_list(place):
            if image := _locate(entry, place.parent):
                images.append(image)
            else:
                problems.error("missing image", place, line, f"{entry} is not found. Add it, or delete the line.")
    folders = {twin for folder in {image.parent for image in images} for twin in _label_folders(folder)}
    labels = sorted(path for folder in folders for path in folder.glob("[!.]*") if is_label(path))
    labels = [path for path in labels if path.suffix.lower() not in VECTOR_SUFFIXES or not is_area_name(path.stem)]
    split = pair_files(list(dict.fromkeys(images)), labels, report_orphans=all(place.is_dir() for place in places))
    split.problems.found += problems.found
    return split


def _label_folders(folder: Path) -> list[Path]:
    """Where labels may be: beside the images, or with `labels` or `labelTxt` for the path's last `images`."""
    for parent in (folder, *folder.parents):
        if parent.name.lower() == "images":
            twins = [p for p in parent.parent.iterdir() if p.name.lower() == "labels" or is_dota_folder(p.name)]
            return [folder, *(twin / folder.relative_to(parent) for twin in twins)]
    return [folder]
