"""The one compiled program of prediction: a fixed number of tiles in, on every local device."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxrot.inference.predictions import Predictions, box_corners
from jaxrot.ops.structures import Detections
from jaxrot.training.devices import data_mesh, over_batch, replicated, to_host

ACCELERATOR_PIXELS = 4 * 1024 * 1024  # per device and call


class Network:
    """A model with its weights. Each device runs the same program on its own tiles, however many devices there are."""

    def __init__(self, model: Any, variables: Any, tile: tuple[int, int], tiles_per_device: int = 0):
        mesh = data_mesh(local=True)
        if not tiles_per_device:
            on_cpu = jax.default_backend() == "cpu"
            tiles_per_device = 1 if on_cpu else int(np.clip(ACCELERATOR_PIXELS // (tile[0] * tile[1]), 1, 16))
        self.batch_size = tiles_per_device * mesh.size
        self._tile = tile
        self._whole, self._split = replicated(mesh), over_batch(mesh)
        whole, split = self._whole.spec, self._split.spec

        def detect(variables: Any, images: jax.Array, extents: jax.Array) -> Detections:
            return model.apply(variables, images.astype(np.float32), extents, method="detect")

        self._detect = jax.jit(
            jax.shard_map(detect, mesh=mesh, in_specs=(whole, split, split), out_specs=split, check_vma=False)
        )
        self._variables = self._place(variables)

    def with_variables(self, variables: Any) -> Self:
        """The same compiled program with other weights."""
        network = copy.copy(self)
        network._variables = self._place(variables)
        return network

    def _place(self, variables: Any) -> Any:
        # A copy through the host: training's arrays may span other hosts, and its next step donates them.
        return jax.device_put(to_host(variables), self._whole)

    def start(self, pixels: Sequence[np.ndarray], extents: Sequence[tuple[int, int]]) -> Detections:
        """Starts on up to `batch_size` tiles [H, W, 3] and returns at once. Blank tiles fill the batch."""
        images = np.zeros((self.batch_size, *self._tile, 3), np.uint8)
        sizes = np.full((self.batch_size, 2), self._tile, np.int32)
        images[: len(pixels)], sizes[: len(extents)] = pixels, extents
        return self._detect(self._variables, *jax.device_put((images, sizes), self._split))


def fetch(detections: Detections) -> list[Predictions]:
    """Waits for a batch, and gives each tile's detections in input pixels."""
    tiles = []
    for boxes, scores, labels, valid, capped in zip(*jax.device_get(detections), strict=True):
        real = valid & np.isfinite(boxes).all(1) & (boxes[:, 2:4] > 0).all(1)
        quads = box_corners(boxes[real].astype(np.float64))
        tiles.append(Predictions(quads, scores[real].astype(np.float64), labels[real], int(capped)))
    return tiles
