"""From a file's bands and values to the 8-bit red, green and blue that the network sees."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from data_pipeline.errors import InputError

Stretch = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Radiometry:
    """Stored with a model, so that it predicts on pixels like those it was trained on.

    Attributes:
        bands: the bands used as red, green and blue, counted from 1; one band is grey. Empty: each file's own colours.
        stretch: per band, the (low, high) values that become 0 and 255. It never applies to 8-bit pixels.
    """

    bands: tuple[int, ...] = ()
    stretch: Stretch = ()

    def __post_init__(self) -> None:
        if len(self.bands) not in (0, 1, 3) or not all(isinstance(band, int) and band > 0 for band in self.bands):
            raise InputError(f"data.bands is {self.bands}. Give one or three bands counted from 1, as in (3, 2, 1).")
        try:
            pairs = tuple((float(low), float(high)) for low, high in self.stretch)
            usable = len(pairs) in (0, 1, 3) and all(-np.inf < low < high < np.inf for low, high in pairs)
        except (TypeError, ValueError):
            usable = False
        if not usable:
            raise InputError(
                f"data.stretch is {self.stretch}. Give one or three (low, high) pairs, as in ((0, 2047),)."
            )
        object.__setattr__(self, "bands", tuple(self.bands))
        object.__setattr__(self, "stretch", pairs)


def choose_bands(requested: Sequence[int], count: int, own: Sequence[int], name: str) -> tuple[int, ...]:
    """The three bands to read from an image that has `count`, and whose own colours are `own`."""
    bands = tuple(requested or own)
    if max(bands) > count:
        raise InputError(
            f"{name}: the image has {count} band(s), but data.bands is {bands}. "
            "Give an image with the bands that the model is trained on."
        )
    return bands * (3 // len(bands))


def apply_stretch(values: np.ndarray, stretch: Stretch) -> np.ndarray:
    """[3, h, w] of any type -> [h, w, 3] uint8."""
    if values.dtype == np.uint8:
        return np.stack(list(values), axis=-1)
    pixels = np.empty((*values.shape[1:], 3), np.uint8)
    for index, (low, high) in enumerate(stretch * (3 // len(stretch))):
        with np.errstate(over="ignore", invalid="ignore"):  # nodata is often the type's largest value
            scaled = (values[index].astype(np.float32) - low) * (255 / (high - low)) + 0.5
        pixels[..., index] = np.fmin(np.fmax(scaled, 0), 255)  # these two also turn NaN into 0
    return pixels
