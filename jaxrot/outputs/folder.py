"""An output folder, and the record of who wrote each file in it. docs/formats.md describes the record."""

import itertools
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import filelock

from data_pipeline.errors import InputError
from data_pipeline.files import file_hash, read_json, replace_text
from jaxrot.outputs.encoding import from_file_name, to_file_name
from jaxrot.outputs.unrecorded import find_unrecorded

logger = logging.getLogger(__name__)

_LISTED = 8  # files in one refusal
_STATE = ".jaxrot"


class Origin(NamedTuple):
    """What a command's files come from. Two are the same if they share the command, and the path or any id."""

    command: str
    path: Path  # the work directory, detections, dataset or sweep's file
    ids: tuple[str, ...] = ()  # what tells it wherever it lies; for a model, the first is its weights' hash


class Outputs:
    """The files of one origin in a folder, by their names relative to it. Each is replaced whole or not at all."""

    def __init__(self, folder: Path, origin: Origin) -> None:
        self.folder, self.origin = folder, origin
        self.state = folder / _STATE
        self.staging = self.state  # in `writing`, an empty folder for files that `commit` will move
        self._load()

    def _load(self) -> None:
        self._entries = read_record(self.folder)
        self._source = self.relative(self.origin.path)
        if not self.names():
            for name in set(find_unrecorded(self.folder, self.origin.command)) - set(self._entries):
                self._entries[name] = self._entry(file_hash(self.folder / name)) | {"source": None, "ids": []}

    def relative(self, path: Path) -> str:
        """A path as seen from this folder, which stays true when the two are moved together."""
        return from_file_name(os.path.relpath(path.resolve(), self.folder.resolve()))

    def locate(self, relative: str) -> Path:
        """The inverse of `relative`."""
        return Path(os.path.normpath(self.folder.resolve() / to_file_name(relative)))

    def names(self) -> list[str]:
        """The files here that this command has written, for any origin."""
        return [name for name, entry in self._entries.items() if entry["command"] == self.origin.command]

    def check(self, names: Iterable[str], flag: str = "--out") -> None:
        """Raises an InputError unless each of these files is absent or may be replaced. `flag` gave the folder."""
        refused = [f"  {self.folder / name}: {reason}" for name in names if (reason := self.objection(name))]
        if refused:
            more = [f"  and {len(refused) - _LISTED:,} more"] * (len(refused) > _LISTED)
            lines = ["These files are in the way:", *refused[:_LISTED], *more]
            raise InputError("\n".join([*lines, f"Move or delete them, or give another {flag}."]))

    def objection(self, name: str) -> str:
        """Why a file may not be replaced. Empty if it may."""
        path, entry = self.folder / name, self._entries.get(name)
        if not os.path.lexists(path):
            folders = (self.folder / parent for parent in Path(name).parents[:-1])
            return next(
                (f"{each} is not a folder" for each in folders if os.path.lexists(each) and not each.is_dir()), ""
            )
        if path.suffix == ".gpkg" and Path(f"{path}-wal").exists():  # SQLite would apply that log to the new file.
            return "another program has it open"
        if entry is None:
            return "there is no record that jaxrot wrote it"
        if not path.is_file() or file_hash(path) not in entry["sha256"]:
            return "it has been changed since jaxrot wrote it"
        same = entry["source"] in (None, self._source) or set(entry["ids"]) & set(self.origin.ids)
        if entry["command"] != self.origin.command or not same:
            source = f" for {self.locate(entry['source'])}" if entry["source"] else ""
            return f"`{entry['command']}` wrote it{source}"
        return ""

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the folder for `commit`. Other commands wait their turn."""
        self.state.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.state / "lock")
        try:
            held = lock.acquire(timeout=1)
        except filelock.Timeout:
            logger.info("Waiting for another command that is writing into %s.", self.folder)
            held = lock.acquire()
        with held:
            for left in self.state.glob("staging-*"):  # by a command that was killed
                shutil.rmtree(left, ignore_errors=True)
            self._load()
            with tempfile.TemporaryDirectory(prefix="staging-", dir=self.state, ignore_cleanup_errors=True) as staging:
                self.staging = Path(staging)
                yield

    def stage(self, content: str | bytes) -> Path:
        """A file with this content, for `commit`."""
        path = self.staging / f"content-{os.urandom(8).hex()}"
        with path.open("xb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        return path

    def commit(self, staged: Mapping[str, Path], removed: Collection[str] = ()) -> None:
        """Gives staged files their names and removes others, all of which must have passed `check`."""
        hashes = {name: file_hash(path) for name, path in staged.items()}
        unrecorded = {name: entry["sha256"] for name, entry in self._entries.items() if entry["source"] is None}
        staged = {name: path for name, path in staged.items() if hashes[name] not in unrecorded.get(name, ())}
        for name in (*staged, *removed):
            before = self._entries.get(name, self._entry())
            if name in unrecorded and (self.folder / name).exists():
                self._keep_copy(name)
            # Until the file is in place either content is ours, so the process may die at any moment.
            self._entries[name] = self._entry(*before["sha256"], *([hashes[name]] if name in staged else []))
        self._save()
        for name, path in staged.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.replace(self.folder / name)
            self._entries[name] = self._entry(hashes[name])
        for name in removed:
            (self.folder / name).unlink(missing_ok=True)
            del self._entries[name]
        self._save()

    def write(self, contents: Mapping[str, str | bytes], removed: Collection[str] = ()) -> None:
        """Checks and commits files whose contents are at hand."""
        with self.writing():
            self.check([*contents, *removed])
            self.commit({name: self.stage(content) for name, content in contents.items()}, removed)

    def _entry(self, *hashes: str) -> dict:
        command, _, ids = self.origin
        return {"command": command, "source": self._source, "ids": list(ids), "sha256": list(hashes)}

    def _save(self) -> None:
        entries = {from_file_name(name): entry for name, entry in self._entries.items()}
        write_state(self.state / "files.json", entries)

    def _keep_copy(self, name: str) -> None:
        """Nothing shows whose results an unrecorded file holds, so they may be the only copy."""
        folders = itertools.chain(["replaced"], (f"replaced-{number}" for number in itertools.count(2)))
        copy = next(path for folder in folders if not os.path.lexists(path := self.folder / folder / name))
        if not copy.parent.exists():
            logger.info("Earlier results with no record of their origin are kept in %s.", copy.parent)
            copy.parent.mkdir(parents=True)
        shutil.copy2(self.folder / name, copy)


def read_record(folder: Path) -> dict[str, dict]:
    """The entry of each recorded file that is still in a folder."""
    entries = {to_file_name(name): entry for name, entry in read_state(folder / _STATE / "files.json").items()}
    return {name: entry for name, entry in entries.items() if os.path.lexists(folder / name)}


def read_state(path: Path) -> dict[str, dict]:
    """What `write_state` wrote, if it has."""
    return read_json(path, remedy=f"Delete {path.parent}.") if path.exists() else {}


def write_state(path: Path, entries: Mapping[str, dict]) -> None:
    replace_text(path, json.dumps(dict(sorted(entries.items()))) + "\n")
