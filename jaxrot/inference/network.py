"""The compiled program of prediction: a fixed number of tiles in, on every local device."""

import copy
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh

from data_pipeline.boxes import box_corners, front_first
from jaxrot.devices.mesh import data_mesh, over_batch, replicated, to_host
from jaxrot.inference.predictions import Predictions
from jaxrot.ops.structures import Detections
from jaxrot.target import current_target, targeting

ACCELERATOR_PIXELS = 4 * 1024 * 1024  # per device and call

Extent = tuple[int, int]  # the height and width of a tile's content


def tiles_per_call(mesh: Mesh, tile: Sequence[int], tiles_per_device: int = 0) -> int:
    """The batch of prediction. A `tiles_per_device` of 0 is the number that suits the devices."""
    if not tiles_per_device:
        accelerator = current_target(mesh).accelerator
        tiles_per_device = int(np.clip(ACCELERATOR_PIXELS // (tile[0] * tile[1]), 1, 16)) if accelerator else 1
    return tiles_per_device * mesh.size


def detection_program(model: Any, mesh: Mesh) -> Any:
    """(variables, images [B, H, W, 3] uint8, extents [B, 2]) -> Detections, for the target of `mesh`."""
    target = current_target(mesh)

    def detect(variables: Any, images: jax.Array, extents: jax.Array) -> Detections:
        with targeting(target):
            return model.apply(variables, images.astype(np.float32), extents, method="detect")

    whole, split = replicated(mesh), over_batch(mesh)
    specs = whole.spec, split.spec, split.spec
    shared = jax.shard_map(detect, mesh=mesh, in_specs=specs, out_specs=split.spec, check_vma=False)
    return jax.jit(shared, in_shardings=(whole, split, split))


class Network:
    """A model with its weights. Each device runs the same program on its own tiles, however many devices there are."""

    def __init__(self, model: Any, variables: Any, tile: tuple[int, int], tiles_per_device: int = 0):
        self._model, self._tile, self._mesh = model, tile, data_mesh(local=True)
        self.batch_size = tiles_per_call(self._mesh, tile, tiles_per_device)
        self._target = current_target(self._mesh)
        self._variables = self._place(variables)
        self._programs: dict[int, Any] = {}  # by their room
        # A GPU program holds its thread until its last loop ends. Meanwhile the other thread sends the next batch.
        self._threads = ThreadPoolExecutor(2 if self._target.accelerator else 1, "jaxrot-network")

    def with_variables(self, variables: Any) -> Self:
        """The same compiled programs with other weights."""
        network = copy.copy(self)
        network._variables = self._place(variables)
        return network

    def _place(self, variables: Any) -> Any:
        # A copy through the host: training's arrays may span other hosts, and its next step donates them.
        return jax.device_put(to_host(variables), replicated(self._mesh))

    def start(self, pixels: Sequence[np.ndarray], extents: Sequence[Extent], room: int = 1) -> Future[Detections]:
        """Starts on up to a batch of tiles [H, W, 3] and returns at once. `room` multiplies the model's caps."""
        if room not in self._programs:
            with targeting(self._target):
                program = detection_program(self._model if room == 1 else self._model.with_room(room), self._mesh)
            # Shapes, since JAX does not split a NumPy argument among devices once there are several processes.
            shapes = (jax.ShapeDtypeStruct(blank.shape, blank.dtype) for blank in self._fill([], [], room))
            self._programs[room] = program.lower(self._variables, *shapes).compile()

        def detect() -> Detections:
            inputs = jax.device_put(self._fill(pixels, extents, room), over_batch(self._mesh))
            return self._programs[room](self._variables, *inputs)

        return self._threads.submit(detect)

    def predict(self, pixels: Sequence[np.ndarray], extents: Sequence[Extent], room: int) -> list[Predictions]:
        """The detections in any number of tiles."""
        size = self._batch_size(room)
        running = [self.start(pixels[i : i + size], extents[i : i + size], room) for i in range(0, len(pixels), size)]
        return [found for batch in running for found in fetch(batch)][: len(pixels)]

    def _batch_size(self, room: int) -> int:
        """More room takes more memory, so it takes fewer tiles at a time."""
        return max(self.batch_size // self._mesh.size // room, 1) * self._mesh.size

    def _fill(
        self, pixels: Sequence[np.ndarray], extents: Sequence[Extent], room: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """A whole batch, with blank tiles after the given ones."""
        images = np.zeros((self._batch_size(room), *self._tile, 3), np.uint8)
        sizes = np.full((len(images), 2), self._tile, np.int32)
        for row, given in enumerate(zip(pixels, extents, strict=True)):
            images[row], sizes[row] = given
        return images, sizes


def fetch(detections: Future[Detections]) -> list[Predictions]:
    """Waits for a batch, and gives each tile's detections in input pixels."""
    tiles = []
    *fields, headings = jax.device_get(detections.result())
    for tile, (boxes, scores, labels, valid, capped) in enumerate(zip(*fields, strict=True)):
        real = valid & np.isfinite(boxes).all(1) & (boxes[:, 2:4] > 0).all(1)
        quads = box_corners(boxes[real].astype(np.float64))
        if directed := headings is not None:
            quads = front_first(quads, headings[tile][real])
        tiles.append(Predictions(quads, scores[real].astype(np.float64), labels[real], int(capped), directed=directed))
    return tiles
