"""Computes an equation whose inputs are known. NumPy takes the commonest, as JAX would compile each for each shape."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_ELEMENTWISE: dict[str, Callable] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "convert_element_type": lambda x: x,
}


def evaluate(equation: Any, arrays: list[np.ndarray]) -> list[Any]:
    primitive, options, out = equation.primitive, equation.params, equation.outvars[0].aval
    if primitive.name in _ELEMENTWISE and out.dtype == np.float32:
        with np.errstate(all="ignore"):
            return [np.asarray(_ELEMENTWISE[primitive.name](*arrays), out.dtype)]
    if primitive.name == "reshape" and options["dimensions"] is None:
        return [arrays[0].reshape(out.shape)]
    if primitive.name == "concatenate":
        return [np.concatenate(arrays, options["dimension"])]
    if primitive.name == "dot_general" and not options["dimension_numbers"][1][0] and out.dtype == np.float32:
        return [np.tensordot(arrays[0], arrays[1], options["dimension_numbers"][0])]
    inputs = (
        jax.device_put(x.astype(variable.aval.dtype)) for x, variable in zip(arrays, equation.invars, strict=True)
    )
    results = primitive.bind(*inputs, **options)
    return results if primitive.multiple_results else [results]
