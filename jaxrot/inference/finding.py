"""The images that `predict` is given or finds in folders, and the files there that it passes over."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from data_pipeline.errors import InputError
from data_pipeline.images import IMAGE_SUFFIXES
from data_pipeline.images.sidecars import sidecars
from jaxrot.outputs.folder import read_record


class Inputs(NamedTuple):
    """The images to predict, each once, and what lay beside them."""

    images: list[Path]
    passed_over: dict[str, list[Path]]  # by the reason

    def warnings(self) -> list[str]:
        """Names everything that was passed over."""
        messages = []
        for reason, paths in self.passed_over.items():
            folders = defaultdict(list)
            for path in paths:
                folders[path.parent].append(path.name)
            lines = [f"  in {folder}: {', '.join(names)}" for folder, names in folders.items()]
            messages.append("\n".join([f"Passed over as {reason}:", *lines]))
        return messages


def find_images(inputs: Sequence[Path], out: Path) -> Inputs:
    """The images that `inputs` name or hold at any depth. Links are followed, and `out` is not searched."""
    out = out.resolve()
    images: dict[tuple[str, str], Path] = {}
    passed_over = defaultdict(list)
    for given in inputs:
        if not given.exists():
            raise InputError(f"{given} does not exist. Give an image or a folder of images.")
        found = list(_walk(given, given.resolve(), out, set())) if given.is_dir() else [(given, "")]
        if all(reason for _, reason in found):
            raise InputError(f"{given} holds no image. The suffixes read are {', '.join(sorted(IMAGE_SUFFIXES))}.")
        for path, reason in found:
            real = os.path.realpath(path)
            if reason:
                passed_over[reason].append(path)
            elif out in (path.parent.resolve(), Path(real).parent):
                raise InputError(
                    f"--out is the folder that holds {path}, so results could overwrite images or their labels. "
                    "Give --out a folder of its own."
                )
            else:
                images.setdefault((real, path.name), path)
    return Inputs(list(images.values()), dict(passed_over))


def _walk(folder: Path, root: Path, out: Path, visited: set[Path]) -> Iterator[tuple[Path, str]]:
    """Each file below a folder, and each folder that is not entered, with the reason if it is passed over."""
    visited.add(folder.resolve())
    paths = sorted(folder.iterdir())
    written = read_record(folder) if len(visited) > 1 or root == out else {}
    read_with_images = _sidecars(paths)
    for path in paths:
        if path.name.startswith(".") or path.name == "__MACOSX":
            yield path, "hidden"
        elif not path.is_dir():
            if path.name in written:
                yield path, "earlier results"
            elif _is_image(path) and (path.is_file() or not path.exists()):
                yield path, ""  # A broken link fails as an unreadable image does.
            elif path not in read_with_images:
                yield path, "not images of a known kind" if path.exists() else "broken links"
        elif (real := path.resolve()) == out:
            continue
        elif real in visited or root.is_relative_to(real):
            yield path, "loops, or second ways to a folder"
        elif not os.access(path, os.R_OK | os.X_OK):
            yield path, "folders that may not be read"
        else:
            yield from _walk(path, root, out, visited)


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _sidecars(paths: Sequence[Path]) -> set[Path]:
    """Those of a folder's files that are read with its images. The disk is asked only where one begins alike."""
    starts = {path.name.partition(".")[0] for path in paths if not _is_image(path)}
    images = [path for path in paths if _is_image(path) and path.name.partition(".")[0] in starts]
    return {path for image in images for path in sidecars(image).values()}
