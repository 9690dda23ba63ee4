"""Walks a jaxpr. What depends on no input is computed now, and each other equation goes to its primitive's rule."""

import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import flax
import jax
from jax.extend.core import Literal

from data_pipeline.errors import InputError
from jaxrot.emitter.constants import evaluate
from jaxrot.emitter.graph import Graph
from jaxrot.emitter.values import Value, whole

# By primitive: (graph, the first output's shape and type, *inputs, **parameters) -> a Value, or a list of them.
RULES: dict[str, Callable[..., Any]] = {}

# Primitives that only call a jaxpr, and the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "checkpoint": "jaxpr",
    "remat2": "jaxpr",
}
_FREE = ("broadcast_in_dim", "squeeze", "transpose", "stop_gradient")  # Their rules write no node.
_LIBRARIES = tuple(f"{package.__path__[0]}{os.sep}" for package in (jax, flax))
_MOST_STORED = 4096  # elements of a constant that is not made from weights: larger ones, like anchors, stay formulas


def rule(*primitives: str) -> Callable:
    """Makes a function the rule of these primitives."""

    def add(function: Callable) -> Callable:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return add


def emit(graph: Graph, program: Any, inputs: Sequence[Value]) -> list[Value]:
    """Writes a jaxpr, with its constants if it has any, into `graph`."""
    jaxpr = getattr(program, "jaxpr", program)
    constants = map(Value.constant, getattr(program, "consts", ()))
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(variable: Any) -> Value:
        dtype = variable.aval.dtype
        return Value.constant(variable.val, dtype) if isinstance(variable, Literal) else values[variable]

    for equation in _needed(jaxpr):
        try:
            outputs = _emit_equation(graph, equation, list(map(read, equation.invars)))
        except NotImplementedError as error:
            if not (place := _place(equation)):
                raise
            raise InputError(
                f"The model uses {error} at {place}, which has no ONNX form in jaxrot. "
                "Write that step with other operations, or export without --format=onnx."
            ) from error
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def through(graph: Graph, function: Callable, *inputs: Value) -> list[Value]:
    """Writes a JAX function of `inputs`, so that a rule can be stated in simpler primitives."""
    shapes = (jax.ShapeDtypeStruct(value.shape, value.dtype) for value in inputs)
    return emit(graph, jax.make_jaxpr(function)(*shapes), inputs)


def _needed(jaxpr: Any) -> list:
    """The equations that the outputs depend on."""
    wanted, needed = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if not wanted.isdisjoint(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            needed.append(equation)
    return needed[::-1]


def _emit_equation(graph: Graph, equation: Any, inputs: list[Value]) -> list[Value]:
    primitive, out = equation.primitive, equation.outvars[0].aval
    if primitive.name in _CALLS:
        return emit(graph, equation.params[_CALLS[primitive.name]], inputs)

    learned = any(value.learned for value in inputs)
    worth_storing = learned or math.prod(out.shape) <= _MOST_STORED or primitive.name not in RULES
    if worth_storing and primitive.name not in _FREE and all(value.known for value in inputs):
        return [Value.constant(x, learned=learned) for x in evaluate(equation, list(map(whole, inputs)))]

    if primitive.name not in RULES:
        raise NotImplementedError(f"JAX's `{primitive.name}`")
    outputs = RULES[primitive.name](graph, out, *inputs, **equation.params)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    return [dataclasses.replace(value, learned=learned) for value in outputs]


def _place(equation: Any) -> str:
    """The innermost line outside JAX and Flax that led to an equation. One that JAX's own functions made has none."""
    frames = equation.source_info.traceback.frames if equation.source_info.traceback else ()
    own = (frame for frame in frames if not frame.file_name.startswith(_LIBRARIES))
    return next((f"{frame.file_name}:{frame.line_num}" for frame in own), "")
