"""NMS as one primitive, so that an export can write it in its runtime's own way. Under JAX it is the CPU's form."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxrot.geometry.overlap import Frame
from jaxrot.geometry.suppression import cpu


def greedy(beats: Callable, table: jax.Array, group: jax.Array, threshold: jax.Array, count: jax.Array) -> jax.Array:
    """NMS over the first `count` of the sorted boxes in `table` [K, N] -> [N] bool."""
    in_turn = jax.custom_batching.sequential_vmap(functools.partial(greedy_p.bind, beats=beats))
    return in_turn(table, group, threshold, count)


def bounds(table: jax.Array, threshold: jax.Array) -> tuple[jax.Array, ...]:
    """For rects [4, N] or Frames [6, N]: rects, as four arrays [N], that meet if those overlap by over `threshold`."""
    if len(table) == 4:  # Such rects share more than that part of the width, and of the height, of each.
        margins = (table[2:] - table[:2]) * (0.499 * threshold.min())
        return (*(table[:2] + margins), *(table[2:] - margins))
    box = Frame(*table)
    cos, sin = jnp.abs(box.cos), jnp.abs(box.sin)
    reach_x, reach_y = box.half_w * cos + box.half_h * sin, box.half_w * sin + box.half_h * cos
    return box.x - reach_x, box.y - reach_y, box.x + reach_x, box.y + reach_y


def _on_cpu(*arrays: jax.Array, beats: Callable) -> jax.Array:
    return cpu.greedy(beats, *arrays)


greedy_p = Primitive("greedy_nms")
greedy_p.def_impl(_on_cpu)
greedy_p.def_abstract_eval(lambda table, group, *_, beats: jax.core.ShapedArray(group.shape, bool))
mlir.register_lowering(greedy_p, mlir.lower_fun(_on_cpu, multiple_results=False))
