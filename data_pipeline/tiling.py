"""Which windows of a scene become network inputs, and how. Training and prediction share this."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import PIL.Image

from data_pipeline import limits
from data_pipeline.errors import InputError
from data_pipeline.images.pictures import Image

PAD_COLOUR = (124, 116, 104)  # ImageNet's mean, which the network's normalisation turns into zero
_ROUNDING = 1e-6
_STRIP_PIXELS = 2**24
_FINE_PIXELS = 3  # to an input pixel, at least, are left when a large window is reduced for resizing


@dataclass(frozen=True)
class TileSpec:
    """How scenes are cut.

    Attributes:
        tile: the network input's height and width.
        gap: the overlap of neighbouring tiles, in input pixels.
        scales: input pixels per scene pixel. The scene is cut once for each.
        fit: resize the whole image to fit one tile. `gap` and `scales` then play no part.
        long_scales: those of `scales` that are there only for objects which the finer ones would cut.
        resolution: the metres per scene pixel that a georeferenced image is first resampled to; 0 for none.
    """

    tile: tuple[int, int]
    gap: int = 0
    scales: tuple[float, ...] = (1.0,)
    fit: bool = False
    long_scales: tuple[float, ...] = ()
    resolution: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "tile", tuple(self.tile))
        object.__setattr__(self, "scales", tuple(self.scales))
        object.__setattr__(self, "long_scales", tuple(self.long_scales))
        if len(self.tile) != 2 or min(self.tile) < 1:
            raise InputError(f"data.tile is {self.tile}. Give a height and a width, as in (1024, 1024).")
        if self.fit:
            return
        if not 0 <= self.gap < min(self.tile):
            raise InputError(f"data.gap is {self.gap}. It must be at least 0 and less than data.tile, {self.tile}.")
        if not all(0 < scale <= min(self.tile) - self.gap for scale in self.scales):
            raise InputError(f"data.scales is {self.scales}. Give positive factors near 1, as in (0.5, 1.0, 1.5).")

    def min_span(self, scale: float) -> float:
        """How far an object must reach along x or y, in scene pixels, to be sought at one of the scales."""
        finer = [other for other in self.scales if other > scale]
        return self.long_span / min(finer) if finer and scale in self.long_scales else 0.0

    @property
    def long_span(self) -> float:
        """The reach in input pixels from which an object is long: it may then be whole in no tile."""
        return max(self.gap, min(self.tile) / 4)


@dataclass(frozen=True)
class Window:
    """A rectangle of the scene that becomes one input. It overhangs a scene that is smaller than a tile."""

    x: float
    y: float
    width: float
    height: float
    scale: float = 1.0  # input pixels per scene pixel, along both axes
    turned: bool = False  # a quarter turn anticlockwise, before the resizing
    min_span: float = 0.0  # above 0, the window is there only for objects that reach so far, in scene pixels

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """(x1, y1, x2, y2) in scene pixels."""
        return self.x, self.y, self.x + self.width, self.y + self.height

    def serves(self, quads: np.ndarray) -> np.ndarray:
        """Which objects [N, 4, 2], in scene pixels, this window is there for: [N] bool."""
        return spans(quads) >= self.min_span if self.min_span else np.ones(len(quads), bool)

    def to_input(self, quads: np.ndarray) -> np.ndarray:
        """Points [..., 2] from scene pixels to input pixels."""
        x, y = quads[..., 0] - self.x, quads[..., 1] - self.y
        return np.stack([y, self.width - x] if self.turned else [x, y], axis=-1) * self.scale

    def to_scene(self, quads: np.ndarray) -> np.ndarray:
        """Points [..., 2] from input pixels to scene pixels, in float64."""
        x, y = np.moveaxis(np.asarray(quads, np.float64) / self.scale, -1, 0)
        return np.stack([self.width - y, x] if self.turned else [x, y], axis=-1) + np.array([self.x, self.y])


def spans(quads: np.ndarray) -> np.ndarray:
    """How far each of `quads` [N, 4, 2] reaches along x or y, whichever is more: [N]."""
    return np.ptp(quads, axis=1).max(axis=1)


def plan_windows(width: int, height: int, spec: TileSpec, zooms: Sequence[float] = (1.0,)) -> list[Window]:
    """The windows that cover a scene, by scale and then row by row. Each scale is cut at each of its `zooms`."""
    tile_height, tile_width = spec.tile
    if spec.fit:
        upright = min(tile_width / width, tile_height / height)
        turned = min(tile_width / height, tile_height / width)
        return [Window(0, 0, width, height, max(upright, turned), turned > upright)]
    windows: list[Window] = []
    for scale, min_span in plan_scales(width, height, spec, zooms).items():
        rows, columns, gap = (int(length / scale + _ROUNDING) for length in (tile_height, tile_width, spec.gap))
        exact_scale = min(tile_height / rows, tile_width / columns)
        lefts = _starts(width, columns, gap)
        tops = _starts(height, rows, gap)
        windows += [Window(x, y, columns, rows, exact_scale, min_span=min_span) for y in tops for x in lefts]
    return windows


def plan_scales(width: int, height: int, spec: TileSpec, zooms: Sequence[float]) -> dict[float, float]:
    """The scales that a scene is cut at, each with its windows' `min_span`."""
    min_spans: dict[float, float] = {}
    for scale, zoom in itertools.product(spec.scales, zooms):
        min_spans[scale * zoom] = min(spec.min_span(scale), min_spans.get(scale * zoom, np.inf))
    replace(spec, scales=tuple(min_spans))  # which checks them
    return {scale: min_span for scale, min_span in min_spans.items() if min_span <= max(width, height)}


def _starts(length: int, size: int, gap: int) -> list[int]:
    """Evenly spaced, but the last is pulled back to end with the scene."""
    last = max(0, length - size)
    return [*range(0, last, size - gap), last]


def read_content(image: Image, window: Window, size: tuple[int, int] | None = None) -> np.ndarray | None:
    """The window's pixels at the input's scale, not padded: [h, w, 3] uint8. None if none of them has data.

    `size` is the width and height of the scene that the window was planned on, if that is the image resampled.
    """
    own = np.array([image.width, image.height])
    scene = own if size is None else np.array(size)
    is_resampled, steps = (scene != own).any(), own / scene  # image pixels per scene pixel
    extent = np.minimum((window.width, window.height), scene - (window.x, window.y))
    start = steps * (window.x, window.y)
    first = np.floor(start + _ROUNDING).astype(int)
    count = np.ceil(start + steps * extent - _ROUNDING).astype(int) - first
    is_large = count.prod() > (_STRIP_PIXELS if is_resampled or window.min_span else limits.PIXELS_AT_ONCE)
    reduction = np.maximum(1, steps / window.scale // _FINE_PIXELS).astype(int) if is_large else np.ones(2, int)
    pixels = (
        _read_reduced(image, first, count, reduction)
        if is_large
        else read_filled(image, *first.tolist(), *count.tolist())
    )
    if pixels is None:
        return None

    start, steps = (start - first) / reduction, steps / reduction  # now in `pixels`
    if window.turned:
        start = np.array([start[1], pixels.shape[1] - start[0] - steps[0] * extent[0]])
        pixels, steps, extent = np.rot90(pixels), steps[::-1], extent[::-1]
    if window.scale == 1 and not is_resampled:
        return pixels
    # Rounding the size would change the scale and move pixels off their labels. So the size is rounded down, and
    # the source is cut to match: less than one input pixel is lost, at the right or the bottom.
    width, height = shown = np.maximum(1, np.floor(extent * window.scale + _ROUNDING)).astype(int).tolist()
    corners = np.clip(
        [start, start + steps * np.minimum(extent, np.divide(shown, window.scale))], 0, pixels.shape[1::-1]
    )
    source = tuple(corners.ravel().tolist())
    return np.asarray(PIL.Image.fromarray(pixels).resize((width, height), PIL.Image.Resampling.BILINEAR, source))


def read_filled(image: Image, x: int, y: int, width: int, height: int) -> np.ndarray | None:
    """Pixels [h, w, 3], in the padding colour where they have no data. None if none has."""
    pixels, has_data = image.read(x, y, width, height)
    if has_data is None or has_data.all():
        return pixels
    return np.where(has_data[..., None], pixels, np.array(PAD_COLOUR, np.uint8)) if has_data.any() else None


def _read_reduced(image: Image, first: np.ndarray, count: np.ndarray, reduction: np.ndarray) -> np.ndarray | None:
    """`count` [2] pixels from `first` [2], averaged in blocks of `reduction` [2]. One strip at a time is held."""
    (x, y), (width, height), (across, down) = first.tolist(), count.tolist(), reduction.tolist()
    reduced, is_empty = PIL.Image.new("RGB", (-(-width // across), -(-height // down)), PAD_COLOUR), True
    rows = max(1, _STRIP_PIXELS // width // down) * down
    for top in range(0, height, rows):
        if (strip := read_filled(image, x, y + top, width, min(rows, height - top))) is not None:
            reduced.paste(PIL.Image.fromarray(strip).reduce((across, down)), (0, top // down))
            is_empty = False
    return None if is_empty else np.asarray(reduced)


def pad_content(content: np.ndarray, spec: TileSpec) -> np.ndarray:
    """[h, w, 3] -> [H, W, 3], padded at the right and the bottom."""
    height, width = content.shape[:2]
    padding = np.tile(np.array(PAD_COLOUR, np.uint8), (spec.tile[1], 1))
    tile = np.empty((*spec.tile, 3), np.uint8)
    tile[:height, :width] = content
    tile[:height, width:] = padding[width:]
    tile[height:] = padding
    return tile


def read_tile(
    image: Image, window: Window, spec: TileSpec, size: tuple[int, int] | None = None
) -> tuple[np.ndarray, tuple[int, int]] | None:
    """The input [H, W, 3] uint8 and the height and width of its content. None if the window has no data."""
    content = read_content(image, window, size)
    return None if content is None else (pad_content(content, spec), (content.shape[0], content.shape[1]))
