"""The bands and the stretch that suit a set of training images."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from data_pipeline.boxes import le90_boxes
from data_pipeline.errors import InputError
from data_pipeline.images import stored_raster
from data_pipeline.images.radiometry import Radiometry, Stretch
from data_pipeline.images.stretch import Samples, fit_stretch, without_blanks
from data_pipeline.parallel import map_in_threads

if TYPE_CHECKING:
    from data_pipeline.images.rasters import Raster

_SAMPLED_FILES = 64
_SAMPLED_OBJECTS = 16  # in each
_LARGEST_PATCH = 32  # pixels a side, of an object


def fit_radiometry(
    paths: Sequence[Path], bands: Sequence[int] = (), stretch: Stretch = (), objects: Mapping[Path, np.ndarray] = {}
) -> Radiometry:
    """Completes `bands` and `stretch` from training images. Both stay empty for ordinary 8-bit pictures.

    The stretch covers the values of the `objects`, quads [N, 4, 2] by image, however rare those values are.
    """
    given = Radiometry(tuple(bands), stretch)
    own_bands: dict[tuple[int, ...], Path] = {}
    deep: dict[Path, str] = {}
    all_have_spare_bands = True
    for path in map(Path, paths):
        with stored_raster(path, given) as raster:
            all_have_spare_bands &= raster is not None and raster.has_spare_bands
            if raster is not None:
                own_bands[raster.bands] = path
                if not raster.is_8_bit:
                    deep[path] = raster.dtype
    chosen = next(iter(own_bands)) if all_have_spare_bands and len(own_bands) == 1 else given.bands
    if given.stretch or not deep:
        return Radiometry(chosen, given.stretch)

    examples = {dtype.startswith("float"): path for path, dtype in deep.items()}
    if len(examples) > 1:
        raise InputError(
            f"{examples[True]} has floating-point values and {examples[False]} has integers, so one stretch may not "
            "suit both. Convert them to one type, or set data.stretch."
        )

    def sample(path: Path) -> tuple[Samples, np.ndarray]:
        with stored_raster(path, given) as raster:
            assert raster is not None
            return raster.samples(), _object_ranges(raster, objects.get(path, np.zeros((0, 4, 2))))

    spread = list(deep)[:: -(-len(deep) // _SAMPLED_FILES)]
    samples, ranges = zip(*map_in_threads(sample, spread, "Sampling"), strict=True)
    return Radiometry(chosen, fit_stretch(samples, _typical(ranges)))


def check_ranges(paths: Sequence[Path], radiometry: Radiometry) -> None:
    """Raises an InputError for the first image of which the stretch would leave next to nothing."""

    def check(path: Path) -> None:
        with stored_raster(path, radiometry) as raster:
            if raster is not None:
                raster.check_range()

    map_in_threads(check, paths if radiometry.stretch else (), "Checking values")


def _object_ranges(raster: "Raster", quads: np.ndarray) -> np.ndarray:
    """The low and high values [K, 2, 3] at the middle of some of the objects `quads` [N, 4, 2]."""
    quads = quads[:: max(1, len(quads) // _SAMPLED_OBJECTS)]
    sides = np.clip(0.7 * le90_boxes(quads)[:, 3], 1, _LARGEST_PATCH).astype(int)
    corners = np.rint(quads.mean(axis=1) - sides[:, None] / 2).astype(int)
    ranges = []
    for y, x, side in sorted(np.column_stack([corners[:, ::-1], sides]).tolist()):  # top down, as files are stored
        if 0 <= x < raster.width and 0 <= y < raster.height:
            values = without_blanks(raster.values_in(x, y, side, side))
            ranges += [np.percentile(values, (5, 95), axis=1)] if values.size else []
    return np.reshape(ranges, (-1, 2, 3))


def _typical(ranges: Sequence[np.ndarray]) -> np.ndarray:
    """From each image's `_object_ranges`, the values [3, M] to cover: not those of a few objects that glint."""
    pooled = np.concatenate(ranges)
    if not len(pooled):
        return np.zeros((3, 0))
    low, high = (
        np.percentile(pooled[:, 0], 10, axis=0, method="higher"),
        np.percentile(pooled[:, 1], 90, axis=0, method="lower"),
    )
    return np.vstack([low, high, *(np.median(own, axis=0) for own in ranges if len(own) >= 3)]).T
