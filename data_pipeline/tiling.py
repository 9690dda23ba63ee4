"""Which windows of a scene become network inputs, and how. Training and prediction share this."""

import math
from dataclasses import dataclass

import numpy as np
import PIL.Image

from data_pipeline.errors import InputError
from data_pipeline.pictures import Image

PAD_COLOUR = (124, 116, 104)  # ImageNet's mean, which the network's normalisation turns into zero
_ROUNDING = 1e-6


@dataclass(frozen=True)
class TileSpec:
    """How scenes are cut.

    Attributes:
        tile: the network input's height and width.
        gap: the overlap of neighbouring tiles, in input pixels.
        scales: input pixels per scene pixel. The scene is cut once for each.
        fit: resize the whole image to fit one tile. `gap` and `scales` then play no part.
    """

    tile: tuple[int, int]
    gap: int = 0
    scales: tuple[float, ...] = (1.0,)
    fit: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "tile", tuple(self.tile))
        object.__setattr__(self, "scales", tuple(self.scales))
        if len(self.tile) != 2 or min(self.tile) < 1:
            raise InputError(f"data.tile is {self.tile}. Give a height and a width, as in (1024, 1024).")
        if self.fit:
            return
        if not 0 <= self.gap < min(self.tile):
            raise InputError(f"data.gap is {self.gap}. It must be at least 0 and less than data.tile, {self.tile}.")
        if not all(0 < scale <= min(self.tile) - self.gap for scale in self.scales):
            raise InputError(f"data.scales is {self.scales}. Give positive factors near 1, as in (0.5, 1.0, 1.5).")


@dataclass(frozen=True)
class Window:
    """A rectangle of the scene that becomes one input. It overhangs a scene that is smaller than a tile."""

    x: int
    y: int
    width: int
    height: int
    scale: float = 1.0  # input pixels per scene pixel, along both axes
    turned: bool = False  # a quarter turn anticlockwise, before the resizing

    def to_input(self, quads: np.ndarray) -> np.ndarray:
        """Points [..., 2] from scene pixels to input pixels."""
        x, y = quads[..., 0] - self.x, quads[..., 1] - self.y
        return np.stack([y, self.width - x] if self.turned else [x, y], axis=-1) * self.scale

    def to_scene(self, quads: np.ndarray) -> np.ndarray:
        """Points [..., 2] from input pixels to scene pixels, in float64."""
        x, y = np.moveaxis(np.asarray(quads, np.float64) / self.scale, -1, 0)
        return np.stack([self.width - y, x] if self.turned else [x, y], axis=-1) + np.array([self.x, self.y])


def plan_windows(width: int, height: int, spec: TileSpec) -> list[Window]:
    """The windows that cover a scene, by scale and then row by row."""
    tile_height, tile_width = spec.tile
    if spec.fit:
        upright = min(tile_width / width, tile_height / height)
        turned = min(tile_width / height, tile_height / width)
        return [Window(0, 0, width, height, max(upright, turned), turned > upright)]
    windows: list[Window] = []
    for scale in spec.scales:
        rows, columns, gap = (int(length / scale + _ROUNDING) for length in (tile_height, tile_width, spec.gap))
        exact_scale = min(tile_height / rows, tile_width / columns)
        lefts = _starts(width, columns, gap)
        windows += [Window(x, y, columns, rows, exact_scale) for y in _starts(height, rows, gap) for x in lefts]
    return windows


def _starts(length: int, size: int, gap: int) -> list[int]:
    """Evenly spaced, but the last is pulled back to end with the scene."""
    last = max(0, length - size)
    return [*range(0, last, size - gap), last]


def read_content(image: Image, window: Window) -> np.ndarray | None:
    """The window's pixels at the input's scale, not padded: [h, w, 3] uint8. None if none of them has data."""
    pixels, has_data = image.read(window.x, window.y, window.width, window.height)
    if has_data is not None and not has_data.all():
        if not has_data.any():
            return None
        pixels = np.where(has_data[..., None], pixels, np.array(PAD_COLOUR, np.uint8))
    if window.turned:
        pixels = np.rot90(pixels)
    if window.scale == 1:
        return pixels
    # Rounding the size would change the scale and move pixels off their labels. So the size is rounded down, and
    # the source is cut to match: less than one input pixel is lost, at the right or the bottom.
    height, width = pixels.shape[:2]
    size = [max(1, math.floor(length * window.scale + _ROUNDING)) for length in (width, height)]
    source = (0, 0, min(width, size[0] / window.scale), min(height, size[1] / window.scale))
    return np.asarray(PIL.Image.fromarray(pixels).resize((size[0], size[1]), PIL.Image.Resampling.BILINEAR, source))


def pad_content(content: np.ndarray, spec: TileSpec) -> np.ndarray:
    """[h, w, 3] -> [H, W, 3], padded at the right and the bottom."""
    height, width = content.shape[:2]
    padding = np.tile(np.array(PAD_COLOUR, np.uint8), (spec.tile[1], 1))
    tile = np.empty((*spec.tile, 3), np.uint8)
    tile[:height, :width] = content
    tile[:height, width:] = padding[width:]
    tile[height:] = padding
    return tile


def read_tile(image: Image, window: Window, spec: TileSpec) -> tuple[np.ndarray, tuple[int, int]] | None:
    """The input [H, W, 3] uint8 and the height and width of its content. None if the window has no data."""
    content = read_content(image, window)
    return None if content is None else (pad_content(content, spec), (content.shape[0], content.shape[1]))
