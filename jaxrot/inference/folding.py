"""Splitting a traced program into what depends on the weights alone, which runs once, and the rest.

For any model, the first part expands its steerable filters, transforms its filters for Winograd's convolution, casts
them to the type of computing, and turns each norm into one gain and one shift.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

# The calls that are looked into, and the parameter that holds each one's body. Prediction needs no custom gradient.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_CONSTANT, _WEIGHTS, _INPUTS = range(3)  # what a value depends on: the highest of what its operands do


class Folded(NamedTuple):
    """`apply(prepare(variables), *inputs)` is the function that was folded. Both can be traced."""

    prepare: Callable[[Any], list[jax.Array]]
    apply: Callable[..., Any]


def fold(function: Callable, variables: Any, *inputs: Any) -> Folded:
    """Splits `function(variables, *inputs)`, for arguments of these shapes and types."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(variables, *inputs)
    graph = _Graph()
    weights = [graph.new(_WEIGHTS) for _ in jax.tree.leaves(variables)]
    given = [graph.new(_INPUTS) for _ in jax.tree.leaves(inputs)]
    results = graph.add(traced, weights + given)
    used = [step.operands for step in graph.steps if step.level == _INPUTS]
    folded = [value for value in dict.fromkeys(itertools.chain(*used, results)) if graph.levels[value] == _WEIGHTS]

    def prepare(variables: Any) -> list[jax.Array]:
        return graph.evaluate(folded, zip(weights, jax.tree.leaves(variables), strict=True))

    def apply(prepared: Sequence[jax.Array], *inputs: Any) -> Any:
        known = zip(folded + given, [*prepared, *jax.tree.leaves(inputs)], strict=True)
        return jax.tree.unflatten(jax.tree.structure(shapes), graph.evaluate(results, known, effects=True))

    return Folded(prepare, apply)


class _Step(NamedTuple):
    equation: JaxprEqn
    operands: list[int]
    results: list[int]
    level: int


class _Graph:
    """A program's operations in order, over numbered values."""

    def __init__(self) -> None:
        self.steps: list[_Step] = []
        self.levels: list[int] = []
        self._constants: dict[int, Any] = {}

    def new(self, level: int) -> int:
        self.levels.append(level)
        return len(self.levels) - 1

    def add(self, body: ClosedJaxpr, arguments: Sequence[int]) -> list[int]:
        """Adds a function's operations, and returns its results. Calls that mix weights and inputs are opened."""
        jaxpr = body.jaxpr
        named = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*map(self._constant, body.consts), *arguments], strict=True)
        )

        def find(atoms: Sequence[Any]) -> list[int]:
            return [self._constant(atom.val) if isinstance(atom, Literal) else named[atom] for atom in atoms]

        for equation in jaxpr.eqns:
            operands = find(equation.invars)
            levels = {self.levels[value] for value in operands}
            if equation.primitive.name in _CALLS and {_WEIGHTS, _INPUTS} <= levels:
                results = self.add(equation.params[_CALLS[equation.primitive.name]], operands)
            else:
                level = _INPUTS if equation.effects else max(levels, default=_CONSTANT)
                results = [self.new(level) for _ in equation.outvars]
                self.steps.append(_Step(equation, operands, results, level))
            named.update(zip(equation.outvars, results, strict=True))
        return find(jaxpr.outvars)

    def evaluate(self, wanted: Sequence[int], known: Iterable[tuple[int, Any]], effects: bool = False) -> list[Any]:
        """Runs only the operations that lead from `known` values to `wanted` ones, or to `effects` such as prints."""
        values, needed, steps = self._constants | dict(known), set(wanted), []
        for step in reversed(self.steps):
            is_needed = any(value in needed and value not in values for value in step.results)
            if is_needed or (effects and step.equation.effects):
                needed.update(step.operands)
                steps.append(step)
        for equation, operands, results, _ in reversed(steps):
            primitive = equation.primitive
            found = primitive.bind(*map(values.__getitem__, operands), **primitive.get_bind_params(equation.params))
            values.update(zip(results, found if primitive.multiple_results else [found], strict=True))
        return [values[value] for value in wanted]

    def _constant(self, constant: Any) -> int:
        value = self.new(_CONSTANT)
        self._constants[value] = constant
        return value
