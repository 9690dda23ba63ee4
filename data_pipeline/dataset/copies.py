"""Which images show one scene: copies of a file, and the tiles or variants that were made from one image."""

import re
from collections.abc import Sequence

import numpy as np
import shapely

from data_pipeline.dataset.label_files import name_key
from data_pipeline.labels.objects import Objects
from data_pipeline.polygons import to_polygons
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene, fingerprint

# What DOTA's and MMRotate's tilers, and Roboflow's augmentation, add to a scene's name.
_DERIVED = re.compile(r"__[\d.]+__\d+___\d+$|\.rf\.[0-9a-f]{32}$")


def source_name(name: str) -> str:
    """The name of the image that a tile or a variant was made from. Any other name is unchanged."""
    return _DERIVED.sub("", name)


def origins(scenes: Sequence[Scene]) -> list[str]:
    """A name for each image that is the same for tiles of one scene, and for copies of one file."""
    first: dict[str, str] = {}
    names = []
    for scene in scenes:
        whole, content = source_name(scene.image.stem), fingerprint(scene)
        names.append(first.setdefault(content, whole if whole != scene.image.stem else content))
    return names


def drop_copies(scenes: Sequence[Scene], problems: Problems) -> list[Scene]:
    """The scenes of one split, with the first of each file's copies. Copies whose labels disagree are an error.

    Without labels, copies under other names stay: a submission needs detections under each name.
    """
    kept: dict[tuple[str, str], Scene] = {}
    for scene in scenes:
        first = kept.setdefault((fingerprint(scene), name_key(scene.image) if scene.objects is None else ""), scene)
        if first is scene or scene.objects is None or first.objects is None:
            continue
        if same_objects(first.objects, scene.objects):
            problems.warning("copy of an image", scene.image, None, f"it is a copy of {first.image}, and counts once.")
        else:
            message = f"it is a copy of {first.image}, with other objects labelled. Keep one, with all its labels."
            problems.error("copies with other labels", scene.image, None, message)
    return list(kept.values())


def same_objects(first: Objects, second: Objects) -> bool:
    """Whether two label files mark the same things, though each box may have been drawn anew."""
    if sorted(first.names) != sorted(second.names):
        return False
    for own, other in ((first, second), (second, first)):
        tree = shapely.STRtree(to_polygons(other.quads))
        i, j = tree.query(shapely.points(own.quads.mean(axis=1)), "dwithin", distance=1.0)
        if len(set(i[np.array(own.names)[i] == np.array(other.names)[j]])) < len(own):
            return False
    return True
