"""Exact intersection over union, in closed form.

Put box B in the frame of box A, where A is |x| ≤ a, |y| ≤ b. By Green's theorem the shared area is the integral of
clamp(x, −a, a) dy along the parts of B's outline that have |y| ≤ b. Along one edge the integrand is constant, then
linear, then constant. So there are no intersection points to collect or sort, and no tolerance: the area is a
continuous, elementwise function of the two boxes, which XLA fuses into one vectorised loop.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrot.geometry.arrays import Values, as_floats, columns, from_columns
from jaxrot.target import current_target

_PARALLEL = 1e-12  # stands in for a sine or cosine of 0
_NO_AREA = 1e-16  # a union under this counts as empty; its square, in the gradient, still fits float32


class Frame(NamedTuple):
    """Boxes with their trigonometry done, which then costs nothing per pair. Every field is [...]."""

    x: jax.Array
    y: jax.Array
    half_w: jax.Array
    half_h: jax.Array
    cos: jax.Array
    sin: jax.Array


class _Edge(NamedTuple):
    """The points (x, y) + t (dx, dy) for |t| ≤ half, with (dx, dy) a unit vector."""

    x: jax.Array
    y: jax.Array
    dx: jax.Array
    dy: jax.Array
    half: jax.Array


def iou(a: Values, b: Values) -> jax.Array:
    """The exact IoU of boxes [..., 5] and [..., 5], which broadcast -> [...]. Differentiable; 0 for empty boxes."""
    return _iou(as_floats(a, 5), as_floats(b, 5))


def pairwise_iou(a: Values, b: Values) -> jax.Array:
    """The exact IoU of every box of [N, 5] with every box of [M, 5] -> [N, M]."""
    return _pairwise_iou(as_floats(a, 5), as_floats(b, 5))


def rect_iou(a: Values, b: Values) -> jax.Array:
    """The IoU of upright rectangles [..., 4] and [..., 4], which broadcast -> [...]."""
    return _rect_iou(as_floats(a, 4), as_floats(b, 4))


@jax.jit
def _iou(a: jax.Array, b: jax.Array) -> jax.Array:
    return _over_union(_shared_area(a, b), a[..., 2] * a[..., 3], b[..., 2] * b[..., 3])


@jax.jit
def _pairwise_iou(a: jax.Array, b: jax.Array) -> jax.Array:
    return _iou(a[..., :, None, :], b[..., None, :, :])


@jax.jit
def _rect_iou(a: jax.Array, b: jax.Array) -> jax.Array:
    return _over_union(*rect_areas(columns(a), columns(b)))


def _over_union(shared: jax.Array, area_a: jax.Array, area_b: jax.Array) -> jax.Array:
    return shared / _max(area_a + area_b - shared, _NO_AREA)


def rect_areas(a: tuple[jax.Array, ...], b: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The shared area of upright rectangles given as columns, and the area of each."""
    width = _max(_min(a[2], b[2]) - _max(a[0], b[0]), 0.0)
    height = _max(_min(a[3], b[3]) - _max(a[1], b[1]), 0.0)
    return width * height, (a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1])


def to_frame(boxes: jax.Array) -> Frame:
    """[..., 5] -> a Frame of [...]."""
    x, y, w, h, angle = columns(boxes)
    return Frame(x, y, w / 2, h / 2, jnp.cos(angle), jnp.sin(angle))


def stacked_frame(boxes: jax.Array) -> jax.Array:
    """[..., 5] -> the fields of their Frame, [..., 6]."""
    return jnp.stack(to_frame(boxes), axis=-1)


def frame_iou(a: jax.Array, b: jax.Array) -> jax.Array:
    """`iou` for boxes that are met many times, as `stacked_frame` gives them. Not for gradients."""
    return _over_union(*frame_areas(Frame(*columns(a)), Frame(*columns(b))))


def frame_areas(a: Frame, b: Frame) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The shared area of two boxes, and the area of each."""
    seen = _seen_from(a, b)
    total = sum((_edge_integral(edge, a) for edge in _edges(seen)), jnp.zeros(()))
    area_a, area_b = 4 * a.half_w * a.half_h, 4 * b.half_w * b.half_h
    smaller = _min(area_a, area_b)
    # Rounding would leave disjoint boxes a trace of overlap, and break the tie between anchors around one small object.
    apart_b, inside_b = _placement(seen, a)
    apart_a, inside_a = _placement(_seen_from(b, a), b)
    shared = jnp.where(inside_a | inside_b, smaller, _clamp(total, 0.0, smaller))
    return jnp.where(apart_a | apart_b, 0.0, shared), area_a, area_b


@jax.custom_jvp
def _shared_area(a: jax.Array, b: jax.Array) -> jax.Array:
    return frame_areas(to_frame(a), to_frame(b))[0]


@_shared_area.defjvp
def _shared_area_jvp(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    # Autodiff would divide by the sine between nearly parallel edges, and trust the results to cancel.
    a, b = map(to_frame, primals)
    change = _area_gradient(a, b) * tangents[0] + _area_gradient(b, a) * tangents[1]
    return _shared_area(*primals), change.sum(-1)


def _area_gradient(box: Frame, other: Frame) -> jax.Array:
    """The shared area's gradient in `box` [..., 5]: what the parts of its edges that lie inside `other` sweep."""
    lengths, turning = [], jnp.zeros(())
    for edge in _edges(_seen_from(other, box)):
        start, end = _within(edge.y, edge.dy, other.half_h, -edge.half, edge.half)
        start, end = _within(edge.x, edge.dx, other.half_w, start, end)
        lengths.append(end - start)
        turning -= (end - start) * (end + start) / 2
    right, bottom, left, top = lengths
    du, dv = right - left, bottom - top
    dx, dy = du * box.cos - dv * box.sin, du * box.sin + dv * box.cos
    return from_columns(dx, dy, (right + left) / 2, (bottom + top) / 2, turning)


def _seen_from(a: Frame, b: Frame) -> Frame:
    """`b` in the frame of `a`."""
    x, y = b.x - a.x, b.y - a.y
    cos, sin = b.cos * a.cos + b.sin * a.sin, b.sin * a.cos - b.cos * a.sin
    cos, sin = (jnp.where(jnp.abs(value) < _PARALLEL, _PARALLEL, value) for value in (cos, sin))
    return Frame(x * a.cos + y * a.sin, y * a.cos - x * a.sin, b.half_w, b.half_h, cos, sin)


def _placement(seen: Frame, a: Frame) -> tuple[jax.Array, jax.Array]:
    """Whether a side of `a` separates it from a box `seen` from it, and whether that box lies wholly inside."""
    cos, sin = jnp.abs(seen.cos), jnp.abs(seen.sin)
    reach_x, reach_y = seen.half_w * cos + seen.half_h * sin, seen.half_w * sin + seen.half_h * cos
    room_x, room_y = a.half_w - jnp.abs(seen.x), a.half_h - jnp.abs(seen.y)
    return (room_x <= -reach_x) | (room_y <= -reach_y), (room_x >= reach_x) & (room_y >= reach_y)


def _edges(box: Frame) -> Iterator[_Edge]:
    """The right, bottom, left and top edges. Starting from their middles keeps very long boxes precise."""
    x, y, half_w, half_h, cos, sin = box
    yield _Edge(x + half_w * cos, y + half_w * sin, -sin, cos, half_h)
    yield _Edge(x - half_h * sin, y + half_h * cos, -cos, -sin, half_w)
    yield _Edge(x - half_w * cos, y - half_w * sin, sin, -cos, half_h)
    yield _Edge(x + half_h * sin, y - half_h * cos, cos, sin, half_w)


def _within(
    position: jax.Array, direction: jax.Array, limit: jax.Array, start: jax.Array, end: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The part of start ≤ t ≤ end in which |position + t direction| ≤ limit."""
    position = jnp.where(direction < 0, -position, position)
    scale = 1 / jnp.abs(direction)
    return _clamp((-limit - position) * scale, start, end), _clamp((limit - position) * scale, start, end)


def _edge_integral(edge: _Edge, a: Frame) -> jax.Array:
    """∫ clamp(x) dy over the part of the edge that is level with `a`."""
    start, end = _within(edge.y, edge.dy, a.half_h, -edge.half, edge.half)
    enter, leave = _within(edge.x, edge.dx, a.half_w, start, end)
    beside = jnp.where(edge.dx < 0, -a.half_w, a.half_w) * ((end - leave) - (enter - start))
    inside = (leave - enter) * (edge.x + edge.dx * (enter + leave) / 2)
    return edge.dy * (beside + inside)


# jnp.minimum and jnp.maximum spend several instructions on NaN; each of these is one. For an export's runtime,
# which fuses nothing, it is the other way round.
def _min(a: jax.Array, b: jax.Array | float) -> jax.Array:
    return jnp.minimum(a, b) if current_target().portable else jnp.where(a > b, b, a)


def _max(a: jax.Array, b: jax.Array | float) -> jax.Array:
    return jnp.maximum(a, b) if current_target().portable else jnp.where(a < b, b, a)


def _clamp(value: jax.Array, low: jax.Array | float, high: jax.Array) -> jax.Array:
    return _min(_max(value, low), high)
