"""The windows of prediction: the training tile's, or large ones that lie symmetrically about the image's centre.

Each shape of window costs a compilation, so a model has only a few. They follow from its config alone, and an image's
windows from its size alone, so that no result depends on the other images.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
from ml_collections import ConfigDict

from data_pipeline.resampling import CentredWindow
from data_pipeline.tiling import TileSpec, Window, plan_scales, plan_windows
from jaxrot.config.tiles import tile_spec

Shape = tuple[int, int]  # the height and width of a network input

FIT_TOLERANCE = 1.05  # an image that is larger than any trained on by less than this is still fitted
# Larger windows are no quicker per pixel on a CPU, and glibc maps a narrow network's scratch space anew for each one.
CPU_SIDE = 768
ACCELERATOR_SIDE = 2048

_GROWTH = 4  # of the caps at each new try, which has a compiled program of its own
_CALL_PIXELS = 128 * 128  # a call of the network costs as much as these, whatever its size
_MOST_SIDES = 64  # that shapes are chosen from
_OTHER_SIZES = 0.1  # the weight of images of any size, beside those of `predict.image_sizes`
_WORTHWHILE = 0.005  # the share of the work that one more shape must save
_ROUNDING = 1e-6


def scene_windows(config: ConfigDict, width: int, height: int, shapes: Collection[Shape]) -> Sequence[Window]:
    """An image's windows, for a network that takes `shapes`: those of `window_shapes`, or the same on their sides."""
    if config.predict.window:
        return centred_windows(config, width, height, shapes)
    return prediction_windows(config, width, height, replace(tile_spec(config), tile=min(shapes)))


def prediction_windows(config: ConfigDict, width: int, height: int, spec: TileSpec) -> list[Window]:
    """The windows of the training tile's size that show an image at the trained scales, times `predict.zooms`."""
    if not spec.fit:
        return plan_windows(width, height, spec, config.predict.zooms)
    (fitted,) = plan_windows(width, height, spec)
    windows = []
    for scale in _fitting_scales(config, fitted.scale):
        if scale <= fitted.scale:
            windows.append(replace(fitted, scale=scale))
        else:
            windows += plan_windows(width, height, TileSpec(spec.tile, _gap(spec), (scale,)))
    return windows


def centred_windows(config: ConfigDict, width: int, height: int, shapes: Collection[Shape]) -> list[CentredWindow]:
    """The windows that show an image at the same scales. Those of a scale have the cheapest of `shapes`."""
    spec, windows = tile_spec(config), []
    options = sorted({*shapes, *(shape[::-1] for shape in shapes if _may_turn(config))})
    is_portrait = height > width
    if is_portrait:  # so that a tie goes the same way as for the image turned
        options.sort(key=lambda shape: shape[::-1])
    for scale, min_span in _scales(config, width, height).items():
        spans = np.array([height, width]) * scale
        shape = options[_costs(spans[None], np.array(options), _gap(spec)).argmin()]
        downs, acrosses = (
            _offsets(span, side, _gap(spec), scale) for span, side in zip(spans.tolist(), shape, strict=True)
        )
        rows, columns = shape[0] / scale, shape[1] / scale
        for down in downs:
            for across in acrosses:
                x, y = (width - columns) / 2 + across / scale, (height - rows) / 2 + down / scale
                turned = shape not in shapes
                windows.append(CentredWindow(x, y, columns, rows, scale, turned, min_span, shape, (down, across)))
    # Top down over all scales, so that a large file's blocks are still decoded when a coarser window needs them.
    return sorted(windows, key=lambda window: window.y + window.height)


def window_shapes(config: ConfigDict, multiple: int = 32, quickest_side: int = CPU_SIDE) -> tuple[Shape, ...]:
    """The shapes that a model's windows can have, for a backbone whose sides must be multiples of `multiple`.

    The first is the largest square. The others are those that save most work on `predict.image_sizes`.
    """
    spec, side = tile_spec(config), config.predict.window
    if not side:
        return (spec.tile,)
    multiple = math.lcm(32, multiple)
    largest = max(side if side > 0 else max(quickest_side, *spec.tile), _gap(spec) + multiple) // multiple * multiple
    sides = np.arange(largest, 0, -multiple * math.ceil(largest / multiple / _MOST_SIDES))
    flat = np.array([(short, long) for long in sides for short in sides if short <= long])
    spans, weights = _expected_spans(config, largest)
    costs = weights[:, None] * np.minimum(*(_costs(spans, each, _gap(spec)) for each in (flat, flat[:, ::-1])))
    programs = np.where((flat[:, 0] == flat[:, 1]) | _may_turn(config), 1, 2)

    chosen = _choose(costs, programs, config.predict.window_shapes)
    shapes: list[Shape] = [(short, long) for short, long in flat[chosen].tolist()]
    upright = [shape[::-1] for shape in shapes]
    if _may_turn(config):  # the way that fitted images were turned in training
        return tuple(upright if spec.tile[0] > spec.tile[1] else shapes)
    return tuple(dict.fromkeys(shapes + upright))


def input_shape(window: Window, spec: TileSpec) -> Shape:
    """The shape of the network input that a window becomes."""
    return window.input_shape if isinstance(window, CentredWindow) else spec.tile


def rooms(config: ConfigDict, shape: Shape) -> Iterator[int]:
    """The factors on a model's caps, which are a training tile's, for the first try on a window and each later one."""
    room = first = math.ceil(math.prod(shape) / math.prod(config.data.tile))
    yield room
    while room < first * config.predict.room:
        room = min(_GROWTH * room, first * config.predict.room)
        yield room


def _may_turn(config: ConfigDict) -> bool:
    return config.predict.turn_windows or config.data.fit


def _gap(spec: TileSpec) -> int:
    """The overlap in input pixels. A fitted model's objects can be large, so its overlap is too."""
    return min(spec.tile) // 2 if spec.fit else spec.gap


def _fitting_scales(config: ConfigDict, fitted: float) -> list[float]:
    """The scales for an image that fits the tile at `fitted`. It is not fitted beyond the trained range."""
    trained = float(np.clip(fitted, *config.data.scale_range)) if config.data.scale_range else fitted
    scales = dict.fromkeys(trained * zoom for zoom in config.predict.zooms)
    return [min(scale, fitted) if scale <= fitted * FIT_TOLERANCE else scale for scale in scales]


def _scales(config: ConfigDict, width: int, height: int) -> dict[float, float]:
    """The scales that an image is shown at, each with its windows' `min_span`."""
    spec = tile_spec(config)
    if spec.fit:
        return dict.fromkeys(_fitting_scales(config, plan_windows(width, height, spec)[0].scale), 0.0)
    return plan_scales(width, height, spec, config.predict.zooms)


def _expected_spans(config: ConfigDict, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Heights and widths [N, 2] in input pixels that images may have, and weights [N] for the cost of each."""
    sides = np.rint(largest * 1.2 ** np.arange(-8, 5))
    spans = np.array([(short, long) for long in sides for short in sides if short <= long < 2 * short])
    weights = 1 / spans.prod(1) / len(spans)
    sizes = config.predict.image_sizes
    known = [(height * scale, width * scale) for width, height in sizes for scale in _scales(config, width, height)]
    if not known:
        return spans, weights
    own = np.full(len(known), 1 / np.prod(known, axis=1).sum())
    return np.concatenate([known, spans]), np.concatenate([own, _OTHER_SIZES * weights])


def _choose(costs: np.ndarray, prices: np.ndarray, budget: int) -> list[int]:
    """Columns of `costs` [N, S] whose rows' least values have a small sum: the first, and others for their `prices`."""
    chosen = [0]
    while (left := budget - prices[chosen].sum()) > 0:
        present = costs[:, chosen].min(1, keepdims=True)
        savings = np.maximum(present - costs, 0).sum(0) / prices * (prices <= left)
        if savings.max() < _WORTHWHILE * present.sum():
            break
        chosen.append(int(savings.argmax()))
    for k in [*range(1, len(chosen))] * 2:  # An early choice had to serve images that a later one serves better.
        totals = np.minimum(costs[:, np.delete(chosen, k)].min(1, keepdims=True), costs).sum(0)
        chosen[k] = int(np.where(prices <= prices[chosen[k]], totals, np.inf).argmin())
    return list(dict.fromkeys(chosen))


def _counts(spans: np.ndarray, sides: np.ndarray, gap: int) -> np.ndarray:
    """How many windows of `sides` cover `spans`, which broadcast. Infinite where they cannot."""
    counts = np.where(sides > gap, np.ceil((spans - gap - _ROUNDING) / np.maximum(sides - gap, 1)), np.inf)
    return np.where(spans <= sides + _ROUNDING, 1, counts)


def _costs(spans: np.ndarray, shapes: np.ndarray, gap: int) -> np.ndarray:
    """The work [N, S] of covering each of `spans` [N, 2] with each of `shapes` [S, 2], in pixels."""
    costs = _counts(spans[:, None], shapes, gap).prod(-1) * (shapes.prod(1) + _CALL_PIXELS)
    # A square image has no way to tell its axes apart, so its windows must not.
    return np.where((spans[:, :1] == spans[:, 1:]) & (shapes[:, 0] != shapes[:, 1]), np.inf, costs)


def _offsets(span: float, side: int, gap: int, scale: float) -> list[float]:
    """The windows' centres along one axis, from the image's.

    They lie on one grid of input pixels. At a scale of 1 they lie on the image's own instead, so that only a window
    in the very middle of an odd side has to be resampled.
    """
    count, reach = int(_counts(np.array(span), np.array(side), gap)), (span - side) / 2
    reach = reach if scale == 1 else math.ceil(reach - _ROUNDING)
    first_half = [math.floor(k * 2 * reach / (count - 1)) - reach for k in range(count // 2)]
    return [*first_half, *[0.0] * (count % 2), *(-offset for offset in reversed(first_half))]
