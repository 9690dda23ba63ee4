"""Rules for the primitives that hold other programs, such as loops and branches."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxrot.emitter.graph import Graph, Tensor, integers
from jaxrot.emitter.interpreter import emit, rule, through
from jaxrot.emitter.shapes import reshaped, sliced
from jaxrot.emitter.values import Value, dense

_USUAL_TRIPS = 16  # of a while loop


def _loop(graph: Graph, count: int | None, go: Tensor, state: Sequence[Value], step: Callable) -> list[Value]:
    """Runs `step(trip, state)` -> (whether to go on, the next state and then values to stack), up to `count` times."""
    initial = [dense(graph, value) for value in state]
    with graph.scope(trips=count or _USUAL_TRIPS) as body:
        trip, _ = graph.input(np.int64, ()), graph.input(bool, ())
        again, results = step(trip, [Value.of(graph.input(x.dtype, x.shape), x.shape, x.dtype) for x in state])
        graph.output(again, bool, ())
        for value in results:
            graph.output(dense(graph, value), value.dtype, value.shape)
    names = graph.node("Loop", ["" if count is None else integers(count), go, *initial], len(results), body=body)
    shapes = [x.shape if place < len(state) else (count or 0, *x.shape) for place, x in enumerate(results)]
    return [Value.of(name, shape, x.dtype) for name, shape, x in zip(names, shapes, results, strict=True)]


@rule("while")
def _while(graph: Graph, out: Any, *inputs: Value, cond_jaxpr: Any, body_jaxpr: Any, **counts: int) -> list[Value]:
    first, second = counts["cond_nconsts"], counts["cond_nconsts"] + counts["body_nconsts"]

    def condition(state: Sequence[Value]) -> Value:
        return emit(graph, cond_jaxpr, [*inputs[:first], *state])[0]

    def any_goes(state: Sequence[Value]) -> Tensor:
        return dense(graph, through(graph, jnp.any, condition(state))[0])

    def held(goes: Any, new: Any, old: Any) -> Any:
        return jnp.where(goes.reshape(goes.shape + (1,) * (new.ndim - goes.ndim)), new, old)

    def step(trip: str, state: list[Value]) -> tuple[Tensor, list[Value]]:
        after = emit(graph, body_jaxpr, [*inputs[first:second], *state])
        if (goes := condition(state)).axes:  # Under vmap, each item stops by itself.
            after = [through(graph, held, goes, *pair)[0] for pair in zip(after, state, strict=True)]
        return any_goes(after), after

    return _loop(graph, None, any_goes(inputs[second:]), inputs[second:], step)


@rule("scan")
def _scan(
    graph: Graph, out: Any, *inputs: Value, jaxpr: Any, length: int, reverse: bool, **options: Any
) -> list[Value]:
    if "ft_in" in options:  # JAX 0.12
        fixed, carried, _ = map(len, options["ft_in"].unpack())
    else:
        fixed, carried = options["num_consts"], options["num_carry"]
    constants, state, items = inputs[:fixed], inputs[fixed : fixed + carried], inputs[fixed + carried :]

    def in_order(x: Value) -> Value:
        return sliced(graph, x, {0: range(length)[::-1]}) if reverse else x

    def step(trip: str, state: list[Value]) -> tuple[Tensor, list[Value]]:
        own = [Value.of(graph("Gather", dense(graph, in_order(x)), trip), x.shape[1:], x.dtype) for x in items]
        return np.array(True), emit(graph, jaxpr, [*constants, *state, *own])

    if length == 0:
        return [*state, *(Value.constant(np.zeros((0, *y.shape), y.dtype)) for y in jaxpr.out_avals[carried:])]
    if length == 1:
        results = emit(graph, jaxpr, [*constants, *state, *(reshaped(graph, x, x.shape[1:]) for x in items)])
        return [*results[:carried], *(reshaped(graph, y, (1, *y.shape)) for y in results[carried:])]
    results = _loop(graph, length, np.array(True), state, step)
    return [*results[:carried], *map(in_order, results[carried:])]


@rule("cond")
def _cond(graph: Graph, out: Any, index: Value, *operands: Value, branches: Sequence[Any], **_: Any) -> list[Value]:
    def from_branch(number: int) -> list[Value]:
        if number == len(branches) - 1:
            return emit(graph, branches[number], operands)
        scopes = {}
        for name in ("then_branch", "else_branch"):
            with graph.scope(branch=True) as scopes[name]:
                results = emit(graph, branches[number], operands) if name == "then_branch" else from_branch(number + 1)
                for value in results:
                    graph.output(dense(graph, value), value.dtype, value.shape)
        taken = graph("Equal", dense(graph, index), np.array(number, index.dtype))
        names = graph.node("If", [taken], len(results), **scopes)
        return [Value.of(name, x.shape, x.dtype) for name, x in zip(names, results, strict=True)]

    return from_branch(0) if index.scalar is None else emit(graph, branches[index.scalar], operands)


@rule("call_hi_primitive")
def _expand(graph: Graph, out: Any, *inputs: Value, _prim: Any, **_: Any) -> list[Value]:
    """JAX 0.12 has primitives that are defined by others, such as `searchsorted`."""
    return through(graph, lambda *arrays: _prim.expand(*_prim.in_tree.unflatten(arrays)), *inputs)
