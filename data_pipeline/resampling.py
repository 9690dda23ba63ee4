"""Windows that are placed from an image's centre, and a resampler that favours no axis and no side.

The filter is the one that cuts training tiles: a triangle, widened when it shrinks. Its weights are whole 256ths, so
that every sum over 8-bit pixels is exact in float32, in any order. A turned or mirrored image thus gives the same
bits, turned or mirrored.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from data_pipeline.images.pictures import Image
from data_pipeline.tiling import PAD_COLOUR, Window, read_filled

_UNIT = 256
_BLOCK = 8  # input pixels along an axis that one matrix product gives
_STRIP_PIXELS = 2**19  # of the image are resampled at a time, which keeps them in the processor's cache
_WHOLE_PIXELS = 2**25  # an image that has and gives no more is resampled once, and not again where windows overlap
_ROUNDING = 1e-6


@dataclass(frozen=True)
class CentredWindow(Window):
    """A window that may start between pixels, and may overhang the scene on any side."""

    shape: tuple[int, int] = (0, 0)  # its height and width in input pixels, before any turn
    offset: tuple[float, float] = (0.0, 0.0)  # its centre's y and x from the scene's, in input pixels

    @property
    def input_shape(self) -> tuple[int, int]:
        return self.shape[::-1] if self.turned else self.shape


class Resampler:
    """Reads the centred windows of one image."""

    def __init__(self, image: Image, size: tuple[int, int]):
        """`size` is the width and height of the scene that they were planned on: the image, perhaps resampled."""
        self._image, self._size = image, size
        self._wholes: dict[float, np.ndarray | None] = {}  # by scale

    def read(self, window: CentredWindow) -> tuple[np.ndarray, np.ndarray] | None:
        """The input [H, W, 3] uint8, and the part of it that lies on the image, unturned. None if that has no data."""
        content, place = self._content(window)
        if content is None:
            return None
        pixels = np.empty((*window.input_shape, 3), np.uint8)
        pixels[:] = np.tile(np.array(PAD_COLOUR, np.uint8), (pixels.shape[1], 1))
        # As one item each, pixels are turned much faster.
        np.rot90(pixels.view("V3"), -window.turned)[place] = content.view("V3")
        return pixels, content

    def _content(self, window: CentredWindow) -> tuple[np.ndarray | None, tuple[slice, ...]]:
        """What a window shows of the image, and where. Windows on one grid share the pixels of a small image."""
        scale, halves = window.scale, [math.ceil(length * window.scale / 2) + 1 for length in self._size[::-1]]
        spans = self._spans(window.shape, window.offset, scale)
        place = tuple(span.content for span in spans)
        is_large = max(4 * math.prod(halves), self._image.width * self._image.height) > _WHOLE_PIXELS
        if is_large or any(offset % 1 for offset in window.offset):
            return _resample(self._image, spans), place
        whole_spans = self._spans([2 * half for half in halves], (0, 0), scale)
        if scale not in self._wholes:
            self._wholes[scale] = _resample(self._image, whole_spans)
        if (whole := self._wholes[scale]) is None:
            return None, place
        (top, height), (left, width) = (
            (round((own.centres[0] - every.centres[0]) / own.step), len(own.centres))
            for own, every in zip(spans, whole_spans, strict=True)
        )
        return whole[top : top + height, left : left + width], place

    def _spans(self, shape: Sequence[int], offsets: Sequence[float], scale: float) -> list["_Span"]:
        lengths = self._image.height, self._image.width
        return [
            _span(length, side, offset, length / planned / scale)
            for length, planned, side, offset in zip(lengths, self._size[::-1], shape, offsets, strict=True)
        ]


class _Span(NamedTuple):
    """One axis of a window on an image of `length` pixels."""

    length: int
    step: float  # of the image's pixels, to each of the input's
    content: slice  # the input pixels whose centres lie on the image
    centres: np.ndarray  # of those, from the image's, so that a mirror changes their signs and nothing else


def _span(length: int, side: int, offset: float, step: float) -> _Span:
    centres = (np.arange(side) + (1 - side) / 2 + offset) * step
    inside = np.flatnonzero(np.abs(centres) <= max(length, step) / 2 + _ROUNDING)
    return _Span(length, step, slice(inside[0], inside[-1] + 1), centres[inside])


class _Axis(NamedTuple):
    """How one axis of a window's content comes from the image, in blocks of `_BLOCK` input pixels."""

    starts: list[int]  # each block's first pixel of the image
    weights: np.ndarray  # [blocks, _BLOCK, taps] float32
    is_copy: bool  # the input's pixels are the image's own


def _axis(span: _Span) -> _Axis:
    length, step, _, centres = span
    first = centres[0] + (length - 1) / 2
    if step == 1 and first == round(first):
        return _Axis([round(first)], np.zeros(0, np.float32), is_copy=True)

    radius = max(1.0, step)
    centres = np.pad(centres, (0, -len(centres) % _BLOCK), "edge").reshape(-1, _BLOCK, 1)
    taps = min(length, int((_BLOCK - 1) * step + 2 * radius + 2 * _ROUNDING) + 2)
    starts = np.floor(centres[:, :1] + (length - 1) / 2 - radius - _ROUNDING).clip(0, length - taps).astype(int)
    triangle = np.maximum(0, radius - np.abs(starts + np.arange(taps) + (1 - length) / 2 - centres))
    # What is rounded is the weight before each boundary less that after it, so that the total stays whole.
    padded = np.pad(triangle, ((0, 0), (0, 0), (1, 1)))
    before, after = padded.cumsum(-1)[..., :-1], padded[..., ::-1].cumsum(-1)[..., -2::-1]
    weights = np.diff(np.rint(_UNIT / 2 * (before - after) / (before + after))) / _UNIT
    return _Axis(starts.ravel().tolist(), weights.astype(np.float32), is_copy=False)


def _resample(image: Image, spans: Sequence[_Span]) -> np.ndarray | None:
    """The pixels [h, w, 3] at the centres of the rows' and the columns' span, strip by strip. None without data."""
    (height, width), (rows, columns) = (len(span.centres) for span in spans), map(_axis, spans)
    content = np.empty((height, width, 3), np.uint8)
    (left, right), (top, bottom) = _reach(columns, 0, width), _reach(rows, 0, height)
    strip = _BLOCK * max(1, _STRIP_PIXELS * height // ((right - left) * (bottom - top) * _BLOCK))
    across = None if columns.is_copy else _for_three_bands(columns.weights)
    has_data = False
    for start in range(0, height, strip):
        target = content[start : start + strip]
        top, bottom = _reach(rows, start, start + len(target))
        if (source := read_filled(image, left, top, right - left, bottom - top)) is None:
            target[:] = PAD_COLOUR
            continue
        values, has_data = source.reshape(len(source), -1), True
        if not rows.is_copy:
            blocks = slice(start // _BLOCK, (start + strip) // _BLOCK)
            values = _down(values, np.subtract(rows.starts[blocks], top), rows.weights[blocks])[: len(target)]
        if across is not None:
            values = _across(values.astype(np.float32, copy=False), 3 * np.subtract(columns.starts, left), across)
        if values.dtype != np.uint8:
            values += 0.5
        target[:] = values[:, : 3 * width].reshape(target.shape)
    return content if has_data else None


def _reach(axis: _Axis, start: int, stop: int) -> tuple[int, int]:
    """The range of the image's pixels that a range of the content's is made from."""
    if axis.is_copy:
        return axis.starts[0] + start, axis.starts[0] + stop
    return axis.starts[start // _BLOCK], axis.starts[(stop - 1) // _BLOCK] + axis.weights.shape[-1]


def _for_three_bands(weights: np.ndarray) -> np.ndarray:
    """[blocks, _BLOCK, taps] -> [blocks, 3 · taps, 3 · _BLOCK], for pixels whose bands lie side by side."""
    spread = np.zeros((len(weights), 3 * weights.shape[2], 3 * _BLOCK), np.float32)
    for band in range(3):
        spread[:, band::3, band::3] = weights.swapaxes(1, 2)
    return spread


def _down(values: np.ndarray, starts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[rows, K] uint8 -> [blocks · _BLOCK, K] float32."""
    result = np.empty((len(starts), _BLOCK, values.shape[1]), np.float32)
    for start, matrix, out in zip(starts.tolist(), weights, result, strict=True):
        np.matmul(matrix, values[start : start + matrix.shape[1]].astype(np.float32), out=out)
    return result.reshape(-1, values.shape[1])


def _across(values: np.ndarray, starts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[K, 3 · columns] -> [K, 3 · blocks · _BLOCK], both float32."""
    result = np.empty((len(values), len(starts), 3 * _BLOCK), np.float32)
    for start, matrix, out in zip(starts.tolist(), weights, result.swapaxes(0, 1), strict=True):
        np.matmul(values[:, start : start + len(matrix)], matrix, out=out)
    return result.reshape(len(values), -1)
