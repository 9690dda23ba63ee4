"""Time and memory of the public functions, each at three sizes.

The memory of a JAX function is what XLA plans for its arguments, results and temporaries. That of any other function
is the most that Python and NumPy hold for it at once.
"""

import functools
import sys
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxrot
from benchmarks.speed import networks, workloads
from benchmarks.speed.interfaces.growth import Growth, three_sizes
from benchmarks.speed.timing import Result, median_seconds, serve
from data_pipeline.boxes import box_corners
from data_pipeline.dataset.generated import draw_scene
from jaxrot import geometry, losses
from jaxrot.inference.dota_files import write_results
from jaxrot.inference.geojson import write_geojson
from jaxrot.inference.predictions import Predictions
from jaxrot.models.build import build_model
from jaxrot.models.detection_model import DetectionModel
from jaxrot.ops.structures import Targets

_BOXES = 2000
_BUDGET = 0.5  # seconds for each size
_OF_BOXES = (
    "box_to_quad",
    "enclosing_rect",
    "from_le135",
    "from_opencv",
    "to_le90",
    "to_le135",
    "to_opencv",
    "wrap_angle",
)
_OF_PAIRS = (
    "ciou_loss",
    "constraint_loss",
    "diou_loss",
    "gaussian_skew_iou",
    "giou_loss",
    "gwd_loss",
    "iou_loss",
    "kld_loss",
)


def _compiled(
    work: str, function: Callable, inputs: Callable[[int], tuple], usual: int, unit: str = "boxes", power: int = 1
) -> Growth:
    seconds, megabytes = [], []
    for size in three_sizes(usual):
        arguments = jax.device_put(inputs(size))
        program = jax.jit(function).lower(*arguments).compile()
        plan = program.memory_analysis()
        megabytes.append((plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes) / 1e6)
        seconds.append(
            median_seconds(lambda call=program, given=arguments: jax.block_until_ready(call(*given)), _BUDGET)
        )
    return Growth(work, unit, three_sizes(usual), seconds, megabytes, power)


def _on_host(work: str, function: Callable, make: Callable[[int], object], usual: int, unit: str) -> Growth:
    seconds, megabytes = [], []
    for size in three_sizes(usual):
        call = functools.partial(function, make(size))
        seconds.append(median_seconds(call, _BUDGET))
        tracemalloc.start()
        call()
        megabytes.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
    return Growth(work, unit, three_sizes(usual), seconds, megabytes)


def _one(count: int) -> tuple[np.ndarray]:
    return (workloads.random_boxes(count),)


def _pair(count: int) -> tuple[np.ndarray, np.ndarray]:
    return workloads.random_boxes(count), workloads.random_boxes(count) + np.float32([3, -2, 4, 1, 0.2])


def _rects(count: int) -> tuple[np.ndarray]:
    boxes = workloads.random_boxes(count)
    return (np.c_[boxes[:, :2], boxes[:, :2] + boxes[:, 2:4]],)


def _geometry(usual: int) -> Iterator[Growth]:
    def scored(make: Callable) -> Callable[[int], tuple]:
        return lambda count: (*make(count), workloads.distinct_scores(count), workloads.NMS_THRESHOLD)

    inputs = dict.fromkeys(_OF_BOXES, _one) | {
        "swap_sides": lambda count: (*_one(count), np.arange(count) % 2 == 0),
        "quad_to_box": lambda count: (box_corners(*_one(count)).astype(np.float32),),
        "rect_to_box": _rects,
        "iou": _pair,
        "rect_iou": lambda count: 2 * _rects(count),
        "nms": scored(_one),
        "rect_nms": scored(_rects),
    }
    for name, make in inputs.items():
        yield _compiled(f"`geometry.{name}`", getattr(geometry, name), make, usual)
    yield _compiled("`geometry.pairwise_iou`", geometry.pairwise_iou, _pair, usual, "boxes a side", power=2)
    coder = geometry.BoxCoder()
    yield _compiled("`BoxCoder`, there and back", lambda a, b: coder.decode(a, coder.encode(a, b)), _pair, usual)


def _losses(usual: int) -> Iterator[Growth]:
    functions = {name: getattr(losses, name) for name in _OF_PAIRS} | {
        "eas_loss": lambda a, b: losses.eas_loss(a[:, 4] - b[:, 4], a, b),
        "smooth_l1": lambda a, b: losses.smooth_l1(a - b, 1.0),
        "focal_loss": lambda a, b: losses.focal_loss(a - b, b > 50),
    }
    for name, loss in functions.items():
        differentiate = jax.value_and_grad(lambda a, b, loss=loss: loss(a, b).sum())
        yield _compiled(f"`losses.{name}` with its gradient", differentiate, _pair, usual)


def _matching(small: bool) -> Iterator[Growth]:
    """The parts of a full-size step whose work follows the objects: matching them with every anchor."""
    side = workloads.tile_size(small)

    def targets(count: int) -> tuple[Targets]:
        return (Targets(*workloads.noise_tiles(side, 15, objects=count)[2:]),)

    def features(model: DetectionModel) -> list[jax.Array]:
        return [jnp.zeros((1, -(-side // s), -(-side // s), 1)) for s in model.pyramid.strides]

    rpn = (two_stage := build_model(networks.timed_config("rebidet_sa3_eas", small=small))).head.rpn
    anchors = np.concatenate(rpn.anchors(tuple(x.shape[1:3] for x in features(two_stage))))
    match = jax.vmap(lambda objects: rpn.match(anchors, np.array([side, side]), objects))
    yield _compiled("The RPN's matching", match, targets, workloads.OBJECTS, "objects")

    head = (one_stage := build_model(networks.timed_config("retinanet", small=small))).head

    def assign(objects: Targets) -> object:
        levels, _ = head.init_with_output(jax.random.key(0), features(one_stage))
        return head.assign(jnp.concatenate([level[0] for level in levels]), objects)

    yield _compiled("RetinaNet's matching", assign, targets, workloads.OBJECTS, "objects")


def _detections(count: int) -> Predictions:
    quads = box_corners(workloads.random_boxes(count).astype(float))
    return Predictions(quads, workloads.distinct_scores(count).astype(float), np.zeros(count, np.int32))


def arrays(small: bool) -> Result:
    usual = workloads.box_count(_BOXES, small)
    return {"rows": [*_geometry(usual), *_losses(usual), *_matching(small)]}


def detector(workdir: str, small: bool) -> Result:
    scene, usual = np.asarray(draw_scene(np.random.default_rng(0))[0]), workloads.box_count(_BOXES, small)
    model = jaxrot.load(workdir)

    def strip(scenes: int) -> np.ndarray:
        return np.tile(scene, (1, scenes, 1))

    with tempfile.TemporaryDirectory() as folder:
        writers = {
            "write_results": lambda found: write_results(Path(folder), {"scene": found}, ["ship"]),
            "write_geojson": lambda found: write_geojson(Path(folder, "scene.geojson"), found, ["ship"]),
        }
        rows = [_on_host(f"`{name}`", write, _detections, usual, "detections") for name, write in writers.items()]
    rows.append(_on_host("`Detector.predict`", model.predict, strip, 1 if small else 4, "scenes side by side"))
    return {"rows": rows}


if __name__ == "__main__":
    serve(sys.argv[1:], arrays, detector)
