"""A dataset's class list and scoring protocol, as its labels imply them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from data_pipeline.labels.dota import DOTA_CLASSES
from data_pipeline.labels.objects import ClassFinder, caseless, class_key
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene

OWN_PROTOCOL = "dota-v1.0"
HRSC_PROTOCOL = "hrsc2016"

_REMEDY = "Correct it, or name it in data.classes, data.rename_classes, data.drop_classes or data.ignore_classes."
_DOTA_SCENE = re.compile(r"P\d{4,5}(__.*)?")  # a scene, or a tile of one
_HRSC_SCENE = re.compile(r"10000\d{4}")


def infer_classes(scenes: Sequence[Scene], dota_version: str = "") -> tuple[tuple[str, ...], str]:
    """The classes and the protocol.

    Class names alone cannot tell a part of DOTA from someone's own ships, so the scenes' names count too. Data is
    DOTA if its scenes are named as DOTA's and most objects have DOTA's classes, or if it has just the classes of one
    version. Other data has the classes that it uses, in alphabetical order and in their commonest spelling.

    DOTA's version is the earliest that has the classes, and none before the `dota_version` that its folders name.
    """
    spellings = Counter(name for scene in scenes if scene.objects for name in scene.objects.names)
    counts: Counter[str] = Counter()
    own: dict[str, str] = {}
    for name, count in sorted(spellings.items(), key=lambda item: (item[1], item[0]), reverse=True):
        counts[class_key(name)] += count
        own.setdefault(class_key(name), name)

    in_dota = counts.keys() & set(DOTA_CLASSES["dota-v2.0"])
    earliest = next(version for version, classes in DOTA_CLASSES.items() if in_dota <= set(classes))
    protocol = max(earliest, dota_version)
    mostly_dota = 2 * sum(counts[key] for key in in_dota) > counts.total()
    if (mostly_dota and _all_named(scenes, _DOTA_SCENE)) or counts.keys() == set(DOTA_CLASSES[earliest]):
        return DOTA_CLASSES[protocol], protocol
    classes = tuple(own[key] for key in sorted(own, key=lambda key: caseless(own[key])))
    if mostly_dota and dota_version:
        return classes, protocol
    is_hrsc = counts.keys() == {"ship"} and _all_named(scenes, _HRSC_SCENE)
    return classes, HRSC_PROTOCOL if is_hrsc else OWN_PROTOCOL


def _all_named(scenes: Sequence[Scene], pattern: re.Pattern[str]) -> bool:
    return all(pattern.fullmatch(scene.image.stem) for scene in scenes)


def spell_as(scene: Scene, finder: ClassFinder, problems: Problems) -> Scene:
    """The scene with its class names spelled as the `finder`'s. A name that is not among them is an error."""
    if not scene.objects:
        return scene
    spelled = {name: finder.find(name) or name for name in set(scene.objects.names)}
    if unknown := {name for name in spelled if finder.find(name) is None}:
        listed = ", ".join(finder.classes[:20]) + (", ..." if len(finder.classes) > 20 else "")
        for name, line in zip(scene.objects.names, scene.objects.lines, strict=True):
            if name in unknown:
                message = f"the class {name!r} is not one of {listed}. {_REMEDY}"
                problems.error("unknown class", scene.label_file or scene.image, line, message)
    return replace(scene, objects=replace(scene.objects, names=tuple(spelled[name] for name in scene.objects.names)))
