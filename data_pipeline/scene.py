"""A labelled image, and what is remembered about image files between runs."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import shapely

from data_pipeline.cache import cache_dir
from data_pipeline.errors import InputError
from data_pipeline.files import file_hash
from data_pipeline.images import read_georeference, source_files, verify_image
from data_pipeline.images.pictures import unreadable
from data_pipeline.images.signatures import read_format
from data_pipeline.labels.objects import Objects

_FORMAT = 2  # raise it when the same files would give other facts


@dataclass(frozen=True, eq=False)
class Scene:
    """One whole image. `objects` is None in a split without labels.

    Nothing outside its `area`, or inside an `ignored` region, is trained on or scored.
    """

    name: str
    image: Path
    width: int
    height: int
    objects: Objects | None
    label_file: Path | None = None
    ignored: tuple[shapely.Geometry, ...] = ()  # valid polygons, in scene pixels
    area: shapely.Geometry | None = None  # where the labels are complete, in scene pixels; None: everywhere
    facts: "ImageFacts | None" = None  # as they were when its dataset was opened

    def file_of(self, index: int) -> Path | None:
        """The label file that has one of its objects."""
        return self.objects.files[index] if self.objects and self.objects.files else self.label_file


class ImageFacts(NamedTuple):
    """What is known of an image that has been decoded to its end."""

    width: int
    height: int
    sha256: str  # of the file; for a VRT, which holds no pixels, the same as `content`
    content: str  # a hash of every file that it is read from
    pixel_size: tuple[float, float] | None  # metres on the ground along x and y, if it is georeferenced


def image_facts(path: Path) -> ImageFacts:
    """Decodes and hashes an image, unless its files are as they were last time. A damaged one raises an InputError."""
    try:
        path.stat()
    except OSError as error:  # such as a link whose target has gone
        raise unreadable(path, error.strerror) from error
    files = source_files(path)
    statuses = [(str(file.resolve()), file.stat()) for file in files]
    identity = [(name, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in statuses]
    note = cache_dir("images") / hashlib.sha256(repr((_FORMAT, identity)).encode()).hexdigest()
    try:
        width, height, sha256, content, size = json.loads(note.read_bytes())
        return ImageFacts(width, height, sha256, content, size and tuple(size))
    except (FileNotFoundError, ValueError):  # not seen yet, or the note was cut short
        width, height = verify_image(path)
    own, *others = map(_hash_file, files)
    content = hashlib.sha256("".join([own, *others]).encode()).hexdigest() if others else own
    georeference = read_georeference(path)
    size = georeference.pixel_size(width, height) if georeference else None
    facts = ImageFacts(width, height, content if read_format(path)[0] == "VRT" else own, content, size)
    note.write_text(json.dumps(facts))
    return facts


def fingerprint(scene: Scene) -> str:
    """A hash of the image's content, which tells a scene under any name."""
    return (scene.facts or image_facts(scene.image)).sha256


def content_key(scene: Scene) -> str:
    """A hash that changes with the image, and with its mask, its georeference or any other sidecar."""
    return image_facts(scene.image).content


def _hash_file(path: Path) -> str:
    try:
        return file_hash(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Make it readable, or remove it.") from error
