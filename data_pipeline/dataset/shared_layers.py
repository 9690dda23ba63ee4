"""GIS layers that are named after no image, and so label all the rasters around them."""

from collections import Counter
from collections.abc import Sequence, Set
from pathlib import Path

from data_pipeline.dataset.label_files import IMAGE_FORMATS, SplitFiles, name_key, named_split
from data_pipeline.errors import InputError
from data_pipeline.images import read_georeference
from data_pipeline.labels.formats import is_layer, looks_like_labels
from data_pipeline.problems import Problems


def find_shared(labels: Sequence[Path], image_names: Set[str]) -> list[Path]:
    """Where images have layers of their own, one of that format that is named after none has only lost its image."""
    layers = [label for label in labels if is_layer(label) and looks_like_labels(label)]
    own = Counter(layer.suffix for layer in layers if name_key(layer) in image_names)
    return [layer for layer in layers if name_key(layer) not in image_names and own[layer.suffix] < 2]


def share(layer: Path, splits: dict[str, SplitFiles], root: Path, problems: Problems) -> list[Path]:
    """Adds the layer to the labels of the images in the nearest folder above it that holds any, and returns those."""
    own = named_split(layer, root)
    placed = [
        (split, image)
        for name, split in splits.items()
        for image in split.labels
        if own in (None, name, named_split(image, root))
    ]
    nearby = ([each for each in placed if each[1].is_relative_to(folder)] for folder in layer.parents)
    covered = next(filter(None, nearby), [])
    placeable = [(split, image) for split, image in covered if _takes_layer(split, image)]
    for split, image in placeable:
        split.more.setdefault(image, []).append(layer)
    if not covered:
        message = f"its images are missing. Add them as {IMAGE_FORMATS}, or remove this file."
        problems.error("label file without an image", layer, None, message)
    elif not placeable:
        problems.warning("labels of other images", layer, None, "no image has a georeference, so it is not used.")
    return list(dict.fromkeys(image for _, image in placeable))


def _takes_layer(split: SplitFiles, image: Path) -> bool:
    """Plain pictures with labels of their own may lie among the rasters."""
    own = split.sources(image)
    if all(isinstance(each, Path) and (is_layer(each) or not looks_like_labels(each)) for each in own):
        return True
    try:
        return read_georeference(image) is not None
    except InputError:  # which reading the split reports
        return False
