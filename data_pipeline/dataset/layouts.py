"""Which files form which split: as a data.yaml says, or lists in ImageSets, or catalogues, or the folders' names."""

import re
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from data_pipeline.dataset.areas import Areas
from data_pipeline.dataset.catalogues import Claims, claim_images, read_catalogues, written_path
from data_pipeline.dataset.class_lists import yolo_folders
from data_pipeline.dataset.dota_versions import choose_version, folder_version
from data_pipeline.dataset.image_sets import find_lists, listed_splits, without_spares
from data_pipeline.dataset.label_files import (
    IMAGE_FORMATS,
    SplitFiles,
    folders_of,
    is_image,
    is_label,
    list_files,
    name_key,
    named_split,
    pair_files,
)
from data_pipeline.dataset.shared_layers import find_shared, share
from data_pipeline.dataset.yolo_layout import find_data_yaml, read_data_yaml
from data_pipeline.errors import InputError
from data_pipeline.labels.entries import Entry
from data_pipeline.labels.formats import is_dota_folder, is_layer, looks_like_labels
from data_pipeline.problems import Problems

UNSPLIT = "all"

_IMAGE_FOLDER = re.compile(r"images|allimages|jpegimages.*", re.IGNORECASE)
_NOT_OF_AN_IMAGE = re.compile(r"task[12]_.*|classes|readme|licen[cs]e", re.DOTALL)


@dataclass
class Layout:
    """A dataset's files. Those of a folder without splits are under the one name `UNSPLIT`."""

    root: Path  # the dataset's folder
    splits: dict[str, SplitFiles] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # other names that a split answers to
    yolo_names: dict[Path, dict[int, str]] = field(default_factory=dict)  # for each folder of YOLO's text files
    shared: dict[Path, list[Path]] = field(default_factory=dict)  # the images of each layer that is named after none
    dota_version: str = ""  # as the folders' names give it
    other_versions: list[Path] = field(default_factory=list)  # label files that are passed over for that one's
    problems: Problems = field(default_factory=Problems)  # of no one split
    areas: Areas = field(init=False)


def find_layout(
    root: Path,
    wanted: Sequence[str] = (),
    dota_version: str = "",
    needs_images: bool = True,
    aoi: str = "",
) -> Layout:
    """Recognises a dataset folder from its files' names. `root` may also be a data.yaml.

    A folder directly under `root` that has a `wanted` name is a split, however unusual the name. Of several versions of
    DOTA's labels, `dota_version` is taken. Unless it `needs_images`, labels without one get a path that has no file.
    """
    if not root.exists():
        raise InputError(f"{root}: there is no such folder. Name the dataset's folder.")
    description = find_data_yaml(root)
    layout = Layout(description.parent if description else root)
    files: list[Path] = []
    if description and (splits := read_data_yaml(description)):
        layout.splits = {UNSPLIT: splits["train"]} if list(splits) == ["train"] else splits
        layout.dota_version = folder_version(layout.root)
        named = [path for split in splits.values() for pair in split.labels.items() for path in pair if path]
        folders = sorted(filter(Path.is_dir, {layout.root, *(path.parent for path in named)}))
        layout.areas = Areas(layout.root, [path for folder in folders for path in sorted(folder.glob("[!.]*"))], aoi)
    elif layout.root.is_dir():
        layout.areas = Areas(layout.root, files := list_files(layout.root), aoi)
        files = [path for path in files if path not in layout.areas.files]
        _find_splits(layout, files, wanted, dota_version, needs_images)
    else:
        raise InputError(f"{root}: this is a file. Name the dataset's folder, unpacked.")
    labels = [label for split in layout.splits.values() for label in split.labels.values() if label]
    layout.yolo_names = yolo_folders(labels, files, description)

    labelled = [name for name, split in layout.splits.items() if split.is_labelled]
    if "val" not in layout.splits and "val" not in layout.aliases and "train" in labelled:
        if "test" in labelled:
            layout.aliases["val"] = "test"
        elif labelled == ["train"] and "val" in wanted and set(wanted) <= {"train", "val"}:
            layout.splits = {UNSPLIT: layout.splits["train"]}
    return layout


def _find_splits(layout: Layout, files: list[Path], wanted: Sequence[str], version: str, needs_images: bool) -> None:
    root, claims = layout.root, Claims()
    lists, files = find_lists(files, root, layout.problems)
    all_labels = [path for path in files if is_label(path)]
    catalogues = read_catalogues(all_labels, root, claims)
    all_labels = [path for path in all_labels if path not in catalogues]
    labels, layout.dota_version = choose_version(all_labels, root, version)
    layout.other_versions = sorted(set(all_labels) - set(labels))

    entries = [entry for own in catalogues.values() for entry in own]
    named = {*map(name_key, labels), *(name_key(written_path(name)) for entry in entries for name in entry.names)}
    images = _find_images(files, named, root)
    if lists:
        images, labels = (without_spares(each, lists, root, layout.problems) for each in (images, labels))
    if not needs_images:
        labels = [label for label in labels if not _NOT_OF_AN_IMAGE.fullmatch(name_key(label))]
        images += _absent_images(labels, entries, images, root, wanted)
    if not images and (needs_images or labels):
        raise InputError(
            f"{root}: found no images ({IMAGE_FORMATS}). Name the folder that holds the images "
            "and their labels, such as train/images and train/labelTxt; unpack any archives in it."
        )
    image_names = set(map(name_key, images))
    claim_images(catalogues, images, root, claims, not image_names.isdisjoint(map(name_key, labels)))

    shared = find_shared(labels, image_names)
    labels = [label for label in labels if label not in shared]
    splits = (
        listed_splits(lists, images, labels, claims) if lists else _folder_splits(root, images, labels, claims, wanted)
    )
    layout.shared = {layer: share(layer, splits, root, layout.problems) for layer in shared}
    for name, problems in claims.problems.items():
        if name and UNSPLIT not in splits and problems.found:  # A fault in `test` does not stop training.
            splits.setdefault(name, SplitFiles()).problems.found += problems.found
        else:
            layout.problems.found += problems.found

    aliases = layout.aliases
    is_hrsc = any("allimages" in folders_of(image, root) for image in images[:1])
    if "trainval" in splits and (is_hrsc or not {"train", "val"} <= splits.keys()):
        splits["train"], aliases["trainval"] = splits.pop("trainval"), "train"
    if (aliases or is_hrsc) and "test" in splits and splits["test"].is_labelled and (is_hrsc or "val" not in splits):
        splits["val"], aliases["test"] = splits.pop("test"), "val"
    layout.splits = {name: splits[name] for name in sorted(splits, key=lambda n: (n != "train", n != "val", n))}


def _find_images(files: Sequence[Path], labelled: Set[str], root: Path) -> list[Path]:
    """Where there are image folders, pictures elsewhere are masks or illustrations.

    They count all the same if their names are `labelled`, or they are the only images of their split.
    """
    images = [path for path in files if is_image(path)]
    filed = [path for path in images if any(map(_IMAGE_FOLDER.fullmatch, folders_of(path, root)))]
    if not filed:
        return images
    taken, served = set(map(name_key, filed)), {None, *(named_split(path, root) for path in filed)}
    others = [path for path in images if name_key(path) not in taken]
    return sorted([*filed, *(p for p in others if name_key(p) in labelled or named_split(p, root) not in served)])


def _absent_images(
    labels: Sequence[Path], entries: Sequence[Entry], images: Sequence[Path], root: Path, wanted: Sequence[str]
) -> list[Path]:
    """A path for each image that has labels in pixels, and is not there."""
    present, absent = set(map(name_key, images)), {}
    labels = [label for label in labels if name_key(label) not in present and not is_layer(label)]
    for label in labels:
        if is_dota_folder(label.parent.name) or looks_like_labels(label):
            top = label.parts[len(root.parts)]
            folder = root / (named_split(label, root) or (top if top in wanted else ""))
            absent[folder, name_key(label)] = folder / f"{label.stem}.png"
    present.update(key for _, key in absent)
    for entry in (entry for entry in entries if present.isdisjoint(name_key(written_path(n)) for n in entry.names)):
        path = written_path(entry.names[-1])
        parts = [part for part in path.parent.parts[-1:] if part not in (path.anchor, "..")]
        folder = root.joinpath(named_split(entry.catalogue, root, by_name=True) or "", *parts)
        absent[folder, name_key(path)] = folder / path.name
    return list(absent.values())


def _folder_splits(
    root: Path, images: Sequence[Path], labels: Sequence[Path], claims: Claims, wanted: Sequence[str]
) -> dict[str, SplitFiles]:
    """An image is in the splits that catalogues give it, or else in that of its folder."""
    claimed = {image: {split for split, _ in own if split} for image, own in claims.entries.items()}
    claimed_splits = set().union(*claimed.values())
    is_asked = set(wanted) == claimed_splits != {"train"}
    if len(claimed_splits) == 1 and not (is_asked or any(named_split(image, root) for image in images)):
        claimed, claimed_splits = (
            {},
            set(),
        )  # The name of an only file, such as `train` or `test-project`, splits nothing.
    # Beside splits with the usual names, a folder with images of its own is a split under its own name.
    tops = {path.parts[len(root.parts)] for path in images if folders_of(path, root) and not named_split(path, root)}
    tops -= {image.parts[len(root.parts)] for image, own in claimed.items() if own}
    is_split = claimed_splits or any(named_split(path, root) for path in images) or not tops.isdisjoint(wanted)

    def split_of(path: Path) -> str | None:
        top = path.parts[len(root.parts)]
        return (named_split(path, root) or (top if top in tops else None)) if is_split else UNSPLIT

    grouped: dict[str | None, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for kind, paths in enumerate((images, labels)):
        for path in paths:
            for name in claimed.get(path) or [split_of(path)]:
                grouped[name][kind].append(path)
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
            common = []
        entries = claims.of(own_images, name if claimed_splits else None)
        splits[str(name)] = pair_files(own_images, own_labels + common, entries=entries)
    for image in stray_images:
        message = "it is in no split, so it is not used. Move it into one."
        next(iter(splits.values())).problems.warning("image in no split", image, None, message)
    return {name: split for name, split in splits.items() if split.labels or split.problems.found}
