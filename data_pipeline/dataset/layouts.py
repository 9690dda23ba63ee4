"""Which files form which split: as a data.yaml says, or lists in ImageSets, or else the folders' names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from data_pipeline.dataset.dota_versions import choose_version, folder_version
from data_pipeline.dataset.label_files import (
    IMAGE_FORMATS,
    SPLIT_NAMES,
    SplitFiles,
    is_image,
    is_label,
    list_files,
    name_key,
    pair_files,
)
from data_pipeline.dataset.yolo_layout import find_data_yaml, read_data_yaml
from data_pipeline.errors import InputError
from data_pipeline.labels.formats import GEOJSON_SUFFIXES
from data_pipeline.labels.objects import caseless, read_list

UNSPLIT = "all"

_IMAGE_FOLDER = re.compile(r"images|allimages|jpegimages.*", re.IGNORECASE)


@dataclass
class Layout:
    """A dataset's files. Those of a folder without splits are under the one name `UNSPLIT`."""

    root: Path  # the dataset's folder
    splits: dict[str, SplitFiles]
    aliases: dict[str, str] = field(default_factory=dict)  # other names that a split answers to
    yolo_names: dict[int, str] = field(default_factory=dict)
    dota_version: str = ""  # as the folders' names give it
    other_versions: list[Path] = field(default_factory=list)  # label files that are passed over for that one's


def find_layout(root: Path, wanted: Sequence[str] = (), dota_version: str = "") -> Layout:
    """Recognises a dataset folder from its files' names. `root` may also be a data.yaml.

    A folder directly under `root` that has a `wanted` name is a split, however unusual the name. Of several versions of
    DOTA's labels, `dota_version` is taken.
    """
    if not root.exists():
        raise InputError(f"{root}: there is no such folder. Name the dataset's folder with --data.")
    names: dict[int, str] = {}
    if description := find_data_yaml(root):
        names, splits = read_data_yaml(description)
        root = description.parent
        if splits:
            splits = {UNSPLIT: splits["train"]} if list(splits) == ["train"] else splits
            return Layout(root, splits, yolo_names=names, dota_version=folder_version(root))
    if not root.is_dir():
        raise InputError(f"{root}: this is a file. Name the dataset's folder with --data, unpacked.")

    files = list_files(root)
    lists = {
        SPLIT_NAMES[path.stem.lower()]: path
        for path in sorted(files, key=lambda path: path.parent.name.lower() == "main")  # VOC's lists for detection win
        if path.stem.lower() in SPLIT_NAMES and "imagesets" in _folders(path, root)
    }
    # HRSC2016 ships each image twice: in FullDataSet, which its lists refer to, and in Train or Test.
    full = {path for path in files if "fulldataset" in _folders(path, root)}
    if full and (lists or any(is_image(path) for path in files if path not in full)):
        files = [path for path in files if (path in full) == bool(lists)]
    all_labels = [path for path in files if is_label(path)]
    images = _find_images(files, all_labels, root)
    labels, version = choose_version(all_labels, root, dota_version)
    splits = _listed_splits(lists, images, labels) if lists else _folder_splits(root, images, labels, wanted)

    aliases = {}
    is_hrsc = any("allimages" in _folders(image, root) for image in images[:1])
    if "trainval" in splits and (is_hrsc or not {"train", "val"} <= splits.keys()):
        splits["train"], aliases["trainval"] = splits.pop("trainval"), "train"
    if (aliases or is_hrsc) and "test" in splits and splits["test"].is_labelled and (is_hrsc or "val" not in splits):
        splits["val"], aliases["test"] = splits.pop("test"), "val"
    order = sorted(splits, key=lambda name: (name != "train", name != "val", name))
    other_versions = sorted(set(all_labels) - set(labels))
    return Layout(root, {name: splits[name] for name in order}, aliases, names, version, other_versions)


def named_split(path: Path, root: Path, by_name: bool = False) -> str | None:
    """The split that a file's folders name; or else, `by_name`, a word of its own name, as in `instances_val.json`."""
    words = _folders(path, root) + (re.split(r"[^a-z]+", path.stem.lower()) if by_name else [])
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


def _folders(path: Path, root: Path) -> list[str]:
    return [part.lower() for part in path.parts[len(root.parts) : -1]]


def _find_images(files: Sequence[Path], labels: Sequence[Path], root: Path) -> list[Path]:
    """Where there are image folders, pictures elsewhere are masks or illustrations.

    They count all the same if they have labels, or are the only images of their split.
    """
    images = [path for path in files if is_image(path)]
    if not images:
        raise InputError(
            f"{root}: found no images ({IMAGE_FORMATS}). Name the folder that holds the images "
            "and their labels, such as train/images and train/labelTxt; unpack any archives in it."
        )
    filed = [path for path in images if any(map(_IMAGE_FOLDER.fullmatch, _folders(path, root)))]
    if not filed:
        return images
    taken, labelled = set(map(name_key, filed)), set(map(name_key, labels))
    served = {None, *(named_split(path, root) for path in filed)}
    others = [path for path in images if name_key(path) not in taken]
    return sorted([*filed, *(p for p in others if name_key(p) in labelled or named_split(p, root) not in served)])


def _folder_splits(
    root: Path, images: Sequence[Path], labels: Sequence[Path], wanted: Sequence[str]
) -> dict[str, SplitFiles]:
    # Beside splits with the usual names, a folder with images of its own is a split under its own name.
    tops = {path.parts[len(root.parts)] for path in images if _folders(path, root) and not named_split(path, root)}
    is_split = any(named_split(path, root) for path in images) or not tops.isdisjoint(wanted)

    def split_of(path: Path) -> str | None:
        top = path.parts[len(root.parts)]
        return (named_split(path, root) or (top if top in tops else None)) if is_split else UNSPLIT

    grouped: dict[str | None, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for kind, paths in enumerate((images, labels)):
        for path in paths:
            grouped[split_of(path)][kind].append(path)
    stray_images, common_labels = grouped.pop(None, ([], []))
    all_names = set(map(name_key, images))
    splits = {}
    for name, (own_images, own_labels) in grouped.items():
        # Labels outside every split serve them all.
        unlabelled = set(map(name_key, own_images)) - set(map(name_key, own_labels))
        common = [
            label
            for label in common_labels
            if name_key(label) in unlabelled or (name_key(label) not in all_names and not own_labels)
        ]
        if name not in ("train", "val") and not any(name_key(label) in unlabelled for label in common):
            common = [label for label in common if label.suffix.lower() in GEOJSON_SUFFIXES]
        splits[str(name)] = pair_files(own_images, own_labels + common)
    for image in stray_images:
        message = "it is in no split, so it is not used. Move it into one."
        next(iter(splits.values())).problems.warning("image in no split", image, None, message)
    return {name: split for name, split in splits.items() if split.labels or split.problems.found}


def _listed_splits(lists: dict[str, Path], images: Sequence[Path], labels: Sequence[Path]) -> dict[str, SplitFiles]:
    by_name = defaultdict(list)
    for image in images:
        by_name[name_key(image)].append(image)
    splits = {}
    listed: set[Path] = set()
    for name, path in lists.items():
        entries = {
            name_key(Path(entry)) if is_image(Path(entry)) else caseless(entry): (line, entry)
            for line, entry in read_list(path)
        }
        split = pair_files([image for key in entries for image in by_name.get(key, ())], labels, report_orphans=False)
        for line, entry in (entries[key] for key in entries.keys() - by_name.keys()):
            split.problems.error(
                "missing image", path, line, f"no image is named {entry!r}. Add it, or delete the line."
            )
        splits[name] = split
        listed.update(split.labels)
    if unlisted := [image for image in images if image not in listed]:
        message = f"{len(unlisted):,} image(s), such as {unlisted[0].name}, are in no list here, so they are not used."
        for split in splits.values():
            split.problems.warning("image in no split", path.parent, None, message)
    return splits
