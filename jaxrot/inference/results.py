"""The folder that `predict` fills: which image each name stands for, and how its results are replaced.

Any process stages an image's results. The first commits them, so the folder never holds part of an image. A file that
all images share is made anew from each one's part, which is kept in the folder's record.
"""

import hashlib
import itertools
import json
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from data_pipeline.errors import InputError
from data_pipeline.files import file_hash
from data_pipeline.images import read_georeference, source_files
from data_pipeline.images.pictures import unreadable
from jaxrot.inference.dota_files import lines_by_image, task_names
from jaxrot.inference.formats import ImageNames
from jaxrot.inference.formats.contents import AREA_KINDS, JOINT_FILES, OWN_FILES, Contents, Request
from jaxrot.inference.image_names import name_images
from jaxrot.inference.names import field_safe
from jaxrot.outputs import Outputs
from jaxrot.outputs.encoding import from_file_name
from jaxrot.outputs.folder import read_state, write_state

_COMMIT_SHARE = 0.01  # of the time. A commit rewrites the files that all images share, so it gets rarer as they grow.


def stage_results(staging: Path, index: int, sha256: str, contents: Contents) -> None:
    """Leaves the results of the image with that index and hash for `Results.commit`."""
    for kind, content in contents.files.items():
        (staging / f"{index}.{kind}").write_bytes(
            content.encode(errors="replace") if isinstance(content, str) else content
        )
    partial = staging / f"{index}.partial"
    partial.write_text(json.dumps({"sha256": sha256, "lines": contents.lines, "parts": contents.parts}))
    partial.replace(staging / f"{index}.ready")


def image_hashes(image: Path) -> tuple[str, str]:
    """A hash of every file that an image is read from, and the hash of the image's own file."""
    try:
        hashes = list(map(file_hash, source_files(image)))
    except OSError as error:
        raise unreadable(image, error.strerror) from error
    return hashlib.sha256("".join(hashes).encode()).hexdigest(), hashes[0]


class Results:
    """The results of some images, on their way into a folder that may hold those of others."""

    def __init__(
        self, outputs: Outputs, images: Sequence[Path], request: Request, classes: Sequence[str], horizontal: bool
    ):
        """Names the images, and raises an InputError if anything would be lost or mixed. Call it while `writing`."""
        self._outputs, self._images, self._classes, self._weights = outputs, images, classes, outputs.origin.ids[0]
        self._record = outputs.state / "images.json"
        self._next_commit = 0.0
        self._committed: set[int] = set()

        recorded = set(outputs.names())
        self._parts = {  # A file that has been deleted is begun afresh.
            kind: read_state(self._parts_record(kind)) if joint.files[0] in recorded else {}
            for kind, joint in JOINT_FILES.items()
        }
        self._joint = request.formats & JOINT_FILES.keys()  # the formats whose shared files are rewritten
        self._areas = request.formats & AREA_KINDS.keys()  # they go when labels of the whole image come
        held = self._held_formats()
        self._known = {name: entry for name, entry in read_state(self._record).items() if held(_names(name, entry))}
        known = {name: _names(name, entry) for name, entry in self._known.items()}
        self.names = name_images(images, known.values(), {path: known[name] for path, name in self._earlier().items()})
        self._tasks = task_names(classes, horizontal) if "dota" in request.formats else []
        # A class that the model no longer has loses its lines too.
        self._all_tasks = list(dict.fromkeys([*self._tasks, *self._recorded_tasks()])) if self._tasks else []
        outputs.check([*self._shared_files(), *self._own_files(request)])

        given = {image.name for image in self.names}
        if stale := [
            name
            for name, entry in self._known.items()
            if entry["weights"] != self._weights and not (name in given and held(known[name]) <= request.formats)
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
        files, removed = self._own_changes(ready)
        self._update_parts(ready)
        outputs.check([*files, *self._shared_files()])  # again: a long run gives time to change them
        for task in self._all_tasks:
            path = outputs.folder / task
            lines = lines_by_image(path.read_bytes() if path.exists() else b"")
            for index, results in ready.items():
                lines[field_safe(self.names[index].name).encode()] = results["lines"].get(task, "").encode()
            content = b"".join(lines[image] for image in sorted(lines))
            if content or task in self._tasks:
                files[task] = outputs.stage(content)
            elif path.exists():
                removed.append(task)

        for index, results in ready.items():
            image, (name, place, label) = self._images[index], self.names[index]
            where = {
                "path": outputs.relative(image),
                "name": from_file_name(image.name),
                "place": place,
                "label": label,
            }
            self._known[name] = {**where, "sha256": results["sha256"], "weights": self._weights}
        write_state(self._record, self._known)
        for kind in self._joint:
            write_state(self._parts_record(kind), self._parts[kind])
            contents = JOINT_FILES[kind].join(self._parts[kind], self._classes)
            files |= dict(zip(JOINT_FILES[kind].files, map(outputs.stage, contents), strict=True))
        outputs.commit(files, removed)
        self._committed |= waiting
        for index in ready:
            (outputs.staging / f"{index}.ready").unlink()
        self._next_commit = start + (time.monotonic() - start) / _COMMIT_SHARE

    def _has_changed(self, index: int, results: dict) -> bool:
        """Whether an image is no longer what its earlier results show."""
        return self._known.get(self.names[index].name, results)["sha256"] != results["sha256"]

    def _own_changes(self, ready: dict[int, dict]) -> tuple[dict[str, Path], list[str]]:
        """The images' staged files by name, and those not renewed that show what an image no longer does."""
        outputs, files, outdated = self._outputs, {}, []
        for (index, results), (kind, file_name) in itertools.product(ready.items(), OWN_FILES.items()):
            file, staged = file_name(self.names[index]), outputs.staging / f"{index}.{kind}"
            if staged.exists():
                files[file] = staged
            elif kind in self._areas or self._has_changed(index, results):
                outdated.append(file)
        return files, [file for file in outdated if (outputs.folder / file).exists() and not outputs.objection(file)]

    def _update_parts(self, ready: dict[int, dict]) -> None:
        """Takes in the images' new parts, and drops those not renewed that show what an image no longer does."""
        for (index, results), (kind, parts) in itertools.product(ready.items(), self._parts.items()):
            place, files = self.names[index].place, JOINT_FILES[kind].files
            if kind in results["parts"]:
                parts[place] = results["parts"][kind]
            elif place in parts and self._has_changed(index, results) and not any(map(self._outputs.objection, files)):
                self._joint.add(kind)
                del parts[place]

    def _held_formats(self) -> Callable[[ImageNames], set[str]]:
        """Gives the formats in which the folder has an image's results."""
        files = set(self._outputs.names())
        tasks = ((self._outputs.folder / task).read_bytes() for task in self._recorded_tasks())
        in_tasks = {image for content in tasks for image in lines_by_image(content)}

        def held(image: ImageNames) -> set[str]:
            formats = {kind for kind, file_name in OWN_FILES.items() if file_name(image) in files}
            formats |= {kind for kind, parts in self._parts.items() if image.place in parts}
            return formats | {"dota"} if field_safe(image.name).encode() in in_tasks else formats

        return held

    def _recorded_tasks(self) -> list[str]:
        return [name for name in self._outputs.names() if name.endswith(".txt") and "/" not in name]

    def _parts_record(self, kind: str) -> Path:
        return self._outputs.state / f"parts-{kind}.json"

    def _path(self, name: str) -> Path:
        return self._outputs.locate(self._known[name]["path"])

    def _earlier(self) -> dict[Path, str]:
        """The names that images have here. An image is known by its place, or by its content if it has left that."""
        places = {(entry["path"], entry["name"]): name for name, entry in self._known.items()}
        moved = {(e["sha256"], e["name"]): name for name, e in self._known.items() if not self._path(name).exists()}
        moved_files = {file for _, file in moved}
        earlier = {}
        for image in self._images:
            file = from_file_name(image.name)
            name = places.get((self._outputs.relative(image), file))
            if name is None and file in moved_files:
                with suppress(InputError):  # It is reported when its turn comes.
                    name = moved.pop((image_hashes(image)[0], file), None)
            if name is not None:
                earlier[image] = name
        return earlier

    def _shared_files(self) -> list[str]:
        return [*self._all_tasks, *(file for kind in sorted(self._joint) for file in JOINT_FILES[kind].files)]

    def _own_files(self, request: Request) -> Iterator[str]:
        """The images' files to check. One is opened only if a file is in the way of a map that it may not need."""
        for image, names in zip(self._images, self.names, strict=True):
            files = {kind: file_name(names) for kind, file_name in OWN_FILES.items() if kind in request.formats}
            optional = None if request.asked else files.pop("geojson")
            yield from files.values()
            if optional and self._outputs.objection(optional):
                with suppress(InputError):
                    yield from [optional] if read_georeference(image) else []


def _names(name: str, entry: dict) -> ImageNames:
    """From an entry of the record. One from a release without tables and label files has only the first."""
    return ImageNames(name, entry.get("place", ""), entry.get("label", ""))
