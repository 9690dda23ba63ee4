"""Images read by window through GDAL: geospatial, deep, many-banded or very large."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import PIL.Image
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from data_pipeline import limits
from data_pipeline.errors import InputError
from data_pipeline.pictures import Georeference, Image, unreadable
from data_pipeline.radiometry import Radiometry, Stretch, apply_stretch, choose_bands, fit_stretch

logger = logging.getLogger(__name__)

_GDAL_OPTIONS = {
    "GDAL_CACHEMAX": 512 * 2**20,  # bytes. GDAL would take 5% of the machine's memory.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # or a truncated JPEG would end in grey
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,  # that short cut accepts truncated files
}
_SAMPLE_SIDE = 512
_BAND_PIXELS = 2**23  # read at a time, when going over a whole image
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
_WARNING_FILTERS = threading.Lock()  # they belong to the whole process


class Raster(Image):
    """A file of which only the windows asked for are decoded.

    `driver` is the one GDAL driver allowed, because some others follow addresses that they find in a file.
    """

    def __init__(self, path: Path, driver: str, radiometry: Radiometry):
        self.name = str(path)
        with self._gdal(), _WARNING_FILTERS, warnings.catch_warnings(category=NotGeoreferencedWarning, action="ignore"):
            self._file = file = rasterio.open(path.absolute(), driver=driver)
        self.width, self.height = file.width, file.height
        if file.crs and not file.transform.is_identity:
            self.georeference = Georeference(file.transform, file.crs)

        roles = list(file.colorinterp)
        colours = [band for band in file.indexes if roles[band - 1] != ColorInterp.alpha]
        own = [roles.index(role) + 1 for role in _RGB if role in roles]
        if len(own) < 3:
            own = colours[:3] if len(colours) >= 3 else colours[:1]
        try:
            self.bands = choose_bands(radiometry.bands, file.count, own, self.name)
            self._check_limits()
        except InputError:
            file.close()
            raise
        self.has_spare_bands = len(colours) > 3
        self._alpha = next((band for band in file.indexes if band not in colours and band not in self.bands), None)
        self._palette = _palette(file.colormap(1)) if roles[0] == ColorInterp.palette else None
        self.dtype: str = file.dtypes[0]
        self.is_8_bit = self._palette is not None or self.dtype == "uint8"
        self._given_stretch = radiometry.stretch

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def read(self, x: int, y: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray | None]:
        values, has_data = self._read_values(x, y, width, height)
        return apply_stretch(values, self._stretch), has_data

    def preview(self, max_side: int) -> np.ndarray:
        width, height = self.preview_size(max_side)
        factor = max(1, min(self.width // width, self.height // height))
        reduced = PIL.Image.new("RGB", (-(-self.width // factor), -(-self.height // factor)))
        for x, y, *size in self._parts(multiple=factor):
            pixels, has_data = self.read(x, y, *size)
            if has_data is not None:
                pixels[~has_data] = 0
            reduced.paste(PIL.Image.fromarray(pixels).reduce(factor), (x // factor, y // factor))
        return np.array(reduced.resize((width, height), box=(0, 0, self.width / factor, self.height / factor)))

    def samples(self) -> np.ndarray:
        """The values [3, N] of an even grid of pixels that have data."""
        step = -(-max(self.width, self.height) // _SAMPLE_SIDE)
        found = []
        for part in self._parts(multiple=step):
            values, has_data = self._read_values(*part)
            grid = values[:, ::step, ::step]
            found.append(grid.reshape(3, -1).copy() if has_data is None else grid[:, has_data[::step, ::step]])
        return np.concatenate(found, axis=1)

    @cached_property
    def _stretch(self) -> Stretch:
        if self.is_8_bit or self._given_stretch:
            return self._given_stretch
        stretch = fit_stretch(self.samples())
        logger.warning(
            "%s has %s values and no stretch is stored for them, so its own range is used: %s",
            self.name,
            self.dtype,
            ", ".join(f"{low:g} to {high:g}" for low, high in stretch),
        )
        return stretch

    def _parts(self, multiple: int) -> Iterator[tuple[int, int, int, int]]:
        """Windows that cover the image, top down as files are stored. They start at multiples of `multiple`."""
        rows = max(1, _BAND_PIXELS // self.width // multiple) * multiple
        columns = max(1, limits.PIXELS_AT_ONCE // 4 // rows // multiple) * multiple
        return ((x, y, columns, rows) for y in range(0, self.height, rows) for x in range(0, self.width, columns))

    def _read_values(self, x: int, y: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The chosen bands [3, h, w] as the file has them, and has_data [h, w] or None."""
        file = self._file
        window = Window(x, y, min(width, self.width - x), min(height, self.height - y))
        if window.width * window.height > limits.PIXELS_AT_ONCE:
            raise InputError(
                f"{self.name}: {window.width:,} × {window.height:,} pixels would be decoded at once, and the limit "
                f"is {limits.PIXELS_AT_ONCE:,}. Tile the image (data.fit=False), at a larger scale (data.scales)."
            )
        masks = []
        with self._gdal():
            values = file.read(self.bands, window=window)
            if self._alpha is not None:
                masks.append(file.read(self._alpha, window=window) > 0)
            elif file.mask_flag_enums[0] == [MaskFlags.per_dataset]:
                masks.append(file.read_masks(1, window=window) > 0)
        if file.nodata is not None:  # one band may reach that value by chance, so all must
            masks.append((values != np.array(file.nodata).astype(values.dtype)).any(axis=0))
        if values.dtype.kind == "f":
            masks.append(np.isfinite(values).all(axis=0))
        if self._palette is not None:
            colours = self._palette[:, values[0]]
            values = colours[:3]
            masks.append(colours[3] > 0)
        return values, np.logical_and.reduce(masks) if masks else None

    def _check_limits(self) -> None:
        rows, columns = self._file.block_shapes[0]
        if rows * columns > limits.PIXELS_AT_ONCE:
            raise InputError(
                f"{self.name}: the file is stored in blocks of {columns:,} × {rows:,} pixels, and the limit for "
                f"decoding at once is {limits.PIXELS_AT_ONCE:,}. Rewrite it with `gdal_translate -co TILED=YES`."
            )
        if self.width * self.height > limits.PIXELS_PER_SCENE:
            raise InputError(
                f"{self.name}: the image has {self.width:,} × {self.height:,} pixels, and the limit for a scene is "
                f"{limits.PIXELS_PER_SCENE:,}. Cut it into parts."
            )
        if self._file.dtypes[0].startswith("complex"):
            raise InputError(f"{self.name}: the values are complex. Save their amplitude as a real-valued image.")

    @contextmanager
    def _gdal(self) -> Iterator[None]:
        try:
            with rasterio.Env(**_GDAL_OPTIONS):
                yield
        except RasterioError as error:
            raise unreadable(self.name, error.__cause__ or error) from error


def _palette(colormap: dict[int, tuple[int, ...]]) -> np.ndarray:
    """[4, 65536] uint8: the red, green, blue and alpha of each index."""
    table = np.zeros((4, 2**16), np.uint8)
    table[:, list(colormap)] = np.array(list(colormap.values())).T
    return table
