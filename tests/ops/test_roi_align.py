import itertools
import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads

from jaxrot.ops.adaptive_roi_align import AdaptiveRoIAlign
from jaxrot.ops.levels import flatten_levels, read_neighbourhoods
from jaxrot.ops.roi_align import RoIAlign, align_orientations

STRIDES = (4, 8, 16, 32, 64)
POOLERS = {
    "exact": RoIAlign(3, 2, 8.0),
    "aligned": RoIAlign(3, 2, 8.0, pixel_offset=0.0, cell_offset=0.5),
    "unaligned": RoIAlign(3, 1, 8.0, pixel_offset=0.0, min_side=1.0),
}


def pyramid(rng, height=128, width=192, dtype=np.float32):
    return [rng.normal(size=(1, -(-height // s), -(-width // s), 16)).astype(dtype) for s in STRIDES]


def random_boxes(rng, count):
    sides = np.exp(rng.uniform(0, 5.5, (count, 2)))
    return np.column_stack([rng.uniform(-20, 200, (count, 2)), sides, rng.uniform(-4, 4, count)]).astype(np.float32)


@jax.jit(static_argnums=(0, 3))
def pool(pooler, features, boxes, invariant=False):
    cells, levels = flatten_levels(features, STRIDES)
    pooled = pooler(cells[0], levels, boxes)
    return align_orientations(pooled, boxes[:, 4]) if invariant else pooled


def bilinear(level, x, y):
    height, width = level.shape[:2]
    if x < -1 or x > width or y < -1 or y > height:
        return 0
    x, y = min(max(x, 0), width - 1), min(max(y, 0), height - 1)
    cells = itertools.product(range(int(y), min(int(y) + 2, height)), range(int(x), min(int(x) + 2, width)))
    return sum(level[i, j] * (1 - abs(y - i)) * (1 - abs(x - j)) for i, j in cells)


def loop(pooler, features, box, adaptive=False):
    cx, cy, w, h, angle = map(float, box)
    number = min(max(math.floor(math.log2(math.sqrt(w * h) / pooler.finest_size + 1e-6)), 0), 3)
    stride, n = STRIDES[number], pooler.size
    cx, cy = ((c - pooler.pixel_offset) / stride - pooler.cell_offset for c in (cx, cy))
    w, h = max(w / stride, pooler.min_side), max(h / stride, pooler.min_side)
    down, across = (math.ceil(side / n) if adaptive else pooler.grid for side in (h, w))
    out = np.zeros((n, n, 16))
    for row, column, i, j in itertools.product(range(n), range(n), range(down), range(across)):
        u, v = -w / 2 + (column + (j + 0.5) / across) * w / n, -h / 2 + (row + (i + 0.5) / down) * h / n
        x, y = cx + u * math.cos(angle) - v * math.sin(angle), cy + u * math.sin(angle) + v * math.cos(angle)
        out[row, column] += bilinear(features[number][0], x, y) / (down * across)
    return out


@given(st.sampled_from(sorted(POOLERS)), st.integers(0, 1000))
def test_pooling_equals_a_plain_loop(target, name, seed):
    rng = np.random.default_rng(seed)
    features, boxes = pyramid(rng), random_boxes(rng, 8)
    boxes[:3, 4] = 0
    wanted = [loop(POOLERS[name], features, box) for box in boxes]
    np.testing.assert_allclose(pool(POOLERS[name], features, boxes), wanted, atol=1e-4)


def upright_boxes(rng):
    """Some at random, and the hard ones: whole numbers of cells a bin, no area, and each level's largest blocks."""
    boxes = random_boxes(rng, 6)
    boxes[:, 2:] = np.minimum(boxes[:, 2:], (192, 192, 0)) * (1, 1, 0)
    hard = [(40, 40, 36, 12), (0, 50, 0, 30), (96, 9, 192, 1.3), (96, 64, 192, 21), (96, 64, 270, 270), (9, 9, 0.1, 2)]
    return np.vstack([boxes, np.pad(hard, ((0, 0), (0, 1)))], dtype=np.float32)


@given(st.integers(0, 1000))
def test_adaptive_pooling_equals_a_plain_loop(target, seed):
    rng = np.random.default_rng(seed)
    features, boxes = pyramid(rng), upright_boxes(rng)
    wanted = [loop(POOLERS["aligned"], features, box, adaptive=True) for box in boxes]
    np.testing.assert_allclose(pool(AdaptiveRoIAlign(3, 8.0), features, boxes), wanted, atol=1e-4)


def test_adaptive_pooling_of_a_batch_has_the_gradient_of_finite_differences(target):
    rng = np.random.default_rng(2)
    cells, levels = flatten_levels([np.vstack(pair) for pair in zip(pyramid(rng), pyramid(rng), strict=True)], STRIDES)
    boxes = np.stack([upright_boxes(rng), upright_boxes(rng)[::-1]])
    function = jax.jit(lambda cells: jax.vmap(AdaptiveRoIAlign(3, 8.0), (0, None, 0))(cells, levels, boxes))
    check_grads(function, (cells,), 1, ["rev"], eps=1.0, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(("mmcv_blend", "neighbour"), [(False, -1), (True, 1)])
def test_orientations_shift_as_in_a_plain_loop(mmcv_blend, neighbour):
    rng = np.random.default_rng(0)
    pooled, angles = rng.normal(size=(20, 2, 16)).astype(np.float32), rng.uniform(-7, 7, 20).astype(np.float32)
    wanted = np.zeros_like(pooled)
    for roi, field, o in itertools.product(range(20), (0, 8), range(8)):
        k, share = divmod(float(angles[roi]) / (math.pi / 4), 1)
        near, far = (pooled[roi, :, field + (o - int(k) + step) % 8] for step in (0, neighbour))
        wanted[roi, :, field + o] = (1 - share) * near + share * far
    got = jax.jit(lambda *a: align_orientations(*a, mmcv_blend=mmcv_blend))(pooled, angles)
    np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize("invariant", [False, True], ids=["RoIAlign", "RiRoIAlign"])
def test_gradients_match_finite_differences_and_stop_at_the_boxes(invariant, target):
    rng = np.random.default_rng(1)
    features, boxes = pyramid(rng), random_boxes(rng, 12)
    function = jax.jit(lambda features, boxes: pool.__wrapped__(POOLERS["exact"], features, boxes, invariant))
    check_grads(lambda features: function(features, boxes), (features,), 1, ["rev"], eps=1.0, atol=1e-3, rtol=1e-4)
    assert not np.any(jax.jit(jax.grad(lambda boxes: function(features, boxes).sum()))(boxes))


@given(st.integers(0, 1000))
def test_riroi_features_do_not_change_when_image_and_box_turn_together(seed):
    rng, side = np.random.default_rng(seed), 129
    features, boxes = pyramid(rng, side, side), random_boxes(rng, 8)
    boxes[:, :2], boxes[:, 2:4] = rng.uniform(40, 89, (8, 2)), rng.uniform(4, 50, (8, 2))
    # What an equivariant network gives when its image turns a quarter, counter-clockwise on screen.
    turned = [np.roll(np.rot90(x, axes=(1, 2)).reshape(*x.shape[:3], 2, 8), 2, -1).reshape(x.shape) for x in features]
    moved = np.column_stack([boxes[:, 1], side - boxes[:, 0], boxes[:, 2:4], boxes[:, 4] - np.pi / 2])
    before = pool(POOLERS["exact"], features, boxes, True)
    np.testing.assert_allclose(pool(POOLERS["exact"], turned, moved, True), before, atol=1e-4)
    assert not np.allclose(pool(POOLERS["exact"], turned, moved), pool(POOLERS["exact"], features, boxes), atol=0.1)


@pytest.mark.parametrize("mmcv_blend", [False, True])
def test_only_mmcvs_blend_jumps_at_multiples_of_45_degrees(mmcv_blend):
    pooled = np.random.default_rng(0).normal(size=(5, 16)).astype(np.float32)
    edges = np.arange(-2, 3, dtype=np.float32) * np.pi / 4
    align = jax.jit(lambda angles: align_orientations(pooled, angles, mmcv_blend=mmcv_blend))
    jumps = np.abs(align(edges + 1e-4) - align(edges - 1e-4)).max(axis=1)
    assert (jumps > 0.5).all() if mmcv_blend else (jumps < 2e-3).all()


def test_neighbourhoods_are_windows_of_each_padded_level():
    features = pyramid(np.random.default_rng(0), 32, 64)
    padded = [np.pad(x[0], ((1, 1), (1, 1), (0, 0))) for x in features]
    wanted = [x[i : i + 3, j : j + 3] for x in padded for i in range(len(x) - 2) for j in range(x.shape[1] - 2)]

    @jax.jit
    def read(features, index):
        cells, levels = flatten_levels(features, STRIDES)
        return read_neighbourhoods(cells[0], levels, index)

    np.testing.assert_array_equal(read(features, np.arange(len(wanted))), wanted)
