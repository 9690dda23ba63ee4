"""Several label files over one image. They add up if they mark different objects, as when each labels a part of it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from data_pipeline.dataset.copies import same_objects
from data_pipeline.labels.formats import is_layer
from data_pipeline.labels.objects import Objects
from data_pipeline.polygons import to_polygons
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene

_SAME_OBJECT = 0.5  # IoU


def join_labels(parts: Sequence[Scene], problems: Problems) -> tuple[Scene, ...]:
    """One scene for each image. `parts` has one for each of its label files."""
    scenes: dict[str, Scene] = {}
    for part in parts:
        scenes[part.name] = _join(scenes[part.name], part, problems) if part.name in scenes else part
    return tuple(scenes.values())


def _join(scene: Scene, part: Scene, problems: Problems) -> Scene:
    first, second = scene.objects, part.objects
    first_file, second_file = scene.label_file, part.label_file
    assert first is not None and second is not None and first_file and second_file
    scene = replace(scene, ignored=scene.ignored + part.ignored)
    are_parts = is_layer(first_file) or is_layer(second_file)  # The other formats are of a whole image.
    if not (first or second) or (are_parts and not (first and second)):
        return scene if first else replace(part, ignored=scene.ignored)
    both = f"both {first_file} and {second_file} label"
    if same_objects(first, second):
        problems.warning("labelled twice", scene.image, None, f"{both} the same objects, and the first is read.")
        return scene
    repeated = _repeated(first, second)
    if not are_parts or 2 * repeated.sum() > min(len(first), len(second)):
        message = f"{both} it, and they differ. Move one set of labels out of the dataset."
        problems.error("ambiguous files", scene.image, None, message)
        return scene
    for index in np.flatnonzero(repeated):
        message = f"{first_file.name} has this object too, and that label is the one that is read."
        problems.warning("repeated box", second_file, second.lines[index], message)
    second = second[~repeated]
    quads, difficult = np.concatenate([first.quads, second.quads]), np.concatenate([first.difficult, second.difficult])
    names, lines = first.names + second.names, first.lines + second.lines
    files = (first.files or (first_file,) * len(first)) + (second_file,) * len(second)
    return replace(scene, objects=Objects(quads, names, difficult, lines, files=files))


def _repeated(first: Objects, second: Objects) -> np.ndarray:
    """[N] bool: which of the `second` objects the `first` have too, under any class."""
    known, new = to_polygons(first.quads), to_polygons(second.quads)
    i, j = shapely.STRtree(known).query(new, "intersects")
    common = shapely.area(shapely.intersection(new[i], known[j]))
    is_same = common > _SAME_OBJECT * (shapely.area(new[i]) + shapely.area(known[j]) - common)
    return np.isin(np.arange(len(second)), i[is_same])
