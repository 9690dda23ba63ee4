"""Charts as inline SVG: sharp at any size, with text that stays text, and drawn in milliseconds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from jaxrot.reports.page import render

INK = "#2563c9"
MARGINS = (50, 10, 22, 38)  # left, top, right, bottom


class Series(NamedTuple):
    """One line of a chart. Points that are not finite are left out."""

    name: str
    x: ArrayLike
    y: ArrayLike
    colour: str = INK
    spread: ArrayLike = 0.0  # a band is drawn this far above and below `y`


class _Axis:
    """Maps values to pixels, and picks round values to mark."""

    def __init__(self, values: np.ndarray, limits: tuple[float, float] | None, pixels: tuple[int, int], log: bool):
        self._forward = np.log10 if log else np.asarray
        low, high = limits or ((values.min(), values.max()) if len(values) else (1.0, 1.0))
        if high <= low:
            low, high = (low / 2, low * 2) if log else (low, low + 1)
        self._limits, self._pixels = self._forward(np.array([low, high], float)), pixels
        most = max(2, abs(pixels[1] - pixels[0]) // 34)
        marks = _round_powers(low, high, min(most, 8)) if log else _round_steps(low, high, min(most, 6))
        self.ticks = [(f"{self(mark):.1f}", f"{mark:,.0f}" if mark >= 1000 else f"{mark:.4g}") for mark in marks]

    def __call__(self, values: ArrayLike) -> np.ndarray:
        return np.interp(self._forward(values), self._limits, self._pixels)


def _round_steps(low: float, high: float, most: int) -> np.ndarray:
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10((high - low) / most))
    step = steps[steps * most >= (high - low) * (1 - 1e-9)][0]
    return np.arange(np.ceil(low / step - 1e-9), np.floor(high / step + 1e-9) + 1) * step + 0.0


def _round_powers(low: float, high: float, most: int) -> np.ndarray:
    powers = 10 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    for multiples in ([1, 2, 5], [1, 3], [1]):
        marks = np.outer(powers, multiples).ravel()
        marks = marks[(marks >= low) & (marks <= high)]
        if len(marks) <= most:
            break
    return marks[:: -(-len(marks) // most)] if len(marks) > 1 else _round_steps(low, high, most // 2)


def _spans(size: tuple[int, int]) -> tuple[tuple[int, int], tuple[int, int]]:
    left, top, right, bottom = MARGINS
    return (left, size[0] - right), (size[1] - bottom, top)


def _chart(title: str, labels: tuple[str, str], size: tuple[int, int], x: _Axis, y: _Axis, **marks: object) -> Markup:
    (left, right), (bottom, top) = _spans(size)
    frame = {"left": left, "right": right, "top": top, "bottom": bottom, "width": size[0], "height": size[1]}
    return render("chart.html", title=title, labels=labels, x=x, y=y, **frame, **({"lines": (), "bars": ()} | marks))


def line_chart(
    series: Sequence[Series],
    title: str,
    x_label: str = "",
    y_label: str = "",
    *,
    x_limits: tuple[float, float] | None = None,
    y_limits: tuple[float, float] | None = None,
    log_y: bool = False,
    size: tuple[int, int] = (520, 300),
) -> Markup:
    """A figure of lines, with a legend if there are several."""
    points = [np.column_stack(np.broadcast_arrays(line.x, line.y, line.spread)).astype(float) for line in series]
    points = [p[np.isfinite(p).all(1) & ((p[:, 1] > 0) | (not log_y))] for p in points]
    xs, ys, spreads = np.concatenate([np.zeros((0, 3)), *points]).T
    across, up = _spans(size)
    x, y = _Axis(xs, x_limits, across, False), _Axis(np.r_[ys - spreads, ys + spreads], y_limits, up, log_y)

    def path(xs: np.ndarray, ys: np.ndarray) -> str:
        # A lone point is drawn twice, which the line's round ends turn into a dot.
        return " ".join([f"{a:.1f},{b:.1f}" for a, b in zip(x(xs), y(ys), strict=True)] * (1 + (len(xs) == 1)))

    lines = []
    for line, (xs, ys, spreads) in zip(series, map(np.transpose, points), strict=True):
        band = path(np.r_[xs, xs[::-1]], np.r_[ys + spreads, (ys - spreads)[::-1]]) if spreads.any() else ""
        lines.append((line, path(xs, ys), band))
    return _chart(title, (x_label, y_label), size, x, y, lines=lines)


def histogram(
    values: ArrayLike,
    title: str,
    x_label: str = "",
    y_label: str = "objects",
    *,
    limits: tuple[float, float] | None = None,
    bins: int = 36,
    log_x: bool = False,
    size: tuple[int, int] = (520, 300),
) -> Markup:
    """A figure of how many `values` [N] fall into each bin."""
    values = np.asarray(values, float)
    values = values[np.isfinite(values) & ((values > 0) | (not log_x))]
    if limits is None:
        low, high = (values.min(), values.max()) if len(values) else (1.0, 1.0)
        limits = (low, high) if high > low * (1 + 1e-6) else ((low / 2, low * 2) if log_x else (low - 1, low + 1))
    edges = (np.geomspace if log_x else np.linspace)(*limits, bins + 1)
    counts = np.histogram(values, edges)[0]
    across, up = _spans(size)
    x, y = _Axis(edges, None, across, log_x), _Axis(counts, (0, max(int(counts.max()), 5)), up, False)
    bars = [
        (x(start), y(count), x(end) - x(start), up[0] - y(count), f"{start:.3g} to {end:.3g}: {count:,}")
        for start, end, count in zip(edges[:-1], edges[1:], counts, strict=True)
        if count
    ]
    return _chart(title, (x_label, y_label), size, x, y, bars=bars)
