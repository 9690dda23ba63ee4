"""Rules for the primitives that work element by element."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrot.emitter.graph import Graph
from jaxrot.emitter.interpreter import RULES, rule, through
from jaxrot.emitter.values import Value, converted, pointwise

_ALIKE = (
    "abs acos acosh add asin asinh atan atanh ceil cos cosh erf exp floor log neg pow sign sin sinh sqrt sub tan tanh"
)
_OPERATORS = {name: name.capitalize() for name in _ALIKE.split()} | {"add_any": "Add", "logistic": "Sigmoid"}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
_COMPARISONS |= {f"{name}_to": _COMPARISONS[name] for name in ("eq", "lt", "le")}  # the same, but for NaN


def _atan2(y: Any, x: Any) -> Any:
    angle = jnp.arctan(jnp.where(y == 0, y, y / x))
    return jnp.where(1 / x < 0, angle + jnp.where(1 / y < 0, -np.pi, np.pi), angle)  # A reciprocal has a zero's sign.


_FORMULAS: dict[str, Callable] = {
    "atan2": _atan2,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "erfc": lambda x: 1 - lax.erf(x),
    "exp2": lambda x: 2.0**x,
    "expm1": lambda x: jnp.tanh(x / 2) * (jnp.exp(x) + 1),
    "is_finite": lambda x: jnp.abs(x) < np.inf,
    "log1p": lambda x: jnp.where(jnp.abs(x) < 1e-3, x - x * x / 2, jnp.log(1 + x)),
    "log2": lambda x: jnp.log(x) / np.log(2),
    "ne": lambda a, b: ~(a == b),
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "square": lambda x: x * x,
}


def _operator(op: str, graph: Graph, out: Any, *inputs: Value, **_: Any) -> Value:
    return pointwise(graph, op, *inputs, dtype=out.dtype)


def _comparison(op: str, graph: Graph, out: Any, *inputs: Value) -> Value:
    return pointwise(graph, op, *(as_numbers(graph, value) for value in inputs), dtype=bool)


def _formula(function: Callable, graph: Graph, out: Any, *inputs: Value, **_: Any) -> list[Value]:
    return through(graph, function, *inputs)


def _logic(op: str, graph: Graph, out: Any, *inputs: Value) -> Value:
    return pointwise(graph, op if out.dtype == bool else f"Bitwise{op}", *inputs)


RULES |= {name: functools.partial(_operator, op) for name, op in _OPERATORS.items()}
RULES |= {name: functools.partial(_comparison, op) for name, op in _COMPARISONS.items()}
RULES |= {name: functools.partial(_formula, function) for name, function in _FORMULAS.items()}
RULES |= {op.lower(): functools.partial(_logic, op) for op in ("And", "Or", "Xor", "Not")}


def as_numbers(graph: Graph, value: Value) -> Value:
    """Most operators take no booleans."""
    return converted(graph, value, np.int32) if value.dtype == bool else value


@rule("copy", "stop_gradient", "optimization_barrier", "name", "device_put", "sharding_constraint")
def _unchanged(graph: Graph, out: Any, *inputs: Value, **_: Any) -> list[Value]:
    return list(inputs)


@rule("convert_element_type")
def _convert(graph: Graph, out: Any, x: Value, **_: Any) -> Value:
    return converted(graph, x, out.dtype)


@rule("max")
def _max(graph: Graph, out: Any, a: Value, b: Value) -> Value:
    if a.dtype == np.float32 and b.scalar == 0 and a.shape == out.shape:
        return pointwise(graph, "Relu", a)  # which a runtime fuses with a convolution
    return pointwise(graph, "Or" if a.dtype == bool else "Max", a, b)


@rule("min")
def _min(graph: Graph, out: Any, a: Value, b: Value) -> Value:
    return pointwise(graph, "And" if a.dtype == bool else "Min", a, b)


@rule("mul")
def _multiply(graph: Graph, out: Any, a: Value, b: Value, **_: Any) -> Value:
    a, b = (converted(graph, value, out.dtype) for value in ((b, a) if a.known else (a, b)))
    return _rescaled(graph, out, a, b.scalar) or pointwise(graph, "Mul", a, b)


@rule("div")
def _divide(graph: Graph, out: Any, a: Value, b: Value) -> Value:
    return _rescaled(graph, out, a, b.scalar and 1 / b.scalar) or pointwise(graph, "Div", a, _divisor(graph, b))


@rule("rem")
def _remainder(graph: Graph, out: Any, a: Value, b: Value) -> Value:
    return pointwise(graph, "Mod", a, _divisor(graph, b), fmod=1)


def _divisor(graph: Graph, b: Value) -> Value:
    """A runtime stops at an integer's division by zero, where JAX gives a value that the program then masks."""
    return b if b.dtype == np.float32 or b.scalar else through(graph, lambda b: b + (b == 0), b)[0]


def _rescaled(graph: Graph, out: Any, x: Value, factor: float | None) -> Value | None:
    """A pool's mean, if `x` is the sum that was made from it, and `factor` undoes that."""
    product = graph.producer(x.tensor, "Mul")
    if factor and product and graph.producer(product.inputs[0], "AveragePool") and x.shape == out.shape:
        count = graph.constants.get(product.inputs[1])
        if count is not None and np.allclose(count * factor, 1, rtol=1e-7, atol=0):
            return Value(product.inputs[0], x.layout, x.shape, x.dtype)
    return None


@rule("integer_pow")
def _power(graph: Graph, out: Any, x: Value, *, y: int) -> list[Value]:
    def power(x: Any) -> Any:
        product = functools.reduce(jnp.multiply, [x] * abs(y)) if y else jnp.ones_like(x)
        return 1 / product if y < 0 else product

    return through(graph, power, x)


@rule("round")
def _round(graph: Graph, out: Any, x: Value, *, rounding_method: Any) -> Value:
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return pointwise(graph, "Round", x)
    return through(graph, lambda x: jnp.sign(x) * jnp.floor(jnp.abs(x) + 0.5), x)[0]


@rule("select_n")
def _select(graph: Graph, out: Any, which: Value, *cases: Value) -> Value:
    if which.scalar is not None:
        return cases[int(which.scalar)]
    if which.dtype != bool:
        chosen = cases[0]
        for number, case in enumerate(cases[1:], start=1):
            reached = pointwise(graph, "GreaterOrEqual", which, Value.constant(number, which.dtype), dtype=bool)
            chosen = _select(graph, out, reached, chosen, case)
        return chosen
    if out.dtype == bool:
        return through(graph, lambda which, no, yes: (which & yes) | (~which & no), which, *cases)[0]
    no, yes = cases
    return pointwise(graph, "Where", which, yes, no)
