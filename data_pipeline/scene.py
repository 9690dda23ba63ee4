"""A labelled image, and what is remembered about image files between runs."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from data_pipeline.cache import cache_dir
from data_pipeline.images import verify_image
from data_pipeline.labels.objects import Objects
from data_pipeline.pictures import unreadable


@dataclass(frozen=True, eq=False)
class Scene:
    """One whole image. `objects` is None in a split without labels."""

    name: str
    image: Path
    width: int
    height: int
    objects: Objects | None
    label_file: Path | None = None


class ImageFacts(NamedTuple):
    """What is known of an image file that has been decoded to its end."""

    width: int
    height: int
    sha256: str


def image_facts(path: Path) -> ImageFacts:
    """Decodes and hashes a file, unless it is unchanged since the last time. A damaged one raises an InputError."""
    try:
        status = path.stat()
    except OSError as error:  # such as a link whose target has gone
        raise unreadable(path, error.strerror) from error
    identity = repr((str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    note = cache_dir("images") / hashlib.sha256(identity.encode()).hexdigest()
    try:
        return ImageFacts(*json.loads(note.read_bytes()))
    except (FileNotFoundError, ValueError):  # not seen yet, or the note was cut short
        width, height = verify_image(path)
    with path.open("rb") as file:
        facts = ImageFacts(width, height, hashlib.file_digest(file, "sha256").hexdigest())
    note.write_text(json.dumps(facts))
    return facts


def fingerprint(scene: Scene) -> str:
    """A hash of the image's content, which tells a scene under any name."""
    return image_facts(scene.image).sha256
