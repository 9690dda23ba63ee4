"""A detector's graphs: model.onnx, which stands alone, and one for each window and room, which borrow its weights."""

import functools
import json
from typing import Any

import jax
import numpy as np
import onnx
from ml_collections import ConfigDict
from onnx.external_data_helper import set_external_data
from tqdm import tqdm

from data_pipeline.tiling import PAD_COLOUR
from jaxrot.emitter import Graph, Value, dense, emit, to_model
from jaxrot.emitter.graph import Tensor, integers
from jaxrot.inference.onnx.manifest import MODEL, graph_name
from jaxrot.inference.windows import Shape, rooms, window_shapes
from jaxrot.messages import hides_bars
from jaxrot.models.build import build_model
from jaxrot.ops.structures import Detections
from jaxrot.target import PORTABLE, targeting

_BORROWED_BYTES = 1024  # Smaller constants, such as shapes, must be in the graph itself for a runtime to infer from.
_DESCRIPTION = (
    "Oriented object detection. `image` is RGB, prepared as the metadata's `preprocessing` says. `boxes` are "
    "(cx, cy, w, h, angle) in its pixels, best first; the angle is in radians, clockwise on screen. "
    "`labels` index the metadata's `classes`. `capped` means that the image may hold more objects than these."
)


def build_graphs(config: ConfigDict, variables: dict, min_scores: dict) -> tuple[tuple[Shape, ...], dict[str, bytes]]:
    """The shapes of the windows, and the content of each file."""
    weights = [Value.constant(array, learned=True) for array in jax.tree.leaves(variables)]
    with targeting(PORTABLE):
        model = build_model(config)
        shapes = window_shapes(config, model.backbone.spec.multiple)
        programs = [(shape, room) for shape in shapes for room in rooms(config, shape)]
        files: dict[str, bytes] = {}
        places: dict[str, int] = {}
        for shape, room in tqdm(programs, "Exporting", leave=False, unit="graph", disable=hides_bars()):
            detect = functools.partial(_detect, *_trace(model, variables, shape, room), weights, shape)
            if not files:
                alone = _standing_alone(detect, shape, _metadata(config, shape, min_scores))
                files[MODEL] = alone.SerializeToString()
                places = _places(alone, files[MODEL])
            files[graph_name(shape, room)] = _borrowing(_for_windows(detect, shape), places).SerializeToString()
    return shapes, files


def _trace(model: Any, variables: dict, shape: Shape, room: int) -> tuple[Any, Any]:
    """The jaxpr of (variables, images, extents) -> Detections, and the tree of its outputs."""
    roomy = model if room == 1 else model.with_room(room)

    def detect(variables: dict, images: jax.Array, extents: jax.Array) -> Detections:
        return roomy.apply(variables, images.astype(np.float32), extents, method="detect")

    inputs = jax.ShapeDtypeStruct((1, *shape, 3), np.uint8), jax.ShapeDtypeStruct((1, 2), np.int32)
    program, outputs = jax.make_jaxpr(detect, return_shape=True)(variables, *inputs)
    return program, jax.tree.structure(outputs)


def _detect(
    program: Any, tree: Any, weights: list[Value], shape: Shape, graph: Graph, planes: Tensor, extents: Tensor
) -> dict[str, Value]:
    """Writes the program for `planes` [1, 3, H, W] and `extents` [1, 2]. Gives the fields that its detections have."""
    inputs = Value.of(planes, (1, *shape, 3), np.uint8, (0, 3, 1, 2)), Value.of(extents, (1, 2), np.int32)
    found = tree.unflatten(emit(graph, program, [*weights, *inputs]))
    return {name: value for name, value in found._asdict().items() if value is not None}


def _for_windows(detect: Any, shape: Shape) -> onnx.ModelProto:
    """The program as `Network` calls it."""
    graph = Graph()
    images, extents = graph.input(np.uint8, (1, *shape, 3), "images"), graph.input(np.int32, (1, 2), "extents")
    for name, value in detect(graph, graph.transpose(images, (0, 3, 1, 2)), extents).items():
        graph.output(dense(graph, value), value.dtype, value.shape, name)
    return to_model(graph)


def _standing_alone(detect: Any, shape: Shape, metadata: dict[str, str]) -> onnx.ModelProto:
    """The program for one image of any size up to `shape`, which it pads. It gives only rows that hold an object."""
    graph = Graph()
    image = graph.input(np.uint8, ("height", "width", 3), "image")
    size = graph("Shape", image, end=2)
    # Pad would cut a larger image without a word. This way, the Reshape refuses it.
    pads = graph("Concat", integers([0, 0]), graph("Max", graph("Sub", integers(shape), size), integers(0)), axis=0)
    bands = (graph("Gather", image, integers(band), axis=2) for band in range(3))
    padded = [graph("Pad", band, pads, np.array(fill, np.uint8)) for band, fill in zip(bands, PAD_COLOUR, strict=True)]
    planes = graph("Reshape", graph("Concat", *padded, axis=0), integers([1, 3, *shape]))
    found = detect(graph, planes, graph.reshape(graph.cast(size, np.int32), (2,), (1, 2)))

    def rows(value: Value) -> Tensor:
        return dense(graph, value, shape=value.shape[1:])

    centres = graph("Gather", rows(found["boxes"]), integers([1, 0]), axis=1)
    beyond = graph("ReduceMax", graph("Sub", centres, graph.cast(size, np.float32)), integers([1]), keepdims=0)
    real = graph("And", rows(found.pop("valid")), graph("Less", beyond, np.zeros((), np.float32)))
    capped = found.pop("capped")
    for name, value in found.items():
        graph.output(graph("Compress", rows(value), real, axis=0), value.dtype, ("objects", *value.shape[2:]), name)
    graph.output(rows(capped), bool, (), "capped")

    model = to_model(graph)
    model.doc_string = _DESCRIPTION
    next(node for node in model.graph.node if planes in node.output).name = "image_must_fit_{}x{}".format(*shape)
    onnx.helper.set_model_props(model, metadata)
    return model


def _metadata(config: ConfigDict, shape: Shape, min_scores: dict) -> dict[str, str]:
    data = config.data
    preprocessing = {key: data[key] for key in ("bands", "stretch", "resolution", "scales", "long_scales")}
    preprocessing |= {"fit": data.tile if data.fit else None, "window": shape, "gap": data.gap}
    values = {"classes": data.classes, "preprocessing": preprocessing, "min_scores": min_scores}
    values |= {"heading_classes": data.heading_classes or data.classes} if data.heading else {}
    return {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}


def _places(model: onnx.ModelProto, content: bytes) -> dict[str, int]:
    """Where each large constant's bytes start in the model's file. They lie in the order of the initializers."""
    places, end = {}, 0
    for tensor in model.graph.initializer:
        if len(data := tensor.raw_data) >= _BORROWED_BYTES:
            places[tensor.name] = content.index(data, end)
            end = places[tensor.name] + len(data)
    return places


def _borrowing(model: onnx.ModelProto, places: dict[str, int]) -> onnx.ModelProto:
    """Makes the constants that model.onnx has too into ONNX's external data, which lies in that file."""
    for tensor in model.graph.initializer:
        if tensor.name in places:
            set_external_data(tensor, MODEL, places[tensor.name], len(tensor.raw_data))
            tensor.ClearField("raw_data")
    return model
