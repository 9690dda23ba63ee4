"""Images read by window through GDAL: geospatial, deep, many-banded or very large."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path

import numpy as np
import PIL.Image
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from data_pipeline import limits
from data_pipeline.errors import InputError
from data_pipeline.images.georeference import from_control_points
from data_pipeline.images.pictures import Image, is_mask
from data_pipeline.images.radiometry import Radiometry, Stretch, apply_stretch, choose_bands
from data_pipeline.images.sidecars import locate
from data_pipeline.images.staging import Staging
from data_pipeline.images.stretch import REGIONS, Samples, describe, fit_stretch, is_lost, without_blanks

logger = logging.getLogger(__name__)

_SAMPLE_SIDE = 512
_BAND_PIXELS = 2**23  # read at a time, when going over a whole image
_PROBES, _PROBE_SIDE = 4, 64  # along each side: the patches that may spare going over it
_ENOUGH_PIXELS = 2048  # for those to judge by
_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


class Raster(Image):
    """A file of which only the windows asked for are decoded."""

    def __init__(self, path: Path, radiometry: Radiometry):
        self.name = str(path)
        with ExitStack() as stack:
            self._staging = stack.enter_context(closing(Staging(path)))
            self._file = stack.enter_context(closing(self._staging.open()))
            self.width, self.height = self._file.width, self._file.height
            with self._staging.gdal():
                self._choose_bands(radiometry)
                self._check_limits()
                self._locate(path)
                # gdalbuildvrt masks each source by its alpha band, whatever that holds.
                is_misled = self._file.driver == "VRT" and bool(self._alpha) and not self._alpha_is_mask
            if is_misled:
                self._staging = stack.enter_context(closing(Staging(path, source_masks=False)))
                self._file = stack.enter_context(closing(self._staging.open()))
            self._close = stack.pop_all().close
        self._given_stretch = radiometry.stretch

    def __exit__(self, *error: object) -> None:
        self._close()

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

    def samples(self) -> Samples:
        """An even grid of the pixels that have data."""
        step = self._sample_step
        found = []
        for x, y, *size in self._parts(multiple=step):
            values, has_data = self._read_values(x, y, *size)
            grid = values[:, ::step, ::step]
            rows, columns = np.nonzero(np.ones(grid.shape[1:]) if has_data is None else has_data[::step, ::step])
            down, across = (y + rows * step) * REGIONS // self.height, (x + columns * step) * REGIONS // self.width
            found.append((grid[:, rows, columns], down * REGIONS + across))
        return Samples(*(np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True)))

    def values_in(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        """The values [3, N] of a window's pixels that have data, as the file has them."""
        values, has_data = self._read_values(x, y, width, height)
        return values.reshape(3, -1) if has_data is None else values[:, has_data]

    def check_range(self) -> None:
        if self.is_8_bit or not self._given_stretch:
            return
        probed = without_blanks(np.concatenate([self.values_in(*probe) for probe in self._probes()], axis=1))
        is_telling = probed.shape[1] >= _ENOUGH_PIXELS and (probed != probed[:, :1]).any()
        if is_telling and not is_lost(probed, self._given_stretch):
            return
        samples = self.samples()
        if is_lost(without_blanks(samples.values), self._given_stretch):
            own = fit_stretch([samples])
            setting = ", ".join(f"({low:.6g}, {high:.6g})" for low, high in own)
            raise InputError(
                f"{self.name}: its values run from {describe(own)}, but the model's stretch is "
                f"{describe(self._given_stretch)}, so nearly all of it would be black or white. Convert it to the "
                f'units of the training images, or give its own range: "--config.data.stretch=({setting})". '
                "If it shows only cloud or water, leave it out."
            )

    def _choose_bands(self, radiometry: Radiometry) -> None:
        file = self._file
        roles = list(file.colorinterp)
        colours = [band for band in file.indexes if roles[band - 1] != ColorInterp.alpha] or list(file.indexes)
        own = [roles.index(role) + 1 for role in _RGB if role in roles]
        if len(own) < 3:
            own = colours[:3] if len(colours) >= 3 else colours[:1]
        self.bands = choose_bands(radiometry.bands, file.count, own, self.name)
        self.has_spare_bands = len(colours) > 3
        self._alpha = next((band for band in file.indexes if band not in colours), None)
        self._palette = _palette(file.colormap(1)) if roles[0] == ColorInterp.palette else None
        self.dtype: str = file.dtypes[self.bands[0] - 1]
        self.is_8_bit = self._palette is not None or self.dtype == "uint8"
        if any(file.dtypes[band - 1] != self.dtype for band in self.bands):
            raise InputError(f"{self.name}: its bands differ in type. Give them one with `gdal_translate -ot`.")

    def _locate(self, path: Path) -> None:
        file = self._file
        transform = None if file.transform.is_identity or file.transform.is_degenerate else file.transform
        self.has_own_grid = bool(transform and file.crs)
        points, points_crs = ([], None) if self.has_own_grid else file.gcps
        if points and points_crs:
            pairs = np.array([(point.col, point.row, point.x, point.y) for point in points], np.float64)
            self.georeference = from_control_points(pairs[:, :2], pairs[:, 2:], points_crs)
        if not self.georeference:
            self.georeference, self.unplaced = locate(path, transform, file.crs)
        if self.georeference or self.unplaced:
            return
        if points:
            lack = "lie on one line" if points_crs else "have no coordinate system"
            self.unplaced = f"its ground control points {lack}. Correct them with `gdal_translate -gcp -a_srs`"
        elif file.tags(ns="RPC"):
            self.unplaced = "its RPCs place it only with the terrain's height. Orthorectify it with `gdalwarp -rpc`"

    @cached_property
    def _stretch(self) -> Stretch:
        if self.is_8_bit or self._given_stretch:
            return self._given_stretch
        stretch = fit_stretch([self.samples()])
        message = "%s has %s values and no stretch is stored for them, so its own range is used: %s"
        logger.warning(message, self.name, self.dtype, describe(stretch))
        return stretch

    @cached_property
    def _alpha_is_mask(self) -> bool:
        def read(x: int, y: int, width: int, height: int, step: int = 1) -> np.ndarray:
            return self._file.read(self._alpha, window=self._window(x, y, width, height))[::step, ::step].flatten()

        values = np.concatenate([read(*probe) for probe in self._probes()])
        if np.count_nonzero(values >= 128) < _ENOUGH_PIXELS:
            values = np.concatenate([read(*part, self._sample_step) for part in self._parts(self._sample_step)])
        return is_mask(values)

    @property
    def _sample_step(self) -> int:
        return -(-max(self.width, self.height) // _SAMPLE_SIDE)

    def _parts(self, multiple: int) -> Iterator[tuple[int, int, int, int]]:
        """Windows that cover the image, top down as files are stored. They start at multiples of `multiple`."""
        rows = max(1, _BAND_PIXELS // self.width // multiple) * multiple
        columns = max(1, limits.PIXELS_AT_ONCE // 4 // rows // multiple) * multiple
        return ((x, y, columns, rows) for y in range(0, self.height, rows) for x in range(0, self.width, columns))

    def _probes(self) -> list[tuple[int, int, int, int]]:
        """Small windows, spread over the image."""
        lefts, tops = (
            sorted({max(0, length * (2 * k + 1) // (2 * _PROBES) - _PROBE_SIDE // 2) for k in range(_PROBES)})
            for length in (self.width, self.height)
        )
        return [(x, y, _PROBE_SIDE, _PROBE_SIDE) for y in tops for x in lefts]

    def _window(self, x: int, y: int, width: int, height: int) -> Window:
        window = Window(x, y, min(width, self.width - x), min(height, self.height - y))
        if window.width * window.height > limits.PIXELS_AT_ONCE:
            raise InputError(
                f"{self.name}: {window.width:,} × {window.height:,} pixels would be decoded at once, and the limit "
                f"is {limits.PIXELS_AT_ONCE:,}. Cut the image into parts."
            )
        return window

    def _read_values(self, x: int, y: int, width: int, height: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The chosen bands [3, h, w] as the file has them, and has_data [h, w] or None."""
        file, window = self._file, self._window(x, y, width, height)
        masks = []
        with self._staging.gdal():
            values = file.read(self.bands, window=window)
            if self._alpha is not None and self._alpha not in self.bands:
                opaque = file.read(self._alpha, window=window) > 0
                if opaque.all() or self._alpha_is_mask:
                    masks.append(opaque)
            flags = file.mask_flag_enums[self.bands[0] - 1]
            if MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:  # a mask band, or NODATA_VALUES
                masks.append(file.read_masks(self.bands[0], window=window) > 0)
        nodata = [file.nodatavals[band - 1] for band in self.bands]
        if None not in nodata:  # one band may reach that value by chance, so all must
            masks.append((values != np.array(nodata).astype(values.dtype)[:, None, None]).any(axis=0))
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
        size = f"({self.width}P x {self.height}L"
        pages = sum(size in text for text in self._file.tags(ns="SUBDATASETS").values())
        if pages > 1:
            raise InputError(
                f"{self.name}: the file has {pages} pages of one size, which may be bands or separate images. "
                "Save it with them as bands, or save each as a file (`gdal_translate -sds`)."
            )
        if self.dtype.startswith("complex"):
            raise InputError(f"{self.name}: the values are complex. Save their amplitude as a real-valued image.")


def _palette(colormap: dict[int, tuple[int, ...]]) -> np.ndarray:
    """[4, 65536] uint8: the red, green, blue and alpha of each index."""
    table = np.zeros((4, 2**16), np.uint8)
    table[:, list(colormap)] = np.array(list(colormap.values())).T
    return table
