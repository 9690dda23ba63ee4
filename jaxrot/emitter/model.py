"""From a finished graph to an ONNX model: unused nodes go, and scales and shifts are folded into convolutions."""

from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper

from jaxrot.emitter.graph import Graph, Node, Port, Scope

OPSET = 18
_IR_VERSION = 8  # the oldest that has this opset


def to_model(graph: Graph) -> onnx.ModelProto:
    """The model of everything that the graph's outputs need."""
    _fold(graph, _prune(graph.main))
    used = _prune(graph.main)
    main = _to_proto(graph.main)
    main.initializer.extend(numpy_helper.from_array(x, name) for name, x in graph.constants.items() if name in used)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(main, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="jaxrot")


def _prune(scope: Scope) -> Counter[str]:
    """Drops the nodes that no output needs, and counts the uses of each tensor."""
    uses, kept = Counter(port.name for port in scope.outputs), []
    for node in reversed(scope.nodes):
        if any(name in uses for name in node.outputs):
            kept.append(node)
            uses.update(node.inputs)
            for value in node.attributes.values():
                if isinstance(value, Scope):
                    uses.update(_prune(value))
    scope.nodes = kept[::-1]
    return uses


def _fold(graph: Graph, uses: Counter[str]) -> None:
    """A node that scales or shifts the channels of a convolution, and is its only user, becomes that convolution."""
    convolutions: dict[str, Node] = {}
    for node in graph.main.nodes:
        if node.op in ("Add", "Sub", "Mul", "Div"):
            first, second = (
                node.inputs[::-1] if node.op in ("Add", "Mul") and node.inputs[1] in convolutions else node.inputs
            )
            if first in convolutions and uses[first] == 1 and second in graph.constants:
                _absorb(graph, convolutions[first], node, graph.constants[second])
        if node.op == "Conv" and node.inputs[1] in graph.constants:
            convolutions[node.outputs[0]] = node


def _absorb(graph: Graph, convolution: Node, node: Node, constant: np.ndarray) -> None:
    x, kernel_name, *bias_name = convolution.inputs
    kernel = graph.constants[kernel_name]
    channels = (len(kernel), *[1] * (kernel.ndim - 2))
    if constant.shape not in ((), (1,) * kernel.ndim, (1, *channels)):
        return
    values = np.broadcast_to(constant.ravel(), len(kernel))
    bias = graph.constants[bias_name[0]] if bias_name else np.zeros(len(kernel), np.float32)
    operation = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}[node.op]
    if node.op in ("Mul", "Div"):
        kernel_name = graph.name(operation(kernel, values.reshape(*channels, 1)))
    node.op, node.attributes = "Conv", convolution.attributes
    node.inputs = [x, kernel_name, graph.name(operation(bias, values))]


def _to_proto(scope: Scope) -> onnx.GraphProto:
    def describe(port: Port) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            port.name, helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype)), port.shape
        )

    nodes = []
    for node in scope.nodes:
        attributes = {key: _to_proto(x) if isinstance(x, Scope) else x for key, x in node.attributes.items()}
        nodes.append(helper.make_node(node.op, node.inputs, node.outputs, **attributes))
    inputs, outputs = list(map(describe, scope.inputs)), list(map(describe, scope.outputs))
    return helper.make_graph(nodes, "body" if scope.depth else "jaxrot", inputs, outputs)
