"""Which files form which split: as a data.yaml says, or lists in ImageSets, or else the folders' names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from data_pipeline.errors import InputError
from data_pipeline.labels.formats import GEOJSON_SUFFIXES
from data_pipeline.labels.objects import class_key, read_list
from data_pipeline.pairing import SplitFiles, is_image, is_label, list_files, name_key, pair_files
from data_pipeline.yolo_layout import find_data_yaml, read_data_yaml

UNSPLIT = "all"

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **{name: name for name in ("trainval", "test-dev", "test-challenge")},
}
_IMAGE_FOLDER = re.compile(r"images|allimages|jpegimages.*", re.IGNORECASE)


@dataclass
class Layout:
    """A dataset's files. Those of a folder without splits are under the one name `UNSPLIT`."""

    splits: dict[str, SplitFiles]
    aliases: dict[str, str] = field(default_factory=dict)  # other names that a split answers to
    yolo_names: dict[int, str] = field(default_factory=dict)


def find_layout(root: Path, wanted: Sequence[str] = ()) -> Layout:
    """Recognises a dataset folder from its files' names. `root` may also be a data.yaml.

    A folder directly under `root` that has a `wanted` name is a split, however unusual the name.
    """
    if not root.exists():
        raise InputError(f"{root}: there is no such folder. Name the dataset's folder with --data.")
    names: dict[int, str] = {}
    if description := find_data_yaml(root):
        names, splits = read_data_yaml(description)
        if splits:
            return Layout({UNSPLIT: splits["train"]} if list(splits) == ["train"] else splits, yolo_names=names)
        root = description.parent
    if not root.is_dir():
        raise InputError(f"{root}: this is a file. Name the dataset's folder with --data, unpacked.")

    files = list_files(root)
    lists = {
        _SPLIT_NAMES[path.stem.lower()]: path
        for path in files
        if path.stem.lower() in _SPLIT_NAMES and "imagesets" in _folders(path, root)
    }
    # HRSC2016 ships each image twice: in FullDataSet, which its lists refer to, and in Train or Test.
    full = {path for path in files if "fulldataset" in _folders(path, root)}
    if full and (lists or any(is_image(path) for path in files if path not in full)):
        files = [path for path in files if (path in full) == bool(lists)]
    images = _find_images(files, root)
    labels = [path for path in files if is_label(path)]
    splits = _listed_splits(lists, images, labels) if lists else _folder_splits(root, images, labels, wanted)

    aliases = {}
    is_hrsc = any("allimages" in _folders(image, root) for image in images[:1])
    if "trainval" in splits and (is_hrsc or not {"train", "val"} <= splits.keys()):
        splits["train"], aliases["trainval"] = splits.pop("trainval"), "train"
    if (aliases or is_hrsc) and "test" in splits and splits["test"].is_labelled and (is_hrsc or "val" not in splits):
        splits["val"], aliases["test"] = splits.pop("test"), "val"
    order = sorted(splits, key=lambda name: (name != "train", name != "val", name))
    return Layout({name: splits[name] for name in order}, aliases, names)


def _folders(path: Path, root: Path) -> list[str]:
    return [part.lower() for part in path.parts[len(root.parts) : -1]]


def _find_images(files: Sequence[Path], root: Path) -> list[Path]:
    """Where there are image folders, pictures elsewhere are masks or illustrations, unless they have labels."""
    images = [path for path in files if is_image(path)]
    if not images:
        raise InputError(
            f"{root}: found no images (PNG, JPEG, BMP, TIFF or JPEG 2000). Name the folder that holds the images "
            "and their labels, such as train/images and train/labelTxt; unpack any archives in it."
        )
    filed = [path for path in images if any(map(_IMAGE_FOLDER.fullmatch, _folders(path, root)))]
    if not filed:
        return images
    unclaimed = {name_key(path) for path in files if is_label(path)} - set(map(name_key, filed))
    return sorted({*filed, *(path for path in images if name_key(path) in unclaimed)})


def _folder_splits(
    root: Path, images: Sequence[Path], labels: Sequence[Path], wanted: Sequence[str]
) -> dict[str, SplitFiles]:
    def named_split(path: Path) -> str | None:
        return next((_SPLIT_NAMES[part] for part in _folders(path, root) if part in _SPLIT_NAMES), None)

    # Beside splits with the usual names, a folder with images of its own is a split under its own name.
    tops = {path.parts[len(root.parts)] for path in images if _folders(path, root) and not named_split(path)}
    is_split = any(map(named_split, images)) or not tops.isdisjoint(wanted)

    def split_of(path: Path) -> str | None:
        top = path.parts[len(root.parts)]
        return (named_split(path) or (top if top in tops else None)) if is_split else UNSPLIT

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
            name_key(Path(entry)) if is_image(Path(entry)) else class_key(entry): (line, entry)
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
