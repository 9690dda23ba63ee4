"""Finds the images and label files under a folder, and pairs them by name."""

import filecmp
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from data_pipeline.errors import InputError
from data_pipeline.images import IMAGE_SUFFIXES, source_files
from data_pipeline.labels.entries import Entry
from data_pipeline.labels.formats import LABEL_SUFFIXES, is_dota_folder, is_layer, is_stac, looks_like_labels
from data_pipeline.labels.objects import caseless
from data_pipeline.problems import Problems

IMAGE_FORMATS = "PNG, JPEG, BMP, WebP, TIFF, JPEG 2000 or VRT"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **{name: name for name in ("trainval", "test-dev", "test-challenge")},
}
UPRIGHT_COPY = re.compile(r"horizontal|hbb|task2", re.IGNORECASE)  # DOTA and DIOR-R ship upright boxes as well


@dataclass
class SplitFiles:
    """A split's images, each with its label file or None, and the problems in matching the two."""

    labels: dict[Path, Path | None] = field(default_factory=dict)
    more: dict[Path, list[Path | Entry]] = field(default_factory=dict)  # an image's other layers, and its entries
    problems: Problems = field(default_factory=Problems)

    @property
    def is_labelled(self) -> bool:
        return any(self.labels.values()) or any(self.more.values())

    def sources(self, image: Path) -> list[Path | Entry]:
        """All that labels an image. Beside any other, a file of its name may be only its metadata."""
        own, more = self.labels[image], self.more.get(image, [])
        return [own, *more] if own and (not more or looks_like_labels(own)) else more


def list_files(folder: Path) -> list[Path]:
    """The files under `folder` in a fixed order, without hidden ones. Links are followed, but not round a loop."""

    def visit(path: Path, above: frozenset[Path]) -> Iterable[Path]:
        if (real := path.resolve()) in above:
            return
        try:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Make the folder readable, or move it away.") from error
        for entry in entries:
            if not entry.name.startswith(".") and entry.name != "__MACOSX":
                yield from visit(path / entry.name, above | {real}) if entry.is_dir() else [path / entry.name]

    return list(visit(folder, frozenset()))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_label(path: Path) -> bool:
    """Whether a file may hold labels. Metadata that would read as labels does not: GDAL's, DOTA-v2.0's, STAC's."""
    is_metadata = path.name.lower().endswith(".aux.xml") or path.parent.name.lower() == "meta"
    return path.suffix.lower() in LABEL_SUFFIXES and not is_metadata and not is_stac(path)


def name_key(path: Path) -> str:
    """Equal for an image and its label file."""
    return caseless(path.stem)


def folders_of(path: Path, root: Path) -> list[str]:
    """The folders between `root` and a file, in lower case."""
    return [part.lower() for part in path.parts[len(root.parts) : -1]]


def named_split(path: Path, root: Path, by_name: bool = False) -> str | None:
    """The split that a file's folders name; or else, `by_name`, a word of its own name, as in `instances_val.json`."""
    words = folders_of(path, root) + (re.split(r"[^a-z]+", path.stem.lower()) if by_name else [])
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


def pair_files(
    images: Sequence[Path],
    labels: Sequence[Path],
    report_orphans: bool = True,
    entries: Mapping[Path, Sequence[Entry]] | None = None,
) -> SplitFiles:
    """Gives each image its `entries`, and the label file of its name: of several, the one in the most alike folder.

    Layers of each format are chosen apart, as they may add to the rest. A file that is plainly another image's
    drops out of a tie.
    """
    by_name = defaultdict(list)
    for label in labels:
        by_name[name_key(label)].append(label)
    split, entries = SplitFiles(), entries or {}
    images = _without_mosaics(images, {*by_name, *map(name_key, entries)}, split.problems)
    ties = {image: _best_of_each_kind(image, by_name.get(name_key(image), [])) for image in images}
    taken = {tie[0] for own in ties.values() for tie in own if len(tie) == 1}
    for image, own_ties in ties.items():
        chosen = [
            _choose(image, [label for label in tie if label not in taken] or tie, split.problems) for tie in own_ties
        ]
        split.labels[image] = next(iter(chosen), None)
        split.more[image] = [*chosen[1:], *entries.get(image, ())]
    firsts = {own: image for image, own in reversed(split.labels.items())}
    contested = {own for image, own in split.labels.items() if own and not is_copy(image, firsts[own])}
    for image, own in split.labels.items():
        if own in contested:
            message = f"another image has the same name, and {own} cannot label both. Rename or remove one."
            split.problems.error("ambiguous files", image, None, message)

    # A folder whose files all lost to others of their names is another edition of the labels.
    names = set(map(name_key, images))
    passed_over = {label.parent for label in labels if name_key(label) in names}
    passed_over -= {label.parent for label in firsts if label}
    orphans = [
        label
        for label in labels
        if name_key(label) not in names and label.parent not in passed_over and looks_like_labels(label)
    ]
    for orphan in orphans if report_orphans else ():
        message = f"its image is missing. Add {orphan.stem} as {IMAGE_FORMATS}, or remove this file."
        split.problems.error("label file without an image", orphan, None, message)
    return split


def _without_mosaics(images: Sequence[Path], labelled: Set[str], problems: Problems) -> list[Path]:
    """A VRT and its sources show the same pixels. The VRT is kept if it alone has labels, and else its sources are."""
    mosaics = [image for image in images if image.suffix.lower() == ".vrt"]
    by_file = {image.resolve(): image for image in images} if mosaics else {}
    passed_over = set()
    for mosaic in mosaics:
        try:
            sources = [by_file[file.resolve()] for file in source_files(mosaic)[1:] if file.resolve() in by_file]
        except InputError as error:
            if name_key(mosaic) not in labelled and len(mosaics) < len(images):
                problems.warning("unreadable mosaic", mosaic, None, f"it has no labels, and is passed over ({error})")
                passed_over.add(mosaic)
            continue
        if name_key(mosaic) in labelled and labelled.isdisjoint(map(name_key, sources)):
            passed_over.update(sources)
        elif sources and (name_key(mosaic) not in labelled or name_key(mosaic) in map(name_key, sources)):
            passed_over.add(mosaic)
    return [image for image in images if image not in passed_over]


def _best_of_each_kind(image: Path, candidates: list[Path]) -> list[list[Path]]:
    if len(candidates) < 2:
        return [candidates] * len(candidates)
    kinds = defaultdict(list)
    for label in candidates:
        kinds[label.suffix.lower() if is_layer(label) and looks_like_labels(label) else ""].append(label)
    folders = Counter(image.parent.parts)

    def rank(label: Path) -> tuple[bool, bool, int, bool]:
        own = Counter(label.parent.parts) - folders
        is_upright = any(UPRIGHT_COPY.search(part) for part in own)
        is_standard = own.total() == 1 and is_dota_folder(label.parent.name)
        return looks_like_labels(label), not is_upright, len(label.parent.parts) - own.total(), is_standard

    ranks = {label: rank(label) for label in candidates}
    tops = {kind: max(map(ranks.__getitem__, own)) for kind, own in kinds.items()}
    return [[label for label in kinds[kind] if ranks[label] == tops[kind]] for kind in sorted(kinds)]


def _choose(image: Path, tie: list[Path], problems: Problems) -> Path:
    best, *tied = tie
    if second := next((label for label in tied if not is_copy(label, best)), None):
        message = f"both {best} and {second} label it. Move one set of labels out of the dataset."
        problems.error("ambiguous files", image, None, message)
    return best


def is_copy(path: Path, other: Path) -> bool:
    try:
        return path == other or filecmp.cmp(path, other, shallow=False)
    except OSError:
        return False
