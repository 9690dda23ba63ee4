"""The names of YOLO's class indices: from a data.yaml, a classes.txt, or the notes.json of Label Studio's export."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from data_pipeline import limits
from data_pipeline.errors import InputError
from data_pipeline.labels.formats import is_dota_folder, read_start
from data_pipeline.labels.objects import caseless, in_form_of, parse_json, raising, read_list
from data_pipeline.labels.yolo import has_yolo_rows

_LISTS = ("data.yaml", "data.yml", "classes.txt", "classes.names", "obj.names")  # the first of those in one folder
_NUMBERED = re.compile(r"(\d+)\s*[:\s]\s*(\S.*)")
_SNIFFED = 20  # files of a folder


def yolo_folders(labels: Iterable[Path], files: Sequence[Path], description: Path | None) -> dict[Path, dict[int, str]]:
    """Each index's class, for each folder whose text files are YOLO's.

    Under a dataset's own data.yaml, its `description`, they all are, but for DOTA's folders. Elsewhere their rows show
    it, as DOTA's come with a classes.txt too. The nearest list counts, so that exports of other classes can be joined.
    """
    folders = defaultdict(list)
    for label in labels:
        if label.suffix.lower() == ".txt" and not is_dota_folder(label.parent.name):
            folders[label.parent].append(label)
    lists = [path for path in files if path.name.lower() in _LISTS]
    by_folder = {path.parent: path for name in reversed(_LISTS) for path in lists if path.name.lower() == name}
    if description:
        has_names = "names" in load(description)
        by_folder = {folder: path for folder, path in by_folder.items() if _is_yaml(path) or not has_names}
        by_folder[description.parent] = description
    found = {description: description} if description else {}  # Its classes are the dataset's, whatever the format.
    for folder, own in folders.items():
        above = (by_folder[each] for each in (folder, *folder.parents) if each in by_folder)
        nearest = next(above, description or (lists[0] if len(lists) == 1 else None))
        starts = (read_start(path) for path in own if path.name.lower() not in _LISTS)
        filled = list(islice(filter(bytes.strip, starts), _SNIFFED))
        if nearest and (nearest == description or not filled or any(map(has_yolo_rows, filled))):
            found[folder] = nearest
    names = {path: read_class_list(path) for path in set(found.values())}
    return {folder: names[path] for folder, path in found.items()}


def read_class_list(path: Path) -> dict[int, str]:
    """With only their number, `nc`, the classes are called by their indices."""
    if _is_yaml(path):
        content = load(path)
        if "names" in content or not str(content.get("nc")).isdecimal():
            return _tidy(content.get("names"), path)
        if beside := [other for other in path.parent.iterdir() if other.name.lower() in _LISTS[2:]]:
            return read_class_list(beside[0])
        return _tidy(list(map(str, range(min(int(content["nc"][:9]), limits.CLASSES + 1)))), path)
    names = [line for _, line in read_list(path) if not line.startswith("# ")]
    if b'"categories"' in read_start(notes := path.with_name("notes.json")):
        with raising(notes) as file, in_form_of("Label Studio"):
            indices = sorted(int(each["id"]) for each in parse_json(file.read_text())["categories"])
        if len(indices) == len(names):  # They may have gaps, which classes.txt does not show.
            return _tidy(dict(zip(indices, names, strict=True)), path)
    numbered = [found for line in names if (found := _NUMBERED.fullmatch(line))]
    is_numbered = [found[1] for found in numbered] == list(map(str, range(len(names))))
    return _tidy([found[2] for found in numbered] if is_numbered else names, path)


def load(path: Path) -> dict[str, Any]:
    """A YAML file. Every scalar stays text, so that a class called `no` or `737` keeps its name."""
    import yaml

    with raising(path) as file:
        text = file.read_text()
    try:
        content = yaml.load(text.replace("\t", "  "), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        line = f":{mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise InputError(
            f"{path}{line}: this is not valid YAML ({getattr(error, 'problem', error)}). Mend it."
        ) from None
    return {key.lower(): value for key, value in content.items()} if isinstance(content, dict) else {}


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def _tidy(names: Any, path: Path) -> dict[int, str]:
    pairs = list(enumerate(names) if isinstance(names, list) else names.items() if isinstance(names, dict) else ())
    if not pairs or not all(str(index).isdecimal() and isinstance(name, str) and name.strip() for index, name in pairs):
        form = "`names` must list the classes, as in `names: [plane, ship]`" if _is_yaml(path) else "it lists no class"
        raise InputError(f"{path}: {form}. Add or mend it.")
    spellings: dict[str, str] = {}  # indices that share a name are one class
    tidy = sorted((int(index), " ".join(name.split())) for index, name in pairs)
    return {index: spellings.setdefault(caseless(name), name) for index, name in tidy}
