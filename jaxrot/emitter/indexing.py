"""Rules for reading and writing at computed indices. The operand becomes a table, and each index one of its rows."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrot.emitter.elementwise import as_numbers
from jaxrot.emitter.graph import Graph, Shape, Tensor, integers
from jaxrot.emitter.interpreter import RULES, rule, through
from jaxrot.emitter.values import Value, converted, dense

_MODES = lax.GatherScatterMode
_FEW_ROWS = 20  # To read less than one row in so many, a table is not worth transposing.


class _Windows(NamedTuple):
    """Parts of an operand, each of which starts at a vector of indices."""

    shape: Shape  # the operand's
    sizes: Shape  # a window's
    indexed: Shape  # the operand's axis for each entry of a vector
    batched: dict[int, int]  # the operand's axes that run along one of the indices' own

    @property
    def outer(self) -> list[int]:
        """The axes that a window does not span. Together they number the table's rows."""
        return [axis for axis, length in enumerate(self.shape) if self.sizes[axis] < length]

    @property
    def inner(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.outer]

    @property
    def table(self) -> Shape:
        return math.prod(self.shape[axis] for axis in self.outer), *(self.shape[axis] for axis in self.inner)

    def rows(self, starts: Any) -> Any:
        """`starts` [..., K] -> the rows [..., *sizes of the outer axes] of the windows, moved inside the operand."""
        first, offsets, step = [], np.zeros((), np.int32), 1
        for axis in reversed(self.outer):
            if axis in self.batched:
                first.append(lax.broadcasted_iota(np.int32, starts.shape[:-1], self.batched[axis]) * step)
            elif axis in self.indexed:
                start = jnp.clip(self._start(starts, axis), 0, self.shape[axis] - self.sizes[axis])
                first.append(start * step if step > 1 else start)
            offsets = np.add.outer(np.arange(self.sizes[axis], dtype=np.int32) * step, offsets)
            step *= self.shape[axis]
        rows = functools.reduce(jnp.add, first) if first else jnp.zeros(starts.shape[:-1], np.int32)
        rows = rows.reshape(rows.shape + (1,) * offsets.ndim)
        return rows + offsets if offsets.size > 1 else rows

    def inside(self, starts: Any) -> Any:
        """[...]: whether each window lies within the operand."""
        ends = ((self._start(starts, axis), self.shape[axis] - self.sizes[axis]) for axis in self.indexed)
        checks = [(start >= 0) & (start <= last) for start, last in ends]
        return functools.reduce(jnp.logical_and, checks) if checks else jnp.ones(starts.shape[:-1], bool)

    def _start(self, starts: Any, axis: int) -> Any:
        return lax.index_in_dim(starts, self.indexed.index(axis), starts.ndim - 1, keepdims=False).astype(np.int32)

    def layout(self, rank: int, window_axes: Shape, dropped: Shape) -> list[int | None]:
        """The axes of gathered values, or of updates, in the order of `rows` and then of a row."""
        kept = [axis for axis in range(len(self.shape)) if axis not in dropped and axis not in self.batched]
        places = dict(zip(kept, window_axes, strict=True))
        return [*(axis for axis in range(rank) if axis not in window_axes), *map(places.get, self.outer + self.inner)]


def _read(graph: Graph, out: Any, x: Value, windows: _Windows, starts: Value, layout: Sequence[int | None]) -> Value:
    """`layout` has the output's axes in the order of the rows, and then of a row."""
    (rows,), (count, *row) = through(graph, windows.rows, starts), windows.table
    by_column = x.axes == [axis for axis in windows.inner + windows.outer if axis in x.axes]
    if by_column and _FEW_ROWS * graph.trips * math.prod(rows.shape) < count:  # such as some cells of an NCHW map
        table, rank = dense(graph, x, windows.inner + windows.outer, (*row, count)), len(rows.shape)
        found = graph("Gather", table, dense(graph, rows), axis=len(row))
        return Value.of(found, out.shape, out.dtype, [*layout[rank:], *layout[:rank]])
    table = dense(graph, x, windows.outer + windows.inner, windows.table)
    return Value.of(graph("Gather", table, dense(graph, rows)), out.shape, out.dtype, layout)


def _write(
    graph: Graph, x: Value, windows: _Windows, rows: Value, updates: Tensor, reduction: str, spare: bool
) -> Value:
    """`updates` has a row of the table for each of `rows`. With `spare`, one more row takes those that are dropped."""
    order, (count, *row) = windows.outer + windows.inner, windows.table
    table = dense(graph, x, order, windows.table)
    if spare:
        table = graph("Concat", table, graph("Expand", np.zeros((), x.dtype), integers([1, *row])), axis=0)
    size = math.prod(rows.shape)
    index = dense(graph, converted(graph, rows, np.int64), shape=(size, *[1] * (len(row) if reduction else 1)))
    updates = graph("Reshape", updates, integers([size, *row]))
    if reduction:  # ScatterND may take repeated rows in several threads at once.
        table = graph(
            "ScatterElements", table, graph("Expand", index, integers([size, *row])), updates, reduction=reduction
        )
    else:
        table = graph("ScatterND", table, index, updates)
    if spare:
        table = graph("Slice", table, integers([0]), integers([count]))
    return Value.of(
        graph.reshape(table, windows.table, tuple(x.shape[axis] for axis in order)), x.shape, x.dtype, order
    )


@rule("gather")
def _gather(graph: Graph, out: Any, x: Value, starts: Value, *, dimension_numbers: Any, **options: Any) -> Value:
    numbers = dimension_numbers
    batched = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
    windows = _Windows(x.shape, options["slice_sizes"], numbers.start_index_map, batched)
    layout = windows.layout(len(out.shape), numbers.offset_dims, numbers.collapsed_slice_dims)
    found = _read(graph, out, x, windows, starts, layout)
    if options["mode"] != _MODES.FILL_OR_DROP:
        return found

    def filled(found: Any, starts: Any) -> Any:
        inside = jnp.expand_dims(windows.inside(starts), numbers.offset_dims)
        return jnp.where(inside, found, np.asarray(options["fill_value"], found.dtype))

    return through(graph, filled, found, starts)[0]


def _scatter(reduction: str, graph: Graph, out: Any, x: Value, starts: Value, updates: Value, **options: Any) -> Value:
    numbers, drops = options["dimension_numbers"], options["mode"] != _MODES.CLIP
    if not reduction and options["update_jaxpr"] and options["update_jaxpr"].eqns:
        raise NotImplementedError("`.at[].apply`")
    batched = dict(zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True))
    lengths = (updates.shape[axis] for axis in numbers.update_window_dims)
    sizes = tuple(1 if a in (*numbers.inserted_window_dims, *batched) else next(lengths) for a in range(len(x.shape)))
    windows = _Windows(x.shape, sizes, numbers.scatter_dims_to_operand_dims, batched)

    def rows(starts: Any) -> Any:
        inside = windows.inside(starts).reshape(starts.shape[:-1] + (1,) * len(windows.outer))
        return jnp.where(inside, windows.rows(starts), windows.table[0]) if drops else windows.rows(starts)

    x, updates = (as_numbers(graph, x), as_numbers(graph, updates)) if reduction else (x, updates)
    layout = windows.layout(len(updates.shape), numbers.update_window_dims, numbers.inserted_window_dims)
    written = _write(
        graph, x, windows, through(graph, rows, starts)[0], dense(graph, updates, layout), reduction, drops
    )
    return converted(graph, written, out.dtype)


RULES["scatter"] = functools.partial(_scatter, "")
for _name in ("add", "mul", "min", "max"):
    RULES[f"scatter-{_name}"] = RULES[f"scatter_{_name}"] = functools.partial(_scatter, _name)


def _one_window(graph: Graph, x: Value, sizes: Shape, starts: Sequence[Value]) -> tuple[_Windows, Value]:
    indexed = tuple(axis for axis, length in enumerate(x.shape) if sizes[axis] < length)
    (vector,) = through(graph, lambda *starts: jnp.stack(starts), *(starts[axis] for axis in indexed))
    return _Windows(x.shape, sizes, indexed, {}), vector


@rule("dynamic_slice")
def _dynamic_slice(graph: Graph, out: Any, x: Value, *starts: Value, **_: Any) -> Value:
    if out.shape == x.shape:
        return x
    windows, vector = _one_window(graph, x, out.shape, starts)
    return _read(graph, out, x, windows, vector, windows.outer + windows.inner)


@rule("dynamic_update_slice")
def _dynamic_update(graph: Graph, out: Any, x: Value, update: Value, *starts: Value) -> Value:
    if update.shape == x.shape:
        return update
    windows, vector = _one_window(graph, x, update.shape, starts)
    (rows,) = through(graph, windows.rows, vector)
    return _write(graph, x, windows, rows, dense(graph, update, windows.outer + windows.inner), "", spare=False)
