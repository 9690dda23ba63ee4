"""Classes that are renamed, merged, dropped, or marked as regions to ignore."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from data_pipeline.errors import InputError
from data_pipeline.labels.objects import CROWD, ClassFinder, class_key
from data_pipeline.labels.options import LabelOptions
from data_pipeline.polygons import to_polygons
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene

# As HIT-UAV and KITTI, and VisDrone, call their regions. A model that has such a class keeps it.
_USUALLY_IGNORED = {"dontcare", "dont-care", "don't-care", "ignore", "ignored", "ignored-region", "ignored-regions"}


class ClassMapping:
    """What becomes of each name in the labels. `classes` are those that the config gives, if any."""

    def __init__(self, options: LabelOptions, classes: Sequence[str]):
        self._options, self._renamed = options, dict[str, str]()
        for pair in options.rename_classes:
            old, _, new = (" ".join(part.split()) for part in pair.partition("="))
            if not (old and new) or self._renamed.setdefault(class_key(old), new) != new:
                raise InputError(f"data.rename_classes has {pair!r}. Give each class once, as OLD=NEW: car=vehicle.")
        self._dropped = set(map(class_key, options.drop_classes))
        wanted = {*map(class_key, (*classes, *options.model_classes)), *self._renamed, *self._dropped}
        self._ignored = {*map(class_key, options.ignore_classes), *({*_USUALLY_IGNORED, CROWD} - wanted)}
        self._counts: Counter[tuple[str, str]] = Counter()

    def fate(self, name: str) -> tuple[str, str]:
        """Whether a class is `kept`, `dropped` or `ignored`, by its old name or its new one; and the new one."""
        new = self._renamed.get(class_key(name), name)
        keys = {class_key(name), class_key(new)}
        return "ignored" if keys & self._ignored else "dropped" if keys & self._dropped else "kept", new

    def map_classes(self, classes: Sequence[str], used: Iterable[str]) -> tuple[str, ...]:
        """A class list after the mapping, and then the new names of any other `used` ones. None may be spelt twice."""
        names = [*classes, *(name for name in used if class_key(name) in self._renamed)]
        fates = [(name, new) for name in names for fate, new in [self.fate(name)] if fate == "kept"]
        unchanged = ClassFinder([name for name, new in fates if class_key(name) not in self._renamed])
        spellings: dict[str, str] = {}
        mapped = (unchanged.find(new) or spellings.setdefault(class_key(new), new) for _, new in fates)
        return tuple(dict.fromkeys(mapped))

    def map_scene(self, scene: Scene) -> Scene:
        if not (objects := scene.objects):
            return scene
        fates = {name: self.fate(name) for name in set(objects.names)}
        changed = {name for name, fate in fates.items() if fate != ("kept", name)}
        if not changed:
            return replace(scene, objects=replace(objects, outlines=()))
        self._counts.update((fates[name][0], name) for name in objects.names if name in changed)
        kinds = np.array([fates[name][0] for name in objects.names])
        regions = to_polygons(objects.quads[kinds == "ignored"])
        for number, index in enumerate(np.flatnonzero(kinds == "ignored")):
            if (outline := objects.outlines[index]) is not None:
                regions[number] = shapely.make_valid(shapely.Polygon(outline), method="structure")
        objects = replace(objects, names=tuple(fates[name][1] for name in objects.names))[kinds == "kept"]
        return replace(scene, objects=objects, ignored=(*scene.ignored, *regions[shapely.area(regions) > 0]))

    def check_names(self, known: Sequence[str], root: Path, problems: Problems) -> None:
        """Reports the names in the options that are none of the `known` ones, and so would change nothing."""
        options, keys = self._options, {class_key(each) for name in known for each in (name, self.fate(name)[1])}
        olds = [pair.partition("=")[0].strip() for pair in options.rename_classes]
        for key, names in {"rename": olds, "drop": options.drop_classes, "ignore": options.ignore_classes}.items():
            for name in (name for name in names if class_key(name) not in keys):
                listed = ", ".join(known[:20]) + ", ..." * (len(known) > 20)
                message = f"data.{key}_classes names {name!r}, but the labels have {listed}. Correct it, or remove it."
                problems.error("unknown class", root, None, message)

    def describe(self, problems: Problems) -> None:
        """Notes what has been done to the scenes so far."""
        titles = {"kept": "Renamed", "dropped": "Dropped, and so background", "ignored": "Regions to ignore"}
        for fate, title in titles.items():
            parts = [
                f"{name}{f' to {self.fate(name)[1]}' * (fate == 'kept')} ({count:,})"
                for (own, name), count in sorted(self._counts.items())
                if own == fate
            ]
            if parts:
                problems.note(f"{title}: {', '.join(parts[:20])}{', ...' * (len(parts) > 20)}.")
