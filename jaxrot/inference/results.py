"""The folder that `predict` fills: which image each name stands for, and how its results are replaced.

Any process stages an image's results. The first commits them, so the folder never holds part of an image.
"""

import hashlib
import itertools
import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from data_pipeline.errors import InputError
from data_pipeline.files import file_hash
from data_pipeline.images import read_georeference, source_files
from data_pipeline.images.pictures import unreadable
from jaxrot.inference.dota_files import lines_by_image
from jaxrot.inference.names import field_safe, file_safe
from jaxrot.outputs import Outputs
from jaxrot.outputs.encoding import from_file_name
from jaxrot.outputs.folder import read_state, write_state

logger = logging.getLogger(__name__)

IMAGE_FILES = ("png", "geojson")  # the formats with a file for each image
_COMMIT_SHARE = 0.01  # of the time. A commit rewrites the Task files, so it gets rarer as they grow.


def stage_results(staging: Path, index: int, image: Path, lines: dict[str, str]) -> None:
    """Completes an image's results with its `lines` in each Task file. Its other files are `staging`/INDEX.FORMAT."""
    partial = staging / f"{index}.partial"
    partial.write_text(json.dumps({"sha256": _image_hash(image), "lines": lines}))
    partial.replace(staging / f"{index}.ready")


class Results:
    """The results of some images, on their way into a folder that may hold those of others."""

    def __init__(self, outputs: Outputs, images: Sequence[Path], formats: Collection[str], tasks: Sequence[str]):
        """Names the images, and raises an InputError if anything would be lost or mixed. Call it while `writing`.

        Args:
            formats: as `--format` gave them; empty for the default ones.
            tasks: the names of the Task files to write, if any.
        """
        self._outputs, self._images, self._tasks, self._weights = outputs, images, tasks, outputs.origin.ids[0]
        self._record = outputs.state / "images.json"
        self._next_commit = 0.0
        self._committed: set[int] = set()

        held = self._held_formats()
        self._known = {name: entry for name, entry in read_state(self._record).items() if held(name)}
        self.names = self._name_images()
        # A class that the model no longer has loses its lines too.
        self._all_tasks = list(dict.fromkeys([*tasks, *self._recorded_tasks()])) if tasks else []
        outputs.check([*self._all_tasks, *self._image_files(formats)])

        renewed = set(formats or ("dota", *IMAGE_FILES))
        given = set(self.names)
        if stale := [
            name
            for name, entry in self._known.items()
            if entry["weights"] != self._weights and not (name in given and held(name) <= renewed)
        ]:
            raise InputError(
                f"{outputs.folder} holds other weights' results for {len(stale):,} image(s), such as "
                f"{self._path(stale[0])}, and these would be mixed with them. Give another --out, or predict all of "
                "its images again in the same formats."
            )

    def commit_when_due(self) -> None:
        if time.monotonic() >= self._next_commit:
            self.commit()

    def commit(self, done: Collection[int] = ()) -> None:
        """Moves what is staged into the folder. After an interruption it can be called again.

        The images that are known to be `done` are asked for by name: a network disk's listing can lag behind.
        """
        start, outputs = time.monotonic(), self._outputs
        waiting = {*done, *(int(path.stem) for path in outputs.staging.glob("*.ready"))} - self._committed
        ready = {index: json.loads((outputs.staging / f"{index}.ready").read_bytes()) for index in waiting}
        if not ready:
            return
        files, removed = self._image_changes(ready)
        outputs.check([*files, *self._all_tasks])  # again: a long run gives time to change them
        for task in self._all_tasks:
            path = outputs.folder / task
            lines = lines_by_image(path.read_bytes() if path.exists() else b"")
            for index, results in ready.items():
                lines[field_safe(self.names[index]).encode()] = results["lines"].get(task, "").encode()
            content = b"".join(lines[image] for image in sorted(lines))
            if content or task in self._tasks:
                files[task] = outputs.stage(content)
            elif path.exists():
                removed.append(task)

        for index, results in ready.items():
            image = self._images[index]
            place = {"path": outputs.relative(image), "name": from_file_name(image.name)}
            self._known[self.names[index]] = {**place, "sha256": results["sha256"], "weights": self._weights}
        write_state(self._record, self._known)
        outputs.commit(files, removed)
        self._committed |= waiting
        for index in ready:
            (outputs.staging / f"{index}.ready").unlink()
        self._next_commit = start + (time.monotonic() - start) / _COMMIT_SHARE

    def _image_changes(self, ready: dict[int, dict]) -> tuple[dict[str, Path], list[str]]:
        """The staged pictures and maps by name, and those not renewed that show what an image no longer does."""
        outputs, files, outdated = self._outputs, {}, []
        for (index, results), kind in itertools.product(ready.items(), IMAGE_FILES):
            name, staged = self.names[index], outputs.staging / f"{index}.{kind}"
            if staged.exists():
                files[_file(name, kind)] = staged
            elif self._known.get(name, results)["sha256"] != results["sha256"]:
                outdated.append(_file(name, kind))
        return files, [file for file in outdated if (outputs.folder / file).exists() and not outputs.objection(file)]

    def _held_formats(self) -> Callable[[str], set[str]]:
        """Gives the formats in which the folder has results under a name."""
        files = set(self._outputs.names())
        tasks = ((self._outputs.folder / task).read_bytes() for task in self._recorded_tasks())
        in_tasks = {image for content in tasks for image in lines_by_image(content)}

        def held(name: str) -> set[str]:
            formats = {kind for kind in IMAGE_FILES if _file(name, kind) in files}
            return formats | {"dota"} if field_safe(name).encode() in in_tasks else formats

        return held

    def _recorded_tasks(self) -> list[str]:
        return [name for name in self._outputs.names() if name.endswith(".txt")]

    def _path(self, name: str) -> Path:
        return self._outputs.locate(self._known[name]["path"])

    def _name_images(self) -> list[str]:
        """An image keeps the name that it has here, or else goes by its stem.

        A stem that another image has too, in any letter case, gets its suffix and if need be a number.
        """
        texts = [Path(from_file_name(image.name)) for image in self._images]
        stems = Counter(text.stem.casefold() for text in texts)
        known = set(map(str.casefold, self._known))
        taken, earlier, names = known | set(stems), self._earlier_names(), []
        for image, text in zip(self._images, texts, strict=True):
            name = earlier.get(image, text.stem)
            if image not in earlier and (stems[name.casefold()] > 1 or name.casefold() in known):
                base = f"{text.stem}_{text.suffix[1:]}"
                choices = itertools.chain([base], (f"{base}_{number}" for number in itertools.count(2)))
                name = next(choice for choice in choices if choice.casefold() not in taken)
                taken.add(name.casefold())
            if name != text.stem:
                logger.warning("%s shares its stem with another image, so its results are named %s.", image, name)
            names.append(name)
        return names

    def _earlier_names(self) -> dict[Path, str]:
        """An image is known by its place, or by its content if it has left that place."""
        places = {(entry["path"], entry["name"]): name for name, entry in self._known.items()}
        moved = {(e["sha256"], e["name"]): name for name, e in self._known.items() if not self._path(name).exists()}
        moved_files = {file for _, file in moved}
        earlier = {}
        for image in self._images:
            file = from_file_name(image.name)
            name = places.get((self._outputs.relative(image), file))
            if name is None and file in moved_files:
                with suppress(InputError):  # It is reported when its turn comes.
                    name = moved.pop((_image_hash(image), file), None)
            if name is not None:
                earlier[image] = name
        return earlier

    def _image_files(self, formats: Collection[str]) -> Iterator[str]:
        """The pictures and maps to check. An image is opened only if a file is in the way of a map it may not need."""
        for image, name in zip(self._images, self.names, strict=True):
            yield from (_file(name, kind) for kind in IMAGE_FILES if kind in (formats or ["png"]))
            if not formats and self._outputs.objection(_file(name, "geojson")):
                with suppress(InputError):
                    yield from [_file(name, "geojson")] if read_georeference(image) else []


def _image_hash(image: Path) -> str:
    """A hash of every file that an image is read from."""
    try:
        return hashlib.sha256("".join(map(file_hash, source_files(image))).encode()).hexdigest()
    except OSError as error:
        raise unreadable(image, error.strerror) from error


def _file(name: str, kind: str) -> str:
    return f"{file_safe(name)}.{kind}"
