"""What each image is called in a folder of results, which may hold other images of the same name."""

import itertools
import logging
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from jaxrot.inference.formats import ImageNames
from jaxrot.outputs.encoding import from_file_name

logger = logging.getLogger(__name__)


def name_images(
    images: Sequence[Path], known: Collection[ImageNames], earlier: Mapping[Path, ImageNames]
) -> list[ImageNames]:
    """The names of `images`, beside those that are `known` in the folder. An image keeps its `earlier` ones."""
    names = _result_names(images, {each.name.casefold() for each in known}, earlier)
    paths = [Path(from_file_name(os.path.normpath(image.absolute()))) for image in images]
    common = Path(os.path.commonpath([path.parent for path in paths]))
    stems = Counter(str(path.with_suffix("")).casefold() for path in paths)
    places, labels = {each.place.casefold() for each in known}, {each.label.casefold() for each in known}
    named = []
    for image, path, name in zip(images, paths, names, strict=True):
        if image in earlier and earlier[image].place:
            named.append(earlier[image])
            continue
        # No program can tell whether a.txt labels a.png or the a.tif beside it, so neither gets that name.
        stem = path.stem if stems[str(path.with_suffix("")).casefold()] == 1 else name
        choices = (((folder / path.name).as_posix(), (folder / stem).as_posix()) for folder in _folders(path, common))
        place, label = next((a, b) for a, b in choices if a.casefold() not in places and b.casefold() not in labels)
        places.add(place.casefold())
        labels.add(label.casefold())
        named.append(ImageNames(name, place, label))
    return named


def _folders(path: Path, common: Path) -> Iterator[Path]:
    """An image's folder as seen from `common`, then from ever further up, and at last a number."""
    yield from (path.parent.relative_to(root) for root in (common, *common.parents))
    yield from (Path(str(number)) for number in itertools.count(2))


def _result_names(images: Sequence[Path], known: set[str], earlier: Mapping[Path, ImageNames]) -> list[str]:
    """An image goes by its stem. One that another image has too, in any letter case, gets its suffix and a number."""
    texts = [Path(from_file_name(image.name)) for image in images]
    stems = Counter(text.stem.casefold() for text in texts)
    taken, names = known | set(stems), []
    for image, text in zip(images, texts, strict=True):
        name = earlier[image].name if image in earlier else text.stem
        if image not in earlier and (stems[name.casefold()] > 1 or name.casefold() in known):
            base = f"{text.stem}_{text.suffix[1:]}"
            choices = itertools.chain([base], (f"{base}_{number}" for number in itertools.count(2)))
            name = next(choice for choice in choices if choice.casefold() not in taken)
            taken.add(name.casefold())
        if name != text.stem:
            logger.warning("%s shares its stem with another image, so its results are named %s.", image, name)
        names.append(name)
    return names
