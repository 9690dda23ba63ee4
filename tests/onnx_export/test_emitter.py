"""Each rule against JAX's own answer, under onnxruntime."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from jax import lax

from data_pipeline.errors import InputError
from jaxrot import geometry
from jaxrot.emitter import Graph, Value, dense, emit, to_model
from jaxrot.inference.onnx.session import open_session
from jaxrot.ops.adaptive_roi_align import AdaptiveRoIAlign
from jaxrot.ops.levels import Levels, blend_rows
from jaxrot.ops.max_pool import max_pool
from jaxrot.target import PORTABLE, targeting

RANDOM = np.random.default_rng(0)
MAP = RANDOM.normal(size=(1, 4, 6, 8)).astype(np.float32)
TABLE = RANDOM.normal(size=(5, 7)).astype(np.float32)
INDEX = np.array([3, -2, 9, 0, 3], np.int32)
KERNEL = RANDOM.normal(size=(3, 3, 8, 8)).astype(np.float32)
CHANNELS = RANDOM.uniform(1, 2, 8).astype(np.float32)


def convert(function, *inputs):
    graph = Graph()
    values = [Value.of(graph.input(x.dtype, x.shape, f"x{i}"), x.shape, x.dtype) for i, x in enumerate(inputs)]
    with targeting(PORTABLE):
        outputs = emit(graph, jax.make_jaxpr(function)(*inputs), values)
    for value in outputs:
        graph.output(dense(graph, value), value.dtype, value.shape)
    model = to_model(graph)
    onnx.checker.check_model(model, full_check=True)
    return model


def run(model, *inputs):
    return open_session(model.SerializeToString()).run(None, {f"x{i}": x for i, x in enumerate(inputs)})


def check(function, *inputs):
    model = convert(function, *inputs)
    for found, wanted in zip(run(model, *inputs), jax.tree.leaves(jax.jit(function)(*inputs)), strict=True):
        np.testing.assert_allclose(found, np.asarray(wanted), rtol=1e-4, atol=1e-4, strict=True)
    return [node.op_type for node in model.graph.node]


def conv(x, kernel=KERNEL, stride=1, padding="SAME", **options):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout, **options)


def test_adaptive_pooling():
    levels, cells = Levels(((4, 5), (2, 2)), (4, 8)), MAP.reshape(1, -1, 8)
    boxes = np.float32([[(9, 8, 17, 3, 0), (10, 8, 19, 15, 0), (0, 5, 0, 6, 0), (3, 14, 5, 7, 0)]])
    check(lambda cells, boxes: jax.vmap(AdaptiveRoIAlign(1, 6.0), (0, None, 0))(cells, levels, boxes), cells, boxes)
    check(lambda cells, boxes: AdaptiveRoIAlign(2, 20.0)(cells, levels, boxes), cells[0], boxes[0])


def test_arithmetic():
    def function(x, i):
        y, zeros = x[::-1], jnp.round(x)
        floats = [
            jnp.arctan2(x, y),
            jnp.arctan2(zeros + 0.0, jnp.floor(y)),
            x % 0.7,
            x**-2,
            lax.round(2 * x),
            lax.clamp(-0.5, x, y),
        ]
        named = [f(x) for f in (jnp.expm1, jnp.exp2, jnp.sign, nn.softplus, nn.silu, nn.gelu, nn.softmax, lax.erfc)]
        whole = [i // 2, i % 4, jnp.where(i == 0, 0, 7 // i), i & 6, lax.select_n(i % 3, i, -i, 2 * i), x.astype(int)]
        flags = [jnp.isfinite(1 / zeros), jnp.isnan(jnp.sqrt(x)), jnp.where(x > 0, y > 0, x < y), (x > 0) > (y > 0)]
        return floats, named, whole, flags, jnp.hypot(x, y), jnp.log2(jnp.abs(x)), x * i[:, None] + x[0]

    check(function, TABLE, INDEX)


def test_moving_and_joining_in_any_stored_order():
    def moves(x):
        pads = [jnp.pad(x, ((0, 0), (1, 2), (0, 1), (0, 0)), mode) for mode in ("constant", "edge", "reflect")]
        cuts = [
            x[:, ::-2, 1:5:3],
            x[..., :0],
            *jnp.split(x, [2, 3], axis=3),
            *jnp.unstack(x, axis=1),
            jnp.roll(x, 2, 3),
        ]
        shapes = [x.reshape(shape) for shape in [(-1,), (24, 8), (1, 4, 6, 2, 4), (6, 4, 8), (2, 2, 48), (4, 1, 6, 8)]]
        joined = [
            jnp.stack([x, 2 * x], 2),
            jnp.concatenate([x, MAP], 2),
            jnp.tile(x, (2, 1, 2, 1)),
            jnp.rot90(x, 1, (1, 2)),
        ]
        spread = jnp.broadcast_to(x[:, :1], x.shape)
        repeats = [jnp.repeat(x, 2, axis) for axis in range(4)] + [spread.reshape(-1, 8), spread.sum(1), spread + x]
        return pads, cuts, shapes, joined, repeats, lax.pad(x, 3.0, [(0, 0, 0), (-1, 2, 1), (1, -2, 0), (0, 0, 2)])

    check(lambda x: (moves(x), moves(conv(x))), MAP)


def test_reductions_and_ranks():
    def function(x, i):
        x = conv(x)
        ties = jnp.round(x[0, 0] / 8) + 0.0
        reduced = [
            x.sum((1, 3)),
            x.max(),
            x.min(2),
            (x / 8).prod(1),
            (x > 9).any(3),
            (x < 9).all((0, 1)),
            (x > 0).sum(1),
        ]
        ranks = [
            x.argmax(3),
            ties.argmin(0),
            (x > 0).argmax(1),
            lax.top_k(jnp.abs(ties), 5),
            jnp.argsort(jnp.abs(ties), 0),
        ]
        keyed = lax.sort((i, -x[0, 0, :5, 0], jnp.arange(5)), num_keys=2)
        return (
            reduced,
            ranks,
            keyed,
            jnp.cumsum(x, 2),
            lax.cumsum(i, reverse=True),
            jnp.searchsorted(jnp.sort(i), i + 1),
        )

    check(function, MAP, INDEX)


def test_indexing_within_and_beyond_the_bounds():
    def function(x, i):
        reads = [x[i], x[:, i], x[i, i], x[i, 2:5], x.at[i].get(mode="fill"), jnp.take_along_axis(x, i[:, None], 1)]
        windows = [
            lax.dynamic_slice(x, (i[0], i[2]), (2, 3)),
            lax.dynamic_update_slice(x, -x[:2, :3], (i[0], i[2])),
            jax.vmap(lambda row, at: lax.dynamic_slice_in_dim(row, at, 3))(x, i),
            jax.vmap(lambda row, at: lax.dynamic_update_slice_in_dim(row, -row[:3], at, 0))(x, i),
        ]
        writes = [
            x.at[i].add(x),
            x.at[:, i].max(x[:, :5] + 1),
            x.at[i[2:], 1:3].set(9.0),
            x.at[i, i].mul(2.0, mode="clip"),
        ]
        return reads, windows, writes, (x > 0).at[i].max(x > 1), jnp.nonzero(i > 0, size=4)

    check(function, TABLE, INDEX)


def test_loops_and_branches():
    def function(x, i):
        def halve(start):
            return lax.while_loop(lambda s: s[0] > 0, lambda s: (s[0] // 2, s[1] + x[s[0] % 5]), (start, x[0]))

        def switch(index):
            return lax.switch(
                index, [jnp.sin, lambda x: x + 1, lambda x: lax.fori_loop(0, i[0], lambda _, x: x / 2, x)], x
            )

        scans = [lax.scan(lambda a, b: (a + b, a * b), x[0], rows, reverse=True) for rows in (x, x[:1], x[:0])]
        return halve(i[2]), halve(i[1]), jax.vmap(halve)(i), lax.map(switch, i - 2), scans

    check(function, TABLE, INDEX)


def test_convolutions_products_and_pools():
    def function(x):
        y = conv(x)
        convolutions = [
            conv(x, stride=2),
            conv(x, KERNEL[:, :2, :1], feature_group_count=8, rhs_dilation=(2, 1)),
            conv(x, padding=((2, 1), (-1, 0)), lhs_dilation=(2, 2)),
            conv(y, x.reshape(1, 3, 8, 8)),
            jnp.convolve(x.ravel(), CHANNELS),
            y * CHANNELS + y,  # not to be folded, as `y` has other uses
            CHANNELS - conv(x, 2 * KERNEL),
            conv(x, 3 * KERNEL) * CHANNELS[:6, None],
        ]
        products = [
            y @ KERNEL[0, 0],
            jnp.einsum("bhwc,bhvc->hvw", y, x) / 8,
            jax.image.resize(y, (1, 8, 12, 8), "bilinear"),
        ]
        pools = [
            nn.avg_pool(y, (3, 2), (2, 1), "SAME"),
            nn.max_pool(x[0], (3,)),
            y.reshape(1, 2, 2, 2, 3, 8).max((2, 4)),
        ]
        return convolutions, products, pools, max_pool(y)

    check(function, MAP)


@pytest.mark.parametrize(
    "double",
    [
        lambda x: x.repeat(2, 1).repeat(2, 2),
        lambda x: jnp.stack([jnp.stack([x, x], axis=3)] * 2, axis=2).reshape(1, 4, 6, 8),
    ],
)
def test_a_network_becomes_its_layers_and_nothing_else(double):
    def function(x):
        x = nn.relu((conv(x, jnp.rot90(KERNEL)) - CHANNELS) * lax.rsqrt(CHANNELS) + CHANNELS)
        return (x + double(conv(x.reshape(1, 2, 2, 3, 2, 8).mean((2, 4))))) @ KERNEL[0, 0] + CHANNELS

    layers = ["Conv", "Relu", "AveragePool", "Conv", "Resize", "Add", "Conv"]
    assert check(function, MAP) == ["Transpose", *layers, "Transpose", "Identity"]


def test_a_few_cells_are_read_where_they_lie():
    assert check(lambda x, i: conv(x).reshape(24, 8)[i].T, MAP, INDEX[:1]).count("Transpose") == 1  # the input's


def test_rois_are_blended_in_blocks():
    index, weights = RANDOM.integers(0, 5, (11, 3, 4), np.int32), RANDOM.random((11, 3, 4), np.float32)
    assert "Loop" in check(blend_rows, TABLE, index, weights)


@pytest.mark.parametrize("nms", [geometry.nms, geometry.rect_nms])
def test_nms_keeps_the_same_boxes(nms):
    def function(boxes, scores, labels, cuts):
        shapes = boxes if nms is geometry.nms else geometry.enclosing_rect(boxes)
        return jax.vmap(lambda cut: nms(shapes, scores, 0.2, labels=labels, valid=scores > cut))(cuts)

    count = 700
    boxes = RANDOM.uniform((0, 0, 5, 2, -2), (200, 200, 40, 20, 2), (count, 5)).astype(np.float32)
    boxes[:40] = [(300 + 3 * i, 0, 10, 10, 0) for i in range(40)]  # a chain, in which each decides the next
    boxes[50] = np.nan
    scores = np.concatenate([np.linspace(1, 0.9, 40), RANDOM.integers(1, 50, count - 40) / 50]).astype(np.float32)
    inputs = boxes, scores, RANDOM.integers(0, 2, count, np.int32) * (np.arange(count) >= 40), np.float32([0, 0.7, 1])
    check(function, *inputs)
    with targeting(PORTABLE):
        under_jax = jax.jit(function)(*inputs)
    np.testing.assert_array_equal(under_jax, run(convert(function, *inputs), *inputs)[0])


def test_a_primitive_without_a_rule_is_named_unless_it_meets_only_constants():
    check(lambda x: x + lax.cummax(jnp.asarray(TABLE)), TABLE)
    with pytest.raises(InputError, match=r"JAX's `cumprod` at .*test_emitter.py:\d+, which has no ONNX form"):
        convert(lambda x: jnp.cumprod(x), TABLE)
