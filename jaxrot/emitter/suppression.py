"""The rule for greedy NMS, which does what JAX's fixed shapes cannot: it measures only pairs of boxes that are near.

A runtime fuses no elementwise operators, so the exact IoU of every pair would cost more than the network.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxrot.emitter.graph import Graph, Tensor, integers
from jaxrot.emitter.interpreter import rule, through
from jaxrot.emitter.values import Value, converted, dense
from jaxrot.geometry.suppression.portable import bounds, greedy_p

_BLOCK = 256
_ZERO, _ONE = integers(0), integers(1)


@rule(greedy_p.name)
def _greedy(
    graph: Graph, out: Any, table: Value, group: Value, threshold: Value, count: Value, *, beats: Callable
) -> Value:
    """Each block of boxes meets its own and those of its labels that are kept so far."""
    fields = [dense(graph, field) for field in through(graph, jnp.unstack, table)]
    left, top, right, bottom = (dense(graph, side) for side in through(graph, bounds, table, threshold))
    groups, total = dense(graph, group), dense(graph, converted(graph, count, np.int64))

    def at(tensor: Tensor, index: Tensor) -> str:
        return graph("Gather", tensor, index)

    def each(tensor: Tensor, index: Tensor) -> str:
        """`at` for two vectors, which is several times as fast."""
        return graph("GatherElements", tensor, index)

    def overlapping(winners: str, losers: str) -> Tensor:
        """`beats` works element by element, so its trace for one pair serves any number."""
        columns = [each(field, index) for index in (winners, losers) for field in fields]
        columns.append(each(dense(graph, threshold), losers))
        scalars = (Value.of(column, (), np.float32) for column in columns)
        return through(graph, lambda *x: beats(x[: len(fields)], x[len(fields) : -1], x[-1]), *scalars)[0].tensor

    with graph.scope() as body:
        trip, _, kept = graph.input(np.int64, ()), graph.input(bool, ()), graph.input(np.int64, [None])
        start = graph("Mul", trip, integers(_BLOCK))
        own = graph("Range", start, graph("Min", graph("Add", start, integers(_BLOCK)), total), _ONE)
        rivals = graph("Compress", kept, graph("Equal", at(groups, kept), at(groups, start)), axis=0)
        others, column = graph("Concat", rivals, own, axis=0), graph("Unsqueeze", own, integers([1]))

        def meet(low: Tensor, high: Tensor) -> str:  # [own, others]
            reaches = graph("LessOrEqual", at(low, others), at(high, column))
            return graph("And", reaches, graph("GreaterOrEqual", at(high, others), at(low, column)))

        near = graph("NonZero", graph("And", meet(left, right), meet(top, bottom)))  # [2, pairs]
        pairs = graph(
            "Concat", graph("Add", at(near, integers([0])), graph("Size", rivals)), at(near, integers([1])), axis=0
        )

        def boxes_of(pairs: str) -> tuple[str, str]:
            """The boxes that might win and lose, from their places among `others`."""
            return each(others, at(pairs, _ONE)), each(others, at(pairs, _ZERO))

        winners, losers = boxes_of(pairs)
        eligible = graph(
            "And", graph("Less", winners, losers), graph("Equal", each(groups, winners), each(groups, losers))
        )
        pairs = graph("Compress", pairs, eligible, axis=1)
        pairs = graph("Compress", pairs, overlapping(*boxes_of(pairs)), axis=1)
        alive = _fixed_point(graph, graph("Shape", others), at(pairs, _ONE), at(pairs, _ZERO))
        survives = graph("And", graph.cast(alive, bool), graph("GreaterOrEqual", others, start))
        graph.output(np.array(True), bool, ())
        graph.output(graph("Concat", kept, graph("Compress", others, survives, axis=0), axis=0), np.int64, [None])

    blocks = graph("Div", graph("Add", total, integers(_BLOCK - 1)), integers(_BLOCK))
    kept = graph("Loop", blocks, np.array(True), integers([]), body=body)
    none, marks = graph("Expand", np.array(False), integers(out.shape)), graph("GreaterOrEqual", kept, _ZERO)
    return Value.of(graph("ScatterElements", none, kept, marks), out.shape, bool)


def _fixed_point(graph: Graph, shape: str, winners: str, losers: str) -> str:
    """Solves "1 if beaten by no box that is 1". Winners come before their losers, so each round settles more."""
    ones = graph("Expand", np.array(1, np.int32), shape)
    with graph.scope() as body:
        _, _, guess = graph.input(np.int64, ()), graph.input(bool, ()), graph.input(np.int32, [None])
        spared = graph("GatherElements", graph("Sub", ones, guess), winners)
        better = graph("ScatterElements", ones, losers, spared, reduction="min")
        change = graph("ReduceMax", graph("Abs", graph("Sub", better, guess)), keepdims=0)
        graph.output(graph.cast(change, bool), bool, ())
        graph.output(better, np.int32, [None])
    return graph("Loop", "", np.array(True), ones, body=body)
