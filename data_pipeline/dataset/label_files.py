"""Finds the images and label files under a folder, and pairs them by name."""

import filecmp
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from data_pipeline.errors import InputError
from data_pipeline.images import IMAGE_SUFFIXES, source_files
from data_pipeline.labels.formats import GEOJSON_SUFFIXES, LABEL_SUFFIXES, is_dota_folder, is_stac, looks_like_labels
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
    problems: Problems = field(default_factory=Problems)

    @property
    def is_labelled(self) -> bool:
        return any(self.labels.values())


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


def pair_files(images: Sequence[Path], labels: Sequence[Path], report_orphans: bool = True) -> SplitFiles:
    """Gives each image the label file of its name. Where there are several, the one in the most alike folder."""
    by_name = defaultdict(list)
    for label in labels:
        by_name[name_key(label)].append(label)
    split = SplitFiles()
    images = _without_mosaics(images, by_name.keys(), split.problems)
    for image in images:
        split.labels[image] = _choose(image, by_name.get(name_key(image), []), split.problems)
    firsts = {chosen: image for image, chosen in reversed(split.labels.items())}
    contested = {chosen for image, chosen in split.labels.items() if chosen and not _is_copy(image, firsts[chosen])}
    for image, chosen in split.labels.items():
        if chosen in contested:
            message = f"another image has the same name, and {chosen} cannot label both. Rename or remove one."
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
    is_one_layer = len(orphans) == 1 and orphans[0].suffix.lower() in GEOJSON_SUFFIXES
    if images and is_one_layer and not any(looks_like_labels(label) for label in firsts if label):
        split.labels = dict.fromkeys(images, orphans.pop())  # one layer drawn over all the rasters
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


def _choose(image: Path, candidates: list[Path], problems: Problems) -> Path | None:
    if len(candidates) < 2:
        return next(iter(candidates), None)
    folders = Counter(image.parent.parts)

    def rank(label: Path) -> tuple[bool, bool, int, bool]:
        own = Counter(label.parent.parts) - folders
        is_upright = any(UPRIGHT_COPY.search(part) for part in own)
        is_standard = own.total() == 1 and is_dota_folder(label.parent.name)
        return looks_like_labels(label), not is_upright, len(label.parent.parts) - own.total(), is_standard

    ranks = {label: rank(label) for label in candidates}
    top = max(ranks.values())
    best, *tied = (label for label in candidates if ranks[label] == top)
    if second := next((label for label in tied if not _is_copy(label, best)), None):
        message = f"both {best} and {second} label it. Move one set of labels out of the dataset."
        problems.error("ambiguous files", image, None, message)
    return best


def _is_copy(path: Path, other: Path) -> bool:
    try:
        return path == other or filecmp.cmp(path, other, shallow=False)
    except OSError:
        return False
