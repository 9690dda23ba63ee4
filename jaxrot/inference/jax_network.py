"""The compiled programs of prediction: a fixed number of inputs in, on every local device."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from jaxrot.devices.mesh import data_mesh, over_batch, replicated, to_host
from jaxrot.inference.network import Network, Program
from jaxrot.inference.windows import ACCELERATOR_SIDE, CPU_SIDE, Shape, rooms, window_shapes
from jaxrot.ops.structures import Detections
from jaxrot.target import current_target, targeting

ACCELERATOR_PIXELS = ACCELERATOR_SIDE**2  # per device and call


def tiles_per_call(mesh: Mesh, tile: Sequence[int], tiles_per_device: int = 0) -> int:
    """The batch of prediction. A `tiles_per_device` of 0 is the number that suits the devices."""
    if not tiles_per_device:
        accelerator = current_target(mesh).accelerator
        tiles_per_device = int(np.clip(ACCELERATOR_PIXELS // math.prod(tile), 1, 16)) if accelerator else 1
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


class JaxNetwork(Network):
    """Each device runs the same program on its own inputs, however many devices there are."""

    def __init__(self, config: ConfigDict, model: Any, variables: Any):
        self._config, self._model, self._mesh = config, model, data_mesh(local=True)
        self._target = current_target(self._mesh)
        self._variables = self._place(variables)
        self._programs: dict[tuple[Shape, int], Any] = {}
        side = ACCELERATOR_SIDE if self._target.accelerator else CPU_SIDE
        shapes = window_shapes(config, model.backbone.spec.multiple, side)
        # A GPU program holds its thread until its last loop ends. Meanwhile the other thread sends the next batch.
        super().__init__(shapes, threads=2 if self._target.accelerator else 1)

    def with_variables(self, variables: Any) -> Self:
        network = copy.copy(self)
        network._variables = self._place(variables)
        return network

    def _place(self, variables: Any) -> Any:
        # A copy through the host: training's arrays may span other hosts, and its next step donates them.
        return jax.device_put(to_host(variables), replicated(self._mesh))

    def batch_size(self, shape: Shape, room: int) -> int:
        """A later try has more room, which takes more memory, so it takes fewer inputs at a time."""
        usual = tiles_per_call(self._mesh, shape, self._config.predict.tiles_per_device) // self._mesh.size
        return max(usual // (room // next(rooms(self._config, shape))), 1) * self._mesh.size

    def program(self, shape: Shape, room: int) -> Program:
        if (shape, room) not in self._programs:
            with targeting(self._target):
                program = detection_program(self._model if room == 1 else self._model.with_room(room), self._mesh)
            # Shapes, since JAX does not split a NumPy argument among devices once there are several processes.
            size = self.batch_size(shape, room)
            inputs = jax.ShapeDtypeStruct((size, *shape, 3), np.uint8), jax.ShapeDtypeStruct((size, 2), np.int32)
            self._programs[shape, room] = program.lower(self._variables, *inputs).compile()

        def run(*inputs: np.ndarray) -> Detections:
            placed = jax.device_put(inputs, over_batch(self._mesh))
            return jax.device_get(self._programs[shape, room](self._variables, *placed))

        return run
