"""Faults that show only once labels are read: in the boxes, and between the splits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_pipeline.areas import are_apart
from data_pipeline.boxes import front_first, quad_headings
from data_pipeline.dataset.copies import origins
from data_pipeline.dataset.footprints import find_footprints
from data_pipeline.labels.objects import Objects
from data_pipeline.polygons import Coverage, untangle
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene

_NORMALISED = 2.0  # pixels: labels that all lie this near the origin are shares of the image


def check_boxes(scene: Scene, problems: Problems, heading: bool = False) -> Scene:
    """Reports doubtful boxes. Returns the scene with the corners of self-crossing ones put in order.

    With `heading` they keep their front. Without, the order stays the one that runs have recorded their labels by.
    """
    if not scene.objects or scene.label_file is None:
        return scene
    objects, quads = scene.objects, scene.objects.quads
    coverage = Coverage(quads)
    has_area = coverage.areas > 0
    check_units(objects, scene.label_file, problems)
    shares = coverage.shares(0, 0, scene.width, scene.height)
    ordered, crossed = untangle(quads)
    if heading:
        ordered[crossed] = front_first(ordered[crossed], quad_headings(quads[crossed]))
    first_seen: dict[tuple[str, bytes], int] = {}
    keys = zip(objects.names, map(np.ndarray.tobytes, quads), strict=True)
    repeated = np.array([first_seen.setdefault(key, index) != index for index, key in enumerate(keys)])
    size = f"{scene.width} × {scene.height}"
    findings = {
        "box without area": (~has_area, "the box has no area, so it is not trained on. Draw it again, or delete it."),
        "self-crossing box": (crossed, "the box crosses itself, so its corners are taken in order round its centre."),
        "box off the image": (
            has_area & (shares == 0),
            f"the box is off the image ({size}), so it is not trained on. Correct it, or delete it.",
        ),
        "box mostly off the image": (
            (shares > 0) & (shares < 0.5),
            f"most of the box is off the image ({size}). Check that these labels belong to it.",
        ),
        "repeated box": (
            repeated & has_area,
            "the same box is labelled twice, and can be found only once. Delete one.",
        ),
    }
    for kind, (found, message) in findings.items():
        for index in np.flatnonzero(found):
            x, y = quads[index].mean(axis=0)
            # In the other formats, a line may hold many objects and many images.
            where = f"at ({x:.0f}, {y:.0f}) on {scene.image.name}, " * (scene.label_file.suffix.lower() != ".txt")
            problems.warning(kind, scene.label_file, objects.lines[index], where + message)
    return replace(scene, objects=replace(objects, quads=ordered))


def check_units(objects: Objects, label_file: Path, problems: Problems) -> None:
    """Reports a file whose corners are shares of the image, where pixels belong."""
    if objects and np.abs(objects.quads).max() <= _NORMALISED and Coverage(objects.quads).areas.any():
        message = "every corner is within 2 pixels of the origin. Write pixels, not shares of the image."
        problems.error("labels not in pixels", label_file, objects.lines[0], message)


def check_splits(splits: Mapping[str, Sequence[Scene]], problems: Problems) -> None:
    """Reports scenes and ground that are in two splits, and classes that are scored but never trained on."""
    placed = [(name, scene) for name, scenes in splits.items() if name != "trainval" for scene in scenes]
    first: dict[str, tuple[str, Scene]] = {}
    for (name, scene), origin in zip(placed, origins([scene for _, scene in placed]), strict=True):
        other_name, other = first.setdefault(origin, (name, scene))
        if other_name != name and not are_apart(scene, other):
            message = f"this scene is in `{name}` and, as {other.image}, in `{other_name}`. Keep it in one."
            problems.warning("scene in two splits", scene.image, None, message)
    if len({name for name, _ in placed}) > 1 and any(not s.facts or s.facts.pixel_size for _, s in placed):
        overlaps = find_footprints([scene for _, scene in placed]).overlaps.tolist()
        crossing = {
            later: earlier for later, earlier in overlaps if earlier < later and placed[earlier][0] != placed[later][0]
        }
        for (name, scene), (other_name, other) in ((placed[i], placed[j]) for i, j in crossing.items()):
            if are_apart(scene, other):
                continue
            message = (
                f"this scene of `{name}` covers some of the same ground as {other.image} in `{other_name}`. "
                "Keep them in one split, or put all scenes in one folder to have them split by footprint."
            )
            problems.warning("ground in two splits", scene.image, None, message)

    known = {name for scene in splits.get("train", ()) if scene.objects for name in scene.objects.names}
    for split, scene in placed if known else ():
        if scene.objects:
            for index, name in enumerate(scene.objects.names):
                if name not in known and (file := scene.file_of(index)):
                    known.add(name)
                    message = f"the class {name!r} is in `{split}` but not in `train`. Check its spelling, or add some."
                    problems.warning("class missing from train", file, scene.objects.lines[index], message)
