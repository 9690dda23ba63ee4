"""A JAX array as a tensor whose axes may be stored in any order, or not at all.

So transposing and broadcasting cost no node, and maps stay in the NCHW order of ONNX from one convolution to the next.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxrot.emitter.graph import Graph, Shape, Tensor, integers

Layout = tuple[int | None, ...]  # for each axis of a tensor, the array's axis that it holds; None if its length is 1


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """An array of `shape`. Along the axes that `layout` lacks, it is the same throughout."""

    tensor: Tensor
    layout: Layout
    shape: Shape
    dtype: np.dtype
    learned: bool = False  # whether it depends on weights
    unsplit: "Value | None" = None  # what it was, if it has just been reshaped

    @classmethod
    def of(
        cls, tensor: Tensor, shape: Sequence[int], dtype: Any, layout: Iterable[int | None] | None = None
    ) -> "Value":
        """By default, the tensor has the array's own axes."""
        axes = range(len(shape)) if layout is None else layout
        kept = tuple(None if axis is None or shape[axis] == 1 else int(axis) for axis in axes)
        return cls(tensor, kept, tuple(shape), stored_type(dtype))

    @classmethod
    def constant(cls, array: Any, dtype: Any = None, learned: bool = False) -> "Value":
        array = np.asarray(array, dtype)
        array = array.astype(stored_type(array.dtype), copy=False)
        return dataclasses.replace(cls.of(array, array.shape, array.dtype), learned=learned)

    @property
    def known(self) -> bool:
        return isinstance(self.tensor, np.ndarray)

    @property
    def scalar(self) -> Any:
        """Its one value, if it is known and the same throughout. Else None."""
        return self.tensor.item() if isinstance(self.tensor, np.ndarray) and not self.axes else None

    @property
    def axes(self) -> list[int]:
        """Those that the tensor holds, in its order."""
        return [axis for axis in self.layout if axis is not None]

    def lengths(self, layout: Iterable[int | None]) -> Shape:
        """The tensor's shape in a layout, if it is not repeated along any axis."""
        return tuple(self.shape[axis] if axis is not None and axis in self.layout else 1 for axis in layout)

    def order(self) -> list[int]:
        """All the array's axes, in an order that needs no transposing."""
        held = iter(self.axes)
        return [next(held) if axis in self.layout else axis for axis in range(len(self.shape))]

    def moved(self, shape: Sequence[int], to: Sequence[int | None] | dict[int, int]) -> "Value":
        """The same tensor as an array of `shape`, in which axis i has become `to[i]`."""
        return Value.of(self.tensor, shape, self.dtype, (None if axis is None else to[axis] for axis in self.layout))


def stored_type(dtype: Any) -> np.dtype:
    """Floats are all float32, for which every runtime has every operator."""
    return np.dtype(np.float32 if jnp.issubdtype(dtype, jnp.floating) else dtype)


def arranged(graph: Graph, value: Value, layout: Iterable[int | None]) -> Tensor:
    """The tensor in a layout that has all its axes. Those along which it is the same throughout have length 1."""
    layout = tuple(layout)
    tensor, lengths = value.tensor, value.lengths(value.layout)
    if (wanted := [axis for axis in layout if axis in value.axes]) != value.axes:
        spare = iter(place for place, axis in enumerate(value.layout) if axis is None)
        # If the ranks agree, transposing alone will do.
        places = layout if len(layout) == len(value.layout) else [None] * value.layout.count(None) + [*wanted]
        order = [value.layout.index(axis) if axis in wanted else next(spare) for axis in places]
        tensor, lengths = graph.transpose(tensor, order), tuple(lengths[place] for place in order)
    return graph.reshape(tensor, lengths, value.lengths(layout))


def dense(graph: Graph, value: Value, layout: Iterable[int | None] | None = None, shape: Shape | None = None) -> Tensor:
    """The whole array, with its axes in the order of `layout`, by default its own. It is then reshaped to `shape`."""
    layout = tuple(range(len(value.shape)) if layout is None else layout)
    tensor, full = arranged(graph, value, layout), tuple(1 if axis is None else value.shape[axis] for axis in layout)
    if value.lengths(layout) != full:
        tensor = graph("Expand", tensor, integers(full))
    return tensor if shape is None else graph.reshape(tensor, full, shape)


def whole(value: Value) -> np.ndarray:
    """The array of a known value."""
    return np.broadcast_to(arranged(Graph(), value, range(len(value.shape))), value.shape)


def converted(graph: Graph, value: Value, dtype: Any) -> Value:
    if value.dtype == (dtype := stored_type(dtype)):
        return value
    return Value(graph.cast(value.tensor, dtype), value.layout, value.shape, dtype)


def pointwise(graph: Graph, op: str, *values: Value, dtype: Any = None, **attributes: Any) -> Value:
    """An operator on values that broadcast, in the layout of the one with most axes. Its type is the last one's."""
    leader = max(values, key=lambda value: (len(value.axes), not value.known, len(value.layout)))
    axes = {axis for value in values for axis in value.axes}
    layout = leader.layout if axes == set(leader.axes) else tuple(sorted(axes))
    tensors = [arranged(graph, value, layout if value.layout else ()) for value in values]
    shape = np.broadcast_shapes(*(value.shape for value in values))
    return Value.of(graph(op, *tensors, **attributes), shape, dtype or values[-1].dtype, layout)
