"""Opens a dataset folder: its splits, scenes, classes and protocol, all checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from data_pipeline.classes import infer_classes, spell_as
from data_pipeline.errors import InputError
from data_pipeline.images import IMAGE_SUFFIXES
from data_pipeline.labels.dota import read_dota
from data_pipeline.parallel import map_in_threads
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene, fingerprint, image_facts

__all__ = ["Dataset", "Scene", "fingerprint", "open_dataset"]


@dataclass(frozen=True)
class Dataset:
    """The opened splits of a dataset folder."""

    root: Path
    classes: tuple[str, ...]
    protocol: str
    splits: dict[str, tuple[Scene, ...]]


def open_dataset(root: Path, splits: Sequence[str] | None = None, classes: Sequence[str] = ()) -> Dataset:
    """Reads and checks `splits` (by default all). Raises an InputError that lists what is wrong."""
    root = Path(root)
    present = sorted(path.parent.name for path in root.glob("*/images"))
    if not present or set(splits or ()) - set(present):
        raise InputError(f"{root}: expected the splits {splits}, each with images/ and labelTxt/, but found {present}.")

    def read(image: Path) -> Scene:
        labels = image.parent.parent / "labelTxt" / f"{image.stem}.txt"
        width, height, _ = image_facts(image)
        return Scene(image.stem, image, width, height, read_dota(labels) if labels.parent.exists() else None, labels)

    scenes = {}
    for split in splits or present:
        images = sorted(path for path in (root / split / "images").iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
        scenes[split] = map_in_threads(read, images, f"Checking {split}")
    found, protocol = infer_classes([scene for split in scenes.values() for scene in split])
    classes, problems = tuple(classes) or found, Problems()
    spelled = {name: tuple(spell_as(scene, classes, problems) for scene in split) for name, split in scenes.items()}
    problems.raise_errors()
    return Dataset(root, classes, protocol, spelled)
