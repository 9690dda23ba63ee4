"""An ONNX export's network. It runs no code from the folder."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.stored import differences
from jaxrot.inference.network import Network, Program
from jaxrot.inference.onnx.manifest import MODEL, Manifest, graph_name
from jaxrot.inference.onnx.session import open_session
from jaxrot.inference.windows import Shape, rooms

# The keys outside `model` that the graphs are made from.
_BUILT_IN = (
    "data.tile",
    "predict.candidates",
    "predict.image_sizes",
    "predict.max_detections",
    "predict.nms",
    "predict.turn_windows",
    "predict.window",
    "predict.window_shapes",
)


def check_overrides(workdir: Workdir, config: ConfigDict) -> None:
    """Refuses a config that would need other graphs than the folder has."""
    manifest, stored = Manifest.read(workdir), workdir.read_config()
    names = (graph_name(shape, room) for shape in manifest.shapes for room in rooms(config, shape))
    needs_others = {
        "data.gap": config.data.gap >= max(map(min, manifest.shapes)),
        "predict.room": not manifest.sha256.keys() >= set(names),
        "predict.score_threshold": config.predict.score_threshold < stored.predict.score_threshold,
    }
    for key, (before, after) in differences(stored, config).items():
        if key in _BUILT_IN or needs_others.get(key):
            raise InputError(
                f"{workdir.path} was exported with {key}={before}, and its graphs cannot give {after}. "
                f"Export its run again with --format=onnx and that value of --config.{key}."
            )


class OnnxNetwork(Network):
    """Each graph is opened when a window first needs it."""

    def __init__(self, workdir: Workdir, manifest: Manifest, score_threshold: float):
        super().__init__(manifest.shapes)
        self._folder, self._manifest, self._threshold = workdir.path.absolute(), manifest, score_threshold
        self._sessions: dict[str, Any] = {}
        manifest.checked(self._folder / MODEL)

    def program(self, shape: Shape, room: int) -> Program:
        if (name := graph_name(shape, room)) not in self._sessions:
            self._sessions[name] = open_session(self._manifest.checked(self._folder / name))

        def run(images: np.ndarray, extents: np.ndarray) -> Sequence[np.ndarray]:
            boxes, scores, labels, valid, *rest = self._sessions[name].run(None, {"images": images, "extents": extents})
            return boxes, scores, labels, valid & (scores > self._threshold), *rest

        return run
