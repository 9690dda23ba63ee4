"""Datasets in PASCAL VOC's layout: lists of names under ImageSets, and the folders that those lists mean."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from data_pipeline.dataset.catalogues import Claims
from data_pipeline.dataset.label_files import SPLIT_NAMES, SplitFiles, folders_of, is_image, name_key, pair_files
from data_pipeline.errors import InputError
from data_pipeline.labels.formats import looks_like_labels
from data_pipeline.labels.objects import caseless, read_list
from data_pipeline.problems import Problems

_ORIENTED = r".*(?:rotat|orient|obb|rbox).*"
_USUAL_IMAGES = re.compile(r"images|allimages|jpegimages(?:-trainval|-test)?")
_USUAL_LABELS = re.compile(rf"annotations|labels|labeltxt.*|annfiles|{_ORIENTED}")


def find_lists(files: Sequence[Path], root: Path, problems: Problems) -> tuple[dict[str, Path], list[Path]]:
    """Each split's list, and the files that the lists may mean.

    Of several editions of a dataset, the outermost is taken, or else the one of oriented boxes.
    """
    homes: dict[Path, dict[str, Path]] = defaultdict(dict)
    found = (path for path in files if path.stem.lower() in SPLIT_NAMES and "imagesets" in folders_of(path, root))
    for path in sorted(found, key=lambda path: (path.parent.name.lower() == "main", -len(path.parts))):  # the last wins
        depth = len(root.parts) + folders_of(path, root).index("imagesets")
        homes[Path(*path.parts[:depth])][SPLIT_NAMES[path.stem.lower()]] = path
    lists = {name: path for own in homes.values() for name, path in own.items()}
    # HRSC2016 ships each image twice: in FullDataSet, which its lists refer to, and in Train or Test.
    full = {path for path in files if "fulldataset" in folders_of(path, root)}
    if full and (lists or any(is_image(path) for path in files if path not in full)):
        return lists, [path for path in files if (path in full) == bool(lists)]
    if len(lists) == sum(map(len, homes.values())):
        return lists, list(files)

    ranks = {home: (-len(home.parts), bool(re.fullmatch(_ORIENTED, home.name.lower()))) for home in homes}
    home, *tied = (home for home in homes if ranks[home] == max(ranks.values()))
    if tied:
        raise InputError(
            f"{root}: both {home} and {tied[0]} are datasets, with lists of their own. Give one as --data."
        )
    problems.note("Of the folders that have an ImageSets, only this one is read.", home)
    return homes[home], [path for path in files if path.parts[: len(home.parts)] == home.parts]


def without_spares(files: Sequence[Path], lists: dict[str, Path], root: Path, problems: Problems) -> list[Path]:
    """Images, or label files, but for the folders that mostly repeat the names in one that the lists mean more."""
    folders: dict[Path, list[Path]] = defaultdict(list)
    for path in files:
        folders[path.parent].append(path)
    above = folders_of(next(iter(lists.values())), root)
    near = set(above[: above.index("imagesets")])

    def rank(folder: Path) -> tuple[bool, int, int]:
        first = folders[folder][0]
        usual = _USUAL_IMAGES if is_image(first) else _USUAL_LABELS
        own = [part for part in folders_of(first, root) if part not in near]
        is_real = is_image(first) or any(map(looks_like_labels, folders[folder]))
        closeness = (own == ["jpegimages"]) - len(own)
        # Labels lie deeper where there are kinds of them, as in `Annotations/Oriented Bounding Boxes`.
        return is_real, -sum(not usual.fullmatch(part) for part in own), closeness * is_image(first)

    ranks = {folder: rank(folder) for folder in folders}
    best: dict[str, tuple[bool, int, int]] = {}
    for path in files:
        best[name_key(path)] = max(ranks[path.parent], best.get(name_key(path), ranks[path.parent]))
    spares = {
        folder
        for folder, own in folders.items()
        if 2 * sum(best[name_key(path)] > ranks[folder] for path in own) > len(own)
    }
    for folder in sorted(spares):
        problems.note("Passed over, as a spare copy of a folder that ImageSets means.", folder)
    return [path for path in files if path.parent not in spares]


def listed_splits(
    lists: dict[str, Path], images: Sequence[Path], labels: Sequence[Path], claims: Claims
) -> dict[str, SplitFiles]:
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
        own = [image for key in entries for image in by_name.get(key, ())]
        split = pair_files(own, labels, report_orphans=False, entries=claims.of(own, None))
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
