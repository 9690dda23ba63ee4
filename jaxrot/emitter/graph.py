"""An ONNX graph in the making. A node is written once, and outside every loop that it does not depend on."""

import dataclasses
import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from onnx.helper import np_dtype_to_tensor_dtype

Tensor = str | np.ndarray  # a name in the graph, or a constant
Shape = tuple[int, ...]


class Port(NamedTuple):
    """An input or an output of a graph."""

    name: str
    dtype: DTypeLike
    shape: Sequence[int | str | None]  # a length that varies is a name, or None


@dataclasses.dataclass
class Node:
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


@dataclasses.dataclass(eq=False)
class Scope:
    """The main graph, a loop's body or a branch."""

    depth: int = 0
    branch: bool = False
    trips: int = 1  # how often it is run, if that is known
    inputs: list[Port] = dataclasses.field(default_factory=list)
    outputs: list[Port] = dataclasses.field(default_factory=list)
    nodes: list[Node] = dataclasses.field(default_factory=list)
    written: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # the outputs of each node, by its text


def integers(values: Any) -> np.ndarray:
    """Shapes, axes and indices, as ONNX takes them."""
    return np.asarray(values, np.int64)


class Graph:
    """Calling it adds a node, as in `graph("Add", a, b)`."""

    def __init__(self) -> None:
        self.main = Scope()
        self.constants: dict[str, np.ndarray] = {}
        self._open = [self.main]
        self._depths: dict[str, int] = {}
        self._producers: dict[str, Node] = {}
        self._reshaped: dict[str, tuple[str, Shape]] = {}
        self._numbers = itertools.count()

    def __call__(self, op: str, *inputs: Tensor, **attributes: Any) -> str:
        return self.node(op, inputs, 1, **attributes)[0]

    def node(self, op: str, inputs: Sequence[Tensor], outputs: int, **attributes: Any) -> list[str]:
        """Adds a node with that many outputs. An input of "" is one that is left out."""
        names = [self.name(tensor) for tensor in inputs]
        depths = [self._depths.get(name, 0) for name in names] + [scope.depth for scope in self._open if scope.branch]
        nested = any(isinstance(value, Scope) for value in attributes.values())
        scope = self._open[-1 if nested else max(depths, default=0)]
        text = str(next(self._numbers)) if nested else repr((op, names, attributes))
        if text not in scope.written:
            node = Node(op, names, [self._new(op, scope) for _ in range(outputs)], attributes)
            scope.nodes.append(node)
            scope.written[text] = node.outputs
            self._producers |= dict.fromkeys(node.outputs, node)
        return scope.written[text]

    def name(self, tensor: Tensor) -> str:
        """A constant is named by its content, so equal ones are stored once."""
        if isinstance(tensor, str):
            return tensor
        array = np.asarray(tensor, order="C")
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
        digest.update(array.data)
        self.constants[name := f"c{digest.hexdigest()[:16]}"] = array
        return name

    def producer(self, tensor: Tensor, *ops: str) -> Node | None:
        """The node that makes `tensor`, if it is one of `ops`."""
        node = self._producers.get(tensor) if isinstance(tensor, str) else None
        return node if node and node.op in ops else None

    def input(self, dtype: DTypeLike, shape: Sequence[int | str | None], name: str = "") -> str:
        """A new input of the innermost open scope."""
        scope = self._open[-1]
        scope.inputs.append(Port(name or self._new("input", scope), dtype, shape))
        return scope.inputs[-1].name

    def output(self, tensor: Tensor, dtype: DTypeLike, shape: Sequence[int | str | None], name: str = "") -> None:
        """A new output of the innermost open scope."""
        scope = self._open[-1]
        scope.outputs.append(Port(name or self._new("output", scope), dtype, shape))
        scope.nodes.append(Node("Identity", [self.name(tensor)], [scope.outputs[-1].name], {}))

    @contextmanager
    def scope(self, branch: bool = False, trips: int = 1) -> Iterator[Scope]:
        """Opens a loop's body or a branch. No node is moved out of a branch, which may never be taken."""
        self._open.append(Scope(len(self._open), branch, trips))
        yield self._open[-1]
        self._open.pop()

    @property
    def trips(self) -> int:
        """How often a node that is added now is run, as far as that is known."""
        return math.prod(scope.trips for scope in self._open)

    def cast(self, tensor: Tensor, dtype: DTypeLike) -> Tensor:
        if isinstance(tensor, np.ndarray):
            return tensor.astype(dtype)
        return self("Cast", tensor, to=np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def transpose(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        if isinstance(tensor, np.ndarray):
            return tensor.transpose(order)
        return self("Transpose", tensor, perm=list(order))

    def reshape(self, tensor: Tensor, before: Shape, after: Shape) -> Tensor:
        """A chain of these gives one node at most."""
        if isinstance(tensor, np.ndarray):
            return tensor.reshape(after)
        tensor, before = self._reshaped.get(tensor, (tensor, before))
        if before == after:
            return tensor
        reshaped = self("Reshape", tensor, integers(after), **({"allowzero": 1} if 0 in after else {}))
        self._reshaped[reshaped] = tensor, before
        return reshaped

    def _new(self, prefix: str, scope: Scope) -> str:
        self._depths[name := f"{prefix}{next(self._numbers)}"] = scope.depth
        return name
