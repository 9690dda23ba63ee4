"""Finds the image that each entry of a COCO, CVAT or Label Studio file means, and the split that it is for."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from data_pipeline.dataset.label_files import IMAGE_FORMATS, SPLIT_NAMES, is_copy, is_image, name_key, named_split
from data_pipeline.labels.entries import Entry
from data_pipeline.labels.formats import catalogue_reader
from data_pipeline.labels.objects import LabelFile, caseless
from data_pipeline.problems import Problems


@dataclass
class Claims:
    """What a dataset's catalogues say. The split is None where they name none."""

    entries: dict[Path, list[tuple[str | None, Entry]]] = field(default_factory=lambda: defaultdict(list))  # by image
    problems: dict[str | None, Problems] = field(default_factory=lambda: defaultdict(Problems))  # by split

    def of(self, images: Sequence[Path], split: str | None) -> dict[Path, list[Entry]]:
        """What the catalogues of a split, or of none, say of its images. With no `split`, all of them count."""
        return {
            image: [entry for own, entry in self.entries[image] if split is None or own in (None, split)]
            for image in images
            if image in self.entries
        }


def read_catalogues(labels: Sequence[Path], root: Path, claims: Claims) -> dict[Path, list[Entry]]:
    """The entries of those of `labels` that are catalogues."""
    catalogues: dict[Path, list[Entry]] = {}
    for path in labels:
        if read := catalogue_reader(path):
            file = LabelFile(path, claims.problems[named_split(path, root, by_name=True)])
            catalogues[path] = []
            with file.reading():
                catalogues[path] = read(file)
    return catalogues


def written_path(name: str) -> Path:
    """An image's path as a catalogue has it, from any system. It is only compared, and never opened."""
    path = Path(PurePosixPath(name.strip().replace("\\", "/")))
    return path if is_image(path) else Path(f"{path}.png")


def claim_images(
    catalogues: dict[Path, list[Entry]], images: Sequence[Path], root: Path, claims: Claims, is_optional: bool
) -> None:
    """Gives each entry its image. If there are other labels, a catalogue `is_optional`: it may be of other images."""
    by_name = defaultdict(list)
    for image in images:
        by_name[name_key(image)].append(image)
    for path, entries in catalogues.items():
        own_split = named_split(path, root, by_name=True)
        written = [
            next((each for each in map(written_path, entry.names) if name_key(each) in by_name), None)
            for entry in entries
        ]
        if is_optional and entries and not any(written):
            message = f"none of its images is here, such as {entries[0].names[0][:100]}, so it is not used."
            claims.problems[own_split].warning("labels of other images", path, None, message)
            continue
        has_subsets = any(entry.subset.lower() in SPLIT_NAMES for entry in entries)
        splits = [(has_subsets and SPLIT_NAMES.get(e.subset.lower(), e.subset)) or own_split for e in entries]
        ties = [
            _best(by_name[name_key(name)], name, path, split, root) if name else []
            for name, split in zip(written, splits, strict=True)
        ]
        taken = {tie[0] for tie in ties if len(tie) == 1}  # An image that is plainly another entry's leaves a tie.
        for entry, split, tie in zip(entries, splits, ties, strict=True):
            if not tie:
                message = f"its image {entry.names[0][:200]} is missing. Add it as {IMAGE_FORMATS}."
                claims.problems[split].error("missing image", path, None, message)
                continue
            image, *tied = [each for each in tie if each not in taken] or tie
            if second := next((other for other in tied if not is_copy(other, image)), None):
                message = f"{entry.names[0][:200]} may be {image} or {second}. Rename or remove one."
                claims.problems[split].error("ambiguous files", path, None, message)
            claims.entries[image].append((split, entry))


def _best(images: list[Path], name: Path, catalogue: Path, split: str | None, root: Path) -> list[Path]:
    """Those of the images of one stem that fit best."""
    if len(images) == 1:
        return images

    def rank(image: Path) -> tuple[int, ...]:
        folders = image.parts[len(root.parts) : -1]
        words = {SPLIT_NAMES.get(word, word) for part in folders for word in re.split(r"[^a-z]+", part.lower())}
        return (
            split is not None and split.lower() in words,
            _in_common(image.parent.parts[::-1], name.parent.parts[::-1]),
            _in_common(image.parts, catalogue.parts),
            split is not None and named_split(image, root) == split,
            caseless(image.name) == caseless(name.name),
            image.parent.name.lower() == "images",
            -len(folders),
        )

    ranks = {image: rank(image) for image in images}
    top = max(ranks.values())
    return [image for image in images if ranks[image] == top]


def _in_common(first: Sequence[str], second: Sequence[str]) -> int:
    """How many of their first parts are alike."""
    alike = [caseless(one) == caseless(other) for one, other in zip(first, second, strict=False)]
    return [*alike, False].index(False)
