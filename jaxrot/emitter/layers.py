"""Rules for convolutions, matrix products and pooling."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrot.emitter.graph import Graph, Shape
from jaxrot.emitter.interpreter import RULES, rule
from jaxrot.emitter.shapes import NCHW, padded
from jaxrot.emitter.values import Value, converted, dense, pointwise


@rule("conv_general_dilated")
def _convolve(graph: Graph, out: Any, x: Value, kernel: Value, *, padding: Sequence[Shape], **options: Any) -> Value:
    if options["batch_group_count"] > 1:
        raise NotImplementedError("a convolution with batch groups")
    x_order, kernel_order, out_order = options["dimension_numbers"]
    if max(options["lhs_dilation"]) > 1 or np.min(padding) < 0:
        widths = {
            a: (*ends, step - 1) for a, ends, step in zip(x_order[2:], padding, options["lhs_dilation"], strict=True)
        }
        x = padded(graph, x, Value.constant(0, x.dtype), [widths.get(a, (0, 0, 0)) for a in range(len(x.shape))])
        padding = [(0, 0)] * len(padding)
    result = graph(
        "Conv",
        dense(graph, x, x_order),
        dense(graph, kernel, kernel_order),
        kernel_shape=[kernel.shape[axis] for axis in kernel_order[2:]],
        strides=list(options["window_strides"]),
        pads=np.transpose(padding).ravel().tolist(),
        dilations=list(options["rhs_dilation"]),
        group=options["feature_group_count"],
    )
    return Value.of(result, out.shape, out.dtype, out_order)


@rule("dot_general")
def _multiply(graph: Graph, out: Any, a: Value, b: Value, *, dimension_numbers: Any, **_: Any) -> Value:
    (a_summed, b_summed), (a_batch, b_batch) = dimension_numbers
    a, b = converted(graph, a, out.dtype), converted(graph, b, out.dtype)
    on_map = len(a.shape) == 4 and a.axes[-3:] == [3, 1, 2] and tuple(a_summed) == (3,) and not a_batch
    if on_map and b.known and len(b.shape) == 2 and a.dtype == np.float32:
        kernel = dense(graph, b, (1 - b_summed[0], b_summed[0], None, None))
        return Value.of(graph("Conv", dense(graph, a, NCHW), kernel, kernel_shape=[1, 1]), out.shape, out.dtype, NCHW)

    rows = [axis for axis in a.order() if axis not in (*a_summed, *a_batch)]
    columns = [axis for axis in b.order() if axis not in (*b_summed, *b_batch)]
    count, m, k = (math.prod(a.shape[axis] for axis in axes) for axes in (a_batch, rows, a_summed))
    n, batch = math.prod(b.shape[axis] for axis in columns), (count,) * (count != 1)
    left = dense(graph, a, (*a_batch, *rows, *a_summed), (*batch, m, k))
    right = dense(graph, b, (*b_batch, *b_summed, *columns), (*batch, k, n))
    layout = list(range(len(a_batch)))
    for axes in (rows, columns):
        layout += [len(layout) + sorted(axes).index(axis) for axis in axes]
    product = graph.reshape(graph("MatMul", left, right), (*batch, m, n), tuple(out.shape[axis] for axis in layout))
    return Value.of(product, out.shape, out.dtype, layout)


def pool(
    op: str,
    graph: Graph,
    out: Any,
    x: Value,
    *,
    window_dimensions: Shape,
    window_strides: Shape,
    padding: Sequence[Shape],
    base_dilation: Shape = (1,),
    window_dilation: Shape = (1,),
) -> Value:
    """The maxima or the sums of windows."""
    if max(*base_dilation, *window_dilation) > 1:
        raise NotImplementedError("pooling with dilation")
    moving = [a for a, ends in enumerate(padding) if (window_dimensions[a], window_strides[a], *ends) != (1, 1, 0, 0)]
    if not moving:
        return x
    spatial = [1, 2] if len(x.shape) == 4 and set(moving) <= {1, 2} else moving
    order = [axis for axis in range(len(x.shape)) if axis not in spatial] + spatial
    planes = math.prod(x.shape[axis] for axis in order[: -len(spatial)])
    pooled = graph(
        op,
        dense(graph, converted(graph, x, np.float32), order, (1, planes, *(x.shape[axis] for axis in spatial))),
        kernel_shape=[window_dimensions[axis] for axis in spatial],
        strides=[window_strides[axis] for axis in spatial],
        pads=[padding[axis][end] for end in (0, 1) for axis in spatial],
        **({"count_include_pad": 1} if op == "AveragePool" else {}),
    )
    lengths = tuple(out.shape[axis] for axis in order)
    result = Value.of(
        graph.reshape(pooled, (1, planes, *lengths[-len(spatial) :]), lengths), out.shape, np.float32, order
    )
    if op == "AveragePool":
        result = pointwise(graph, "Mul", result, Value.constant(math.prod(window_dimensions), np.float32))
    return converted(graph, result if x.dtype == np.float32 else pointwise(graph, "Round", result), x.dtype)


RULES["reduce_window_max"] = functools.partial(pool, "MaxPool")
RULES["reduce_window_sum"] = functools.partial(pool, "AveragePool")
