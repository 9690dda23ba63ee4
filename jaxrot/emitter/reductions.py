"""Rules for the primitives that reduce, accumulate or rank along an axis."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxrot.emitter.elementwise import as_numbers
from jaxrot.emitter.graph import Graph, Shape, integers
from jaxrot.emitter.interpreter import RULES, rule, through
from jaxrot.emitter.layers import pool
from jaxrot.emitter.values import Value, converted, dense

_REDUCTIONS = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}
_POOLS = {"ReduceSum": "AveragePool", "ReduceMax": "MaxPool"}


def _reduce(op: str, graph: Graph, out: Any, x: Value, *, axes: Shape, **_: Any) -> Value:
    if op in _POOLS and tuple(axes) == (2, 4) and (window := _window(x)) and x.unsplit:
        options: dict = {"window_dimensions": window, "window_strides": window, "padding": [(0, 0)] * 4}
        return pool(_POOLS[op], graph, out, x.unsplit, **options)
    layout = [*x.layout, *(axis for axis in axes if axis not in x.layout and x.shape[axis] != 1)]
    kept = {axis: place for place, axis in enumerate(a for a in range(len(x.shape)) if a not in axes)}
    if not (places := [place for place, axis in enumerate(layout) if axis in axes]):
        return x.moved(out.shape, kept)
    numbers = converted(graph, x, np.uint8) if x.dtype == bool else x
    reduced = graph(op, dense(graph, numbers, layout), integers(places))
    after = (None if axis is None else kept.get(axis) for axis in layout)
    return converted(graph, Value.of(reduced, out.shape, numbers.dtype, after), out.dtype)


def _window(x: Value) -> Shape | None:
    """The size of a block, if `x` [B, h, rows, w, columns, C] is a map of floats cut into blocks."""
    if len(x.shape) == 6 and x.unsplit and x.dtype == np.float32:
        batch, height, rows, width, columns, channels = x.shape
        if x.unsplit.shape == (batch, height * rows, width * columns, channels):
            return 1, rows, columns, 1
    return None


def _extreme(op: str, graph: Graph, out: Any, x: Value, *, axes: Shape, **_: Any) -> Value:
    order = x.order()
    index = graph(op, dense(graph, as_numbers(graph, x), order), axis=order.index(axes[0]), keepdims=0)
    layout = (axis - (axis > axes[0]) for axis in order if axis != axes[0])
    return Value.of(graph.cast(index, out.dtype), out.shape, out.dtype, layout)


RULES |= {f"reduce_{name}": functools.partial(_reduce, f"Reduce{op}") for name, op in _REDUCTIONS.items()}
RULES |= {op.lower(): functools.partial(_extreme, op) for op in ("ArgMax", "ArgMin")}


@rule("cumsum")
def _cumsum(graph: Graph, out: Any, x: Value, *, axis: int, reverse: bool) -> Value:
    return Value.of(graph("CumSum", dense(graph, x), integers(axis), reverse=int(reverse)), out.shape, out.dtype)


@rule("top_k")
def _top_k(graph: Graph, out: Any, x: Value, *, k: int, axis: int = -1, **_: Any) -> list[Value]:
    """Of equal values the first wins, in ONNX as in JAX."""
    best, index = graph.node("TopK", [dense(graph, x), integers([k])], 2, axis=axis)
    return [Value.of(best, out.shape, out.dtype), Value.of(graph.cast(index, np.int32), out.shape, np.int32)]


@rule("sort")
def _sort(graph: Graph, out: Any, *arrays: Value, dimension: int, num_keys: int, **_: Any) -> list[Value]:
    """Stable sorts by each key, from the last to the first."""
    order = None
    for key in reversed(arrays[:num_keys]):
        if key.dtype == np.float32:
            (key,) = through(graph, lambda key: jnp.where(jnp.isnan(key), np.inf, key), key)
        keys = dense(graph, as_numbers(graph, key))
        keys = graph("GatherElements", keys, order, axis=dimension) if order else keys
        ranks = graph.node("TopK", [keys, integers([out.shape[dimension]])], 2, axis=dimension, largest=0)[1]
        order = graph("GatherElements", order, ranks, axis=dimension) if order else ranks
    assert order
    return [Value.of(graph("GatherElements", dense(graph, x), order, axis=dimension), x.shape, x.dtype) for x in arrays]
