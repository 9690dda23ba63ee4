"""Rules for the primitives that move, join and cut arrays. They keep the stored order of the axes wherever they can."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxrot.emitter.graph import Graph, Shape, integers
from jaxrot.emitter.interpreter import rule
from jaxrot.emitter.values import Value, arranged, dense

NCHW = (0, 3, 1, 2)


@rule("broadcast_in_dim")
def _broadcast(graph: Graph, out: Any, x: Value, *, broadcast_dimensions: Shape, **_: Any) -> Value:
    return x.moved(out.shape, broadcast_dimensions)


@rule("transpose")
def _transpose(graph: Graph, out: Any, x: Value, *, permutation: Shape) -> Value:
    return x.moved(out.shape, np.argsort(permutation).tolist())


@rule("squeeze")
def _squeeze(graph: Graph, out: Any, x: Value, **_: Any) -> Value:
    return reshaped(graph, x, out.shape)


@rule("iota")
def _iota(graph: Graph, out: Any, *, dimension: int, **_: Any) -> Value:
    steps = graph("Range", integers(0), integers(out.shape[dimension]), integers(1))
    return Value.of(graph.cast(steps, out.dtype), out.shape, out.dtype, [dimension])


@rule("reshape")
def _reshape(graph: Graph, out: Any, x: Value, *, dimensions: Shape | None, **_: Any) -> Value:
    if dimensions is not None:
        x = x.moved([x.shape[axis] for axis in dimensions], np.argsort(dimensions).tolist())
    return dataclasses.replace(reshaped(graph, x, out.shape), unsplit=x)


def reshaped(graph: Graph, x: Value, shape: Shape) -> Value:
    if 0 in shape:
        return Value.constant(np.zeros(shape, x.dtype))
    runs = [(before, after) for before, after in _runs(x.shape, shape) if set(before) & set(x.axes)]
    if all(len(before) == len(after) == 1 for before, after in runs):
        return x.moved(shape, {before[0]: after[0] for before, after in runs})
    if repeated := _repeated(graph, x, shape, runs):
        return repeated
    stored = sorted(runs, key=lambda run: min(x.layout.index(axis) for axis in run[0] if axis in x.layout))
    if [axis for before, _ in stored for axis in before if axis in x.layout] == x.axes:
        runs = stored
    old, new = ([axis for run in runs for axis in run[side]] for side in (0, 1))
    return Value.of(dense(graph, x, old, tuple(shape[axis] for axis in new)), shape, x.dtype, new)


def _runs(before: Shape, after: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of the two shapes' axes that hold the same elements, without those of length 1."""

    def ends(shape: Shape) -> dict[int, int]:
        return {axis: math.prod(shape[: axis + 1]) for axis, length in enumerate(shape) if length > 1}

    old, new = ends(before), ends(after)
    for low, high in itertools.pairwise([1, *sorted({*old.values()} & {*new.values()})]):
        yield [a for a, end in old.items() if low < end <= high], [a for a, end in new.items() if low < end <= high]


def _repeated(graph: Graph, x: Value, shape: Shape, runs: list[tuple[list[int], list[int]]]) -> Value | None:
    """Nearest upsampling, if the reshape joins a map's rows or columns with copies of them."""
    if len(shape) != 4 or x.known or x.dtype != np.float32:
        return None
    if any(len(after) > 1 or set(before) & set(x.axes) != {before[0]} for before, after in runs):
        return None
    lengths = {after[0]: x.shape[before[0]] for before, after in runs}
    if lengths.get(0, 1) != shape[0] or lengths.get(3) != shape[3]:
        return None
    small = x.moved([lengths.get(axis, 1) for axis in range(4)], {before[0]: after[0] for before, after in runs})
    tensor, scales = dense(graph, small, NCHW), np.array([shape[a] // small.shape[a] for a in NCHW], np.float32)
    if earlier := graph.producer(tensor, "Resize"):  # rows and columns, one after the other
        tensor, scales = earlier.inputs[0], scales * graph.constants[earlier.inputs[2]]
    modes = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return Value.of(graph("Resize", tensor, "", scales, **modes), shape, x.dtype, NCHW)


@rule("concatenate")
def _concatenate(graph: Graph, out: Any, *parts: Value, dimension: int) -> Value:
    first = parts[0]
    if dimension not in first.layout and all(p.tensor is first.tensor and p.layout == first.layout for p in parts):
        return first.moved(out.shape, range(len(out.shape)))
    order = max(parts, key=lambda part: (not part.known, len(part.axes))).order()
    tensors = [dense(graph, part, order) for part in parts if part.shape[dimension]]
    return Value.of(graph("Concat", *tensors, axis=order.index(dimension)), out.shape, out.dtype, order)


@rule("stack")
def _stack(graph: Graph, out: Any, *parts: Value, axis: int) -> Value:
    shape = (*out.shape[:axis], 1, *out.shape[axis + 1 :])
    return _concatenate(graph, out, *(reshaped(graph, part, shape) for part in parts), dimension=axis)


@rule("tile")
def _tile(graph: Graph, out: Any, x: Value, *, reps: Shape) -> Value:
    order = x.order()
    tiled = graph("Tile", dense(graph, x, order), integers([reps[axis] for axis in order]))
    return Value.of(tiled, out.shape, out.dtype, order)


def sliced(graph: Graph, x: Value, ranges: dict[int, range]) -> Value:
    """`x` with only these indices along some axes."""
    shape = [len(ranges[axis]) if axis in ranges else length for axis, length in enumerate(x.shape)]
    if 0 in shape:
        return Value.constant(np.zeros(shape, x.dtype))
    cuts = [
        (kept.start, kept.stop if kept.stop >= 0 else -x.shape[axis] - 1, x.layout.index(axis), kept.step)
        for axis, kept in ranges.items()
        if axis in x.layout and kept != range(x.shape[axis])
    ]
    return Value.of(graph("Slice", x.tensor, *integers(cuts).T) if cuts else x.tensor, shape, x.dtype, x.layout)


@rule("slice")
def _slice(graph: Graph, out: Any, x: Value, *, start_indices: Shape, limit_indices: Shape, strides: Any) -> Value:
    return sliced(graph, x, dict(enumerate(map(range, start_indices, limit_indices, strides or itertools.repeat(1)))))


@rule("rev")
def _reverse(graph: Graph, out: Any, x: Value, *, dimensions: Shape) -> Value:
    return sliced(graph, x, {axis: range(x.shape[axis])[::-1] for axis in dimensions})


@rule("split")
def _split(graph: Graph, out: Any, x: Value, *, sizes: Shape, axis: int) -> list[Value]:
    return [sliced(graph, x, {axis: range(*ends)}) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@rule("unstack")
def _unstack(graph: Graph, out: Any, x: Value, *, axis: int) -> list[Value]:
    return [reshaped(graph, part, out.shape) for part in _split(graph, out, x, sizes=(1,) * x.shape[axis], axis=axis)]


@rule("pad")
def _pad(graph: Graph, out: Any, x: Value, fill: Value, *, padding_config: Sequence[Shape]) -> Value:
    return padded(graph, x, fill, padding_config)


def padded(graph: Graph, x: Value, fill: Value, widths: Sequence[Shape]) -> Value:
    """`lax.pad`: for each axis, so much of `fill` before, after and between the elements. Negative widths cut."""
    for axis, (_, _, between) in enumerate(widths):
        if between:
            before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            spaced = [(0, between * (i == axis + 1), 0) for i in range(len(x.shape) + 1)]
            x = padded(graph, reshaped(graph, x, (*before, length, 1, *after)), fill, spaced)
            x = reshaped(graph, x, (*before, length * (between + 1), *after))
            x = sliced(graph, x, {axis: range(x.shape[axis] - between)})
    order, ends = x.order(), integers(widths).reshape(-1, 3)[:, :2]
    if (added := np.maximum(ends, 0)).any():
        tensor = graph("Pad", dense(graph, x, order), added[order].T.ravel(), arranged(graph, fill, ()))
        x = Value.of(tensor, (x.shape + added.sum(axis=1)).tolist(), x.dtype, order)
    cut = (added - ends).tolist()
    return sliced(graph, x, {axis: range(low, x.shape[axis] - high) for axis, (low, high) in enumerate(cut)})
