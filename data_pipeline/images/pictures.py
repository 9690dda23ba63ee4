"""What every image offers, and the simplest kind: 8-bit pixels held in memory."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np
import PIL.Image

from data_pipeline.errors import InputError
from data_pipeline.images.georeference import Georeference
from data_pipeline.images.radiometry import Radiometry, choose_bands

_SAMPLE_SIDE = 1024
_OPAQUE_SHARE = 0.8  # the rest may be a feathered edge


def unreadable(name: object, reason: object) -> InputError:
    """The error for an image file that cannot be decoded."""
    return InputError(f"{name}: cannot read this image ({reason}). Replace it with a whole copy, or remove it.")


def is_mask(alpha: np.ndarray) -> bool:
    """Whether samples of a band that is tagged as alpha are a mask's: opaque nearly wherever they are not clear.

    Many programs tag any fourth band so. Near-infrared varies as an image does, and is 0 on water.
    """
    shown = alpha[alpha > 0]
    return not shown.size or bool(np.mean(shown >= 0.98 * shown.max()) >= _OPAQUE_SHARE)


class Image(AbstractContextManager, ABC):
    """An open image. Use it as a context manager; one thread at a time may read from it."""

    name: str
    width: int
    height: int
    georeference: Georeference | None = None
    unplaced: str = ""  # why an image that seems meant to have a georeference has none, and the remedy

    @abstractmethod
    def read(self, x: int, y: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The part of a window that is on the image: pixels [h, w, 3] uint8, and has_data [h, w] (None: all have)."""

    @abstractmethod
    def preview(self, max_side: int) -> np.ndarray:
        """The whole image, shrunk if need be to `max_side`: [h, w, 3] uint8."""

    def check_range(self) -> None:
        """Raises an InputError if the stretch that it was opened with would leave next to nothing of it."""

    def preview_size(self, max_side: int) -> tuple[int, int]:
        """The width and height of `preview`."""
        scale = min(1.0, max_side / max(self.width, self.height))
        return max(1, round(self.width * scale)), max(1, round(self.height * scale))

    def __exit__(self, *error: object) -> None:
        return None


class Picture(Image):
    """Grey, RGB or RGBA pixels [H, W, 1 | 3 | 4] uint8."""

    def __init__(self, pixels: np.ndarray, radiometry: Radiometry, name: str):
        self.name = name
        self.height, self.width, count = pixels.shape
        # These formats fix the order of the colours. Bands that only say where a raster keeps them do not apply.
        requested = () if sorted(radiometry.bands) == [1, 2, 3] else radiometry.bands
        bands = choose_bands(requested, count, (1,) if count == 1 else (1, 2, 3), name)
        self._pixels = pixels[..., :3] if bands == (1, 2, 3) else pixels[..., [band - 1 for band in bands]]
        self._alpha = pixels[..., 3] if count == 4 and 4 not in bands else None

    def read(self, x: int, y: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray | None]:
        window = np.s_[y : y + height, x : x + width]
        return self._pixels[window], None if self._has_data is None else self._has_data[window]

    def preview(self, max_side: int) -> np.ndarray:
        if max(self.width, self.height) <= max_side:
            return self._pixels.copy()
        whole = PIL.Image.fromarray(self._pixels)
        return np.array(whole.resize(self.preview_size(max_side), PIL.Image.Resampling.BILINEAR, reducing_gap=1.0))

    @cached_property
    def _has_data(self) -> np.ndarray | None:
        step = 1 + max(self.width, self.height) // _SAMPLE_SIDE
        return self._alpha > 0 if self._alpha is not None and is_mask(self._alpha[::step, ::step]) else None
