"""A work directory's files and their format version. docs/formats.md describes them."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from data_pipeline.files import read_json, replace_bytes, replace_text
from jaxrot.config import user_code
from jaxrot.config.parts import LOSS, ROLES
from jaxrot.config.stored import FORMAT_VERSION, config_from_dict, config_to_dict


class Workdir:
    """The folder of one run, or of an export. It holds no absolute path that it needs, so it can be moved."""

    def __init__(self, path: "str | os.PathLike[str]") -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.code = self.path / "code"
        self.scenes = self.path / "trained_on.json"
        self.run = self.path / "run.json"
        self.checkpoints = self.path / "checkpoints"
        self.log = self.path / "train.jsonl"
        self.validation = self.path / "validation.jsonl"
        self.earlier_validation = self.path / "validation-earlier.jsonl"
        self.min_scores = self.path / "min_scores.json"
        self.events = self.path / "tensorboard"
        self.metrics = self.path / "metrics.json"
        self.report = self.path / "report.html"
        self.weights = self.path / "weights.safetensors"
        self.onnx = self.path / "onnx.json"

    def __fspath__(self) -> str:
        return str(self.path)

    def present(self) -> list[Path]:
        """Those of a work directory's files and folders that are there, whoever wrote them."""
        files = (self.config, self.scenes, self.run, self.log, self.validation, self.metrics, self.report, self.weights)
        saved = [path for path in self.checkpoints.glob("*") if not path.name.startswith(".")]
        return [path for path in (*files, self.min_scores, *self.code_folders()) if os.path.lexists(path)] + saved

    def code_folders(self) -> list[Path]:
        """Where the files of a user's head, neck, backbone and loss are kept."""
        return [self.code / role.name for role in ROLES]

    def check_has_weights(self) -> None:
        """Refuses an ONNX export, from whose graphs the weights cannot be had again."""
        if self.onnx.exists():
            raise InputError(
                f"{self.path} is an ONNX export, which only predicts and is evaluated. Name the run that it came from."
            )

    def check_exported_step(self, asked: int | str | None, exported: int) -> None:
        if asked not in (None, exported):
            raise InputError(f"{self.path} is an export, which holds one set of weights. Leave --step out.")

    def read_config(self) -> ConfigDict:
        """The resolved config that the weights were trained with. A user's parts in it refuse to load."""
        return self._read_config({})

    def open_config(self, trust_code: bool, training: bool = False) -> ConfigDict:
        """The config to build from, which runs the copies of a user's parts. Only `training` runs a loss."""
        self.check_has_weights()
        config = self.read_config()
        roles = [role for role in ROLES if user_code.is_reference(config[role.key]) and (training or role is not LOSS)]
        trusted = {}
        for role in roles:
            name, copy = config[role.key].removeprefix(user_code.UNTRUSTED), self.code.absolute() / role.name
            trusted[role.key] = str(copy / user_code.portable(name)) if copy.is_dir() else name
        if trusted and not trust_code:
            parts = "".join(f"  {key} is {reference}\n" for key, reference in trusted.items())
            raise InputError(
                f"{self.path} needs code that does not ship with jaxrot:\n{parts}Running it can do whatever you can. "
                "Read it, and if you trust it, add --trust-code (trust_code=True in Python)."
            )
        return self._read_config(trusted) if trusted else config

    def _read_config(self, trusted: dict[str, str]) -> ConfigDict:
        if not self.config.is_file():
            raise InputError(
                f"{self.path} is not a work directory: it has no config.json. "
                "Name a folder that `train`, `convert` or `export` wrote."
            )
        saved = read_json(self.config)
        version = saved.pop("format_version", None) if isinstance(saved, dict) else None
        if not isinstance(version, int):
            raise InputError(f"{self.config} has no format_version, so jaxrot did not write it. Name another folder.")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.config} has format version {version}, and this jaxrot reads up to {FORMAT_VERSION}. "
                "Upgrade jaxrot."
            )
        try:
            return config_from_dict(saved, version, trusted)
        except InputError as error:
            raise InputError(f"{self.config}: {error}") from error

    def write_config(self, config: ConfigDict, code: bool = True) -> None:
        """Writes it, with a copy of the user's `code` that it has run. Creates the folder if need be."""
        for role, folder in zip(ROLES, self.code_folders(), strict=True):
            name = config[role.key]
            if code and user_code.is_reference(name) and not name.startswith(user_code.UNTRUSTED):
                for file, content in user_code.load(name, role.key).files.items():
                    replace_bytes(folder / file, content)
        saved = {"format_version": FORMAT_VERSION, **config_to_dict(config)}
        replace_text(self.config, json.dumps(saved, indent=2, ensure_ascii=False) + "\n")

    def trained_on(self) -> set[str]:
        """The fingerprints of the scenes that the weights have seen. Empty when that is unknown."""
        return set(read_json(self.scenes)) if self.scenes.exists() else set()

    def write_trained_on(self, fingerprints: Iterable[str]) -> None:
        replace_text(self.scenes, json.dumps(sorted(fingerprints), indent=0) + "\n")

    def read_run(self) -> dict[str, Any]:
        """The run's id and what it was trained from. Empty if it has no such record."""
        return read_json(self.run) if self.run.exists() else {}

    def update_run(self, **fields: Any) -> None:
        replace_text(self.run, json.dumps(self.read_run() | fields) + "\n")

    def data(self) -> Path | None:
        """The dataset's folder when the run last trained, if that is known and still there."""
        path = self.read_run().get("data")
        return Path(path) if path and Path(path).exists() else None

    def read_log(self) -> list[dict]:
        """One dict per logged step, with at least `step`, `loss` and `seconds`."""
        return _read_lines(self.log)

    def read_validation(self) -> list[dict]:
        """One dict per validated step, with `step`, `ap50`, `ap75` and `map`."""
        return _read_lines(self.validation)

    def append_log(self, line: dict) -> None:
        _append_line(self.log, line)

    def append_validation(self, line: dict) -> None:
        _append_line(self.validation, line)

    def retire_validation(self) -> None:
        """Takes the scores so far out of those that the best checkpoint is chosen from."""
        for line in self.read_validation():
            _append_line(self.earlier_validation, line)
        self.validation.unlink()

    def rewind(self, step: int) -> None:
        """Forgets what was logged after `step`: a run that resumes there takes those steps again."""
        for path in (self.log, self.validation):
            if path.exists():
                replace_text(
                    path, "".join(json.dumps(line) + "\n" for line in _read_lines(path) if line["step"] <= step)
                )

    def steps(self) -> list[int]:
        """The steps that have a checkpoint, oldest first."""
        return sorted(int(folder.name) for folder in self.checkpoints.glob("*") if folder.name.isdecimal())

    def best_step(self) -> int | None:
        """The checkpoint with the highest validation AP50, the later one in a tie. None if none was validated."""
        steps = self.steps()
        scored = [(line["ap50"], line["step"]) for line in self.read_validation() if line["step"] in steps]
        return max(scored)[1] if scored else None

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keeps a second run out. The system frees the lock when its process ends, however that happens."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"Another run is training in {self.path}. Stop it, or give this one another --workdir."
            ) from None
        try:
            yield
        finally:
            lock.release()


def _read_lines(path: Path) -> list[dict]:
    if not path.exists():
        return []
    lines = []
    texts = path.read_bytes().split(b"\n")
    for number, text in enumerate(texts, 1):
        try:
            lines.append(json.loads(text))
        except ValueError as error:
            # A last line without its newline is one that a kill or a full disk cut short.
            if text.strip() and number < len(texts):
                raise InputError(f"{path}:{number} is not valid JSON. Delete that line.") from error
    return lines


def _append_line(path: Path, line: dict) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(line, allow_nan=False) + "\n")
