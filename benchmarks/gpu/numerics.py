"""The device's answers against the CPU's. Each is computed in its own process, with its own forms of the operations.

The network is the narrow one, which has every kind of layer and compiles quickly.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.gpu.settings import Settings
from benchmarks.speed import networks, workloads
from benchmarks.speed.timing import Result
from jaxrot import geometry
from jaxrot.models.build import build_model
from jaxrot.ops.levels import flatten_levels
from jaxrot.ops.roi_align import RoIAlign

Arrays = dict[str, np.ndarray]

# Of the difference's norm over the reference's. Rounding reorders proposals, which changes the sample that a loss
# is taken on, so a step agrees less closely than a layer.
_TOLERANCES = {
    "float32": {"pyramid": 1e-3, "losses": 0.05, "gradient norm": 0.1},
    "bfloat16": {"pyramid": 0.1, "losses": 0.1, "gradient norm": 0.25},
}
_OPERATION_TOLERANCES = {"IoU": 1e-4, "NMS": 0.0, "RoIAlign": 1e-4, "RoIAlign's gradient": 1e-4}


def reference(settings: Settings) -> Result:
    np.savez(Path(settings.out, "reference.npz"), **_operations(), **_network(settings, "float32"))
    return {}


def numerics(settings: Settings) -> Result:
    """Rows of a name, its error and its tolerance."""
    wanted = np.load(Path(settings.out, "reference.npz"))

    def compare(found: Arrays, tolerances: dict[str, float], suffix: str = "") -> list[tuple[str, float, float]]:
        errors = {name: np.linalg.norm(x - wanted[name]) / np.linalg.norm(wanted[name]) for name, x in found.items()}
        return [(name + suffix, error, tolerances[name]) for name, error in errors.items()]

    rows = compare(_operations(), _OPERATION_TOLERANCES)
    with jax.default_matmul_precision("highest"):  # or a GPU rounds float32 products to TF32
        rows += compare(_network(settings, "float32"), _TOLERANCES["float32"], ", float32")
    return {"rows": rows + compare(_network(settings, "bfloat16"), _TOLERANCES["bfloat16"], ", bfloat16")}


def _operations() -> Arrays:
    boxes, random = workloads.random_boxes(500, 256), np.random.RandomState(0)
    maps = [random.standard_normal((1, side, side, 8)).astype(np.float32) for side in (64, 32, 16, 8, 4)]
    cells, levels = flatten_levels(maps, (4, 8, 16, 32, 64))

    @jax.jit
    def pool(cells: jax.Array, boxes: jax.Array) -> tuple[jax.Array, jax.Array]:
        pooled, pull_back = jax.vjp(lambda cells: RoIAlign(7, 2, 20.0)(cells, levels, boxes), cells)
        return pooled, pull_back(pooled)[0]

    kept = geometry.nms(boxes, workloads.distinct_scores(len(boxes)), workloads.NMS_THRESHOLD)
    found = geometry.pairwise_iou(boxes, boxes), kept, *pool(cells[0], boxes)
    return {name: np.asarray(x, np.float32) for name, x in zip(_OPERATION_TOLERANCES, found, strict=True)}


def _network(settings: Settings, dtype: str) -> Arrays:
    narrow = settings._replace(small=True, batch=2, dtype=dtype)
    config, batch = narrow.config(), narrow.noise_batch()
    variables, model = networks.calibrated_variables(config), build_model(config)

    def pyramid(variables: dict, images: jax.Array) -> jax.Array:
        return jnp.concatenate([level.ravel() for level in model.apply(variables, images, method="features")])

    metrics = networks.Training(config, variables, batch)()
    terms = [metrics[name] for name in sorted(metrics) if name.endswith(("class", "box"))]
    found = {
        "pyramid": jax.jit(pyramid)(variables, batch.images),
        "losses": terms,
        "gradient norm": [metrics["gradient_norm"]],
    }
    return {name: np.asarray(x, np.float32) for name, x in found.items()}
