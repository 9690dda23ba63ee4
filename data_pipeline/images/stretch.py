"""Fitting the range of deep pixels that becomes 0 to 255, and telling when an image lies outside one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from data_pipeline.images.radiometry import Stretch

# Wide, because the objects sought are often the brightest and rarest pixels of a scene.
PERCENTILES = (0.1, 99.9)
REGIONS = 16  # along each side of an image
_USUAL_REGIONS = 90  # percent: the usual range holds the extremes of so many regions
_MARGIN = 0.3  # of the usual range's width, on each side
_FILL_VALUES = (-32768, -32767, -9999, 32767, 65535)
_HUGE = 1e30  # the fill values of floats are their type's ends
_SPARSE = 0.2  # with fewer pixels that are not 0, an image shows objects on a black background
_NEARLY_ALL = 0.95


class Samples(NamedTuple):
    """Pixels that have data, spread evenly over one image."""

    values: np.ndarray  # [3, N]
    regions: np.ndarray  # [N] int: the cell of a REGIONS × REGIONS grid that each lies in


def fit_stretch(images: Sequence[Samples], needed: np.ndarray | None = None) -> Stretch:
    """A stretch that covers nearly all of the images' values, and all the `needed` ones [3, M].

    Glint, a cloud or a fault makes extreme values in a few places, however many pixels it has. So the usual range is
    that of most regions, and values that lie well beyond it are left out.
    """
    values = np.concatenate([image.values for image in images], axis=1).astype(np.float64)
    regions = np.concatenate([image.regions + index * REGIONS**2 for index, image in enumerate(images)])
    real = np.flatnonzero(~_is_fill(values))
    shown = real[values[:, real].any(axis=0)]
    if len(shown) > _SPARSE * len(real) and np.ptp(values[:, shown], axis=1).all():  # so zeros are a collar
        real = shown
    if not len(real):
        return ((0.0, 1.0),) * 3
    order = real[np.argsort(regions[real], kind="stable")]
    starts = np.flatnonzero(np.diff(regions[order], prepend=-1))
    pairs = []
    for index, band in enumerate(values[:, order]):
        bottom = np.percentile(np.minimum.reduceat(band, starts), 100 - _USUAL_REGIONS)
        top = np.percentile(np.maximum.reduceat(band, starts), _USUAL_REGIONS)
        if top > bottom:
            margin = _MARGIN * (top - bottom)
            band = band[(band >= bottom - margin) & (band <= top + margin)]
        low, high = np.percentile(band, PERCENTILES)
        if low == high:  # a flat background with a few objects on it
            low, high = band.min(), band.max()
        if needed is not None:
            low, high = needed[index].min(initial=low), needed[index].max(initial=high)
        pairs.append((float(low), float(high if high > low else low + 1)))
    return tuple(pairs)


def without_blanks(values: np.ndarray) -> np.ndarray:
    """Pixels [3, N] without those that look like a collar which nobody declared."""
    return values[:, values.any(axis=0) & ~_is_fill(values)]


def is_lost(values: np.ndarray, stretch: Stretch) -> bool:
    """Whether the stretch would clip nearly all of pixels [3, N] that vary, or leave them all black."""
    if not values.size or (values == values[:, :1]).all():
        return False
    low, high = np.array(stretch).T[..., None]
    levels = (values - low) * (255 / (high - low))
    return bool(((levels < 0) | (levels > 255)).mean() >= _NEARLY_ALL or (levels < 1).all())


def describe(stretch: Stretch) -> str:
    """The ranges, for messages."""
    return ", ".join(dict.fromkeys(f"{low:g} to {high:g}" for low, high in stretch))


def _is_fill(values: np.ndarray) -> np.ndarray:
    """[3, N] -> [N]: which pixels are saturated, or hold a customary nodata value, in every band."""
    return np.logical_and.reduce(np.isin(values, _FILL_VALUES) | (np.abs(values.astype(np.float64)) > _HUGE))
