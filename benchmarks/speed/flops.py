"""The arithmetic in a program's matrix products and convolutions, and how fast a device multiplies matrices."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from benchmarks.speed.timing import sample


def count_flops(function: Callable, *arguments: Any) -> int:
    """Two for each multiply-add, as traced. A loop of unknown length counts once, and a choice its dearest branch."""
    return _count(jax.make_jaxpr(function)(*arguments))


def _count(program: Any) -> int:
    total = 0
    for equation in program.eqns:
        name, params = equation.primitive.name, equation.params
        if name == "dot_general":
            (contracted, _), _ = params["dimension_numbers"]
            depth = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
            total += 2 * equation.outvars[0].aval.size * depth
        elif name == "conv_general_dilated":
            kernel = equation.invars[1].aval
            depth = kernel.size // kernel.shape[params["dimension_numbers"].rhs_spec[0]]
            # The zeros between the inputs of a strided convolution's gradient need no arithmetic.
            total += 2 * equation.outvars[0].aval.size * depth // math.prod(params["lhs_dilation"])
        elif name == "cond":
            total += max(map(_count, params["branches"]))
        else:
            inner = sum(_count(value) for value in params.values() if hasattr(value, "eqns"))
            total += inner * (params["length"] if name == "scan" else 1)
    return total


def matmul_rate(side: int, dtype: DTypeLike = jnp.float32) -> float:
    """FLOP/s of the quickest of some products of square matrices."""
    matrix, product = jax.random.normal(jax.random.key(0), (side, side), dtype), jax.jit(jnp.matmul)
    product(matrix, matrix).block_until_ready()
    return 2 * side**3 / min(sample(lambda: product(matrix, matrix).block_until_ready()))
