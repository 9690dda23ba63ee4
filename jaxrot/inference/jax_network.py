"""The compiled programs of prediction: a fixed number of inputs in, on every local device."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.export import export
from jax.sharding import Mesh, NamedSharding
from jax.stages import Compiled, Lowered
from ml_collections import ConfigDict

from jaxrot.devices.mesh import data_mesh, over_batch, replicated, to_host
from jaxrot.inference.folding import Folded, fold
from jaxrot.inference.network import Network, Program
from jaxrot.inference.traces import kept_traces, trace_key
from jaxrot.inference.windows import ACCELERATOR_SIDE, CPU_SIDE, Shape, rooms, window_shapes
from jaxrot.target import current_target, targeting

ACCELERATOR_PIXELS = ACCELERATOR_SIDE**2  # per device and call
_RUNS_ONCE: dict[str, Any] = {"xla_backend_optimization_level": 0}
_ON_A_CPU: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
if jax.__version_info__ < (0, 11):  # Its older code generator needs two thirds of the time, for programs as quick.
    _ON_A_CPU["xla_cpu_use_fusion_emitters"] = False


def tiles_per_call(mesh: Mesh, tile: Sequence[int], tiles_per_device: int = 0) -> int:
    """The batch of prediction. A `tiles_per_device` of 0 is the number that suits the devices."""
    if not tiles_per_device:
        accelerator = current_target(mesh).accelerator
        tiles_per_device = int(np.clip(ACCELERATOR_PIXELS // math.prod(tile), 1, 16)) if accelerator else 1
    return tiles_per_device * mesh.size


class Traced(NamedTuple):
    """A jitted function, with the shapes of its arguments."""

    function: Any
    arguments: tuple

    def lower(self) -> Lowered:
        return self.function.lower(*self.arguments)


def trace_detection(model: Any, mesh: Mesh, variables: Any, size: int, shape: Sequence[int]) -> tuple[Traced, Traced]:
    """The two programs of prediction on `mesh`, for the present target. The first runs once.

    They are variables -> weights, and (weights, images [size, H, W, 3] uint8, extents [size, 2]) -> the detections.
    """
    whole, split = replicated(mesh), over_batch(mesh)
    folded: list[Folded] = []

    def inputs(count: int) -> tuple[jax.ShapeDtypeStruct, ...]:
        # Shapes, since JAX does not split a NumPy argument among devices once there are several processes.
        return jax.ShapeDtypeStruct((count, *shape, 3), np.uint8), jax.ShapeDtypeStruct((count, 2), np.int32)

    def detect(variables: Any, images: jax.Array, extents: jax.Array) -> tuple:
        return tuple(model.apply(variables, images.astype(np.float32), extents, method="detect"))

    def prepare(variables: Any) -> list[jax.Array]:
        folded.append(fold(detect, variables, *(jnp.zeros(x.shape, x.dtype) for x in inputs(size // mesh.size))))
        return folded[0].prepare(variables)

    def on_devices(function: Callable, given: tuple[NamedSharding, ...], result: NamedSharding) -> Any:
        specs = tuple(sharding.spec for sharding in given)
        shared = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=result.spec, check_vma=False)
        return jax.jit(shared, in_shardings=given)

    first = on_devices(prepare, (whole,), whole)
    weights = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in first.eval_shape(variables)]
    second = on_devices(folded[0].apply, (whole, split, split), split)
    return Traced(first, (variables,)), Traced(second, (weights, *inputs(size)))


class JaxNetwork(Network):
    """Each device runs the same program on its own inputs, however many devices there are."""

    def __init__(self, config: ConfigDict, model: Any, variables: Any, from_config: bool = False):
        """If the model is the one that the config describes, its traces are kept wherever compiled programs are."""
        self._config, self._model, self._mesh = config, model, data_mesh(local=True)
        self._target = current_target(self._mesh)
        self._variables = self._place(variables)
        self._programs: dict[tuple[Shape, int], tuple[Compiled, Compiled]] = {}
        self._preparations: dict[str, Compiled] = {}  # by their text: most shapes share one, and so its weights
        self._weights: dict[Compiled, list[jax.Array]] = {}
        is_kept = from_config and jax.config.values["jax_compilation_cache_dir"] and jax.device_count() == 1
        self._trace_key = trace_key(config) if is_kept and not self._target.accelerator else ""
        side = ACCELERATOR_SIDE if self._target.accelerator else CPU_SIDE
        shapes = window_shapes(config, model.backbone.spec.multiple, side)
        # A GPU program holds its thread until its last loop ends. Meanwhile the other thread sends the next batch.
        super().__init__(shapes, threads=2 if self._target.accelerator else 1)

    def with_variables(self, variables: Any) -> Self:
        network = copy.copy(self)
        network._variables, network._weights = self._place(variables), {}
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
            self._programs[shape, room] = self._compile(shape, room)
        prepare, detect = self._programs[shape, room]
        if prepare not in self._weights:
            self._weights[prepare] = prepare(self._variables)
        weights = self._weights[prepare]

        def run(*inputs: np.ndarray) -> tuple:
            return jax.device_get(detect(weights, *jax.device_put(inputs, over_batch(self._mesh))))

        return run

    def _compile(self, shape: Shape, room: int) -> tuple[Compiled, Compiled]:
        size = self.batch_size(shape, room)

        def trace() -> Sequence[Traced]:
            model = self._model if room == 1 else self._model.with_room(room)
            return trace_detection(model, self._mesh, self._variables, size, shape)

        with targeting(self._target):
            traced = self._kept(f"{size} {shape} {room}", trace) if self._trace_key else trace()
            prepare, detect = (each.lower() for each in traced)
        if (text := prepare.as_text()) not in self._preparations:
            self._preparations[text] = prepare.compile(_RUNS_ONCE)
        return self._preparations[text], detect.compile(None if self._target.accelerator else _ON_A_CPU)

    def _kept(self, name: str, trace: Callable[[], Sequence[Traced]]) -> Iterator[Traced]:
        key = f"{self._trace_key} {self._target} {jax.tree.structure(self._variables)} {name}"
        for kept in kept_traces(key, lambda: [export(each.function)(*each.arguments) for each in trace()]):
            shapes = (jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated(self._mesh)) for x in kept.in_avals)
            yield Traced(jax.jit(kept.call), jax.tree.unflatten(kept.in_tree, shapes)[0])
