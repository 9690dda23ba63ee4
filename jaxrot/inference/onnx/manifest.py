"""onnx.json, which lists an ONNX export's graphs. docs/formats.md describes the folder."""

import dataclasses
import json
from pathlib import Path
from typing import Self

from data_pipeline.errors import InputError
from data_pipeline.files import file_hash, read_json
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.inference.windows import Shape

MODEL = "model.onnx"
_REMEDY = "Copy the whole folder again, or export its run to a new one."


def graph_name(shape: Shape, room: int) -> str:
    return f"window-{shape[0]}x{shape[1]}-room{room}.onnx"


@dataclasses.dataclass(frozen=True)
class Manifest:
    step: int
    ids: list[str]  # those of the weights that it was made from
    horizontal: bool  # A user's head could say so only by running its code.
    shapes: list[Shape]
    sha256: dict[str, str]  # by the name of each graph's file

    @classmethod
    def read(cls, workdir: Workdir) -> Self:
        try:
            return cls(**read_json(workdir.onnx, _REMEDY))
        except TypeError as error:
            raise InputError(f"{workdir.onnx} is not as `export` wrote it. {_REMEDY}") from error

    def text(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=1) + "\n"

    def checked(self, path: Path) -> Path:
        """One of its files. The other graphs read their weights at fixed places in model.onnx, so none may change."""
        if not path.is_file():
            raise InputError(f"{path} is missing. {_REMEDY}")
        if file_hash(path) != self.sha256.get(path.name):
            raise InputError(f"{path} is damaged, or has been changed since it was exported. {_REMEDY}")
        return path
