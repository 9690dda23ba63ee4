"""A catalogue is one file that labels many images by their names, as COCO's, CVAT's and Label Studio's do."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from data_pipeline.labels.objects import LabelFile


class Entry(NamedTuple):
    """What a catalogue says of one image."""

    catalogue: Path
    names: tuple[str, ...]  # the image's path as it is written, and then others that it may have now
    size: tuple[object, object]  # the width and height that are stated, or None
    add_objects: Callable[[LabelFile], None]
    subset: str = ""  # the name of its split, if it has one
