"""What `predict` takes for an image. One in memory is read as the file that holds the same pixels would be."""

import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ImageOps

from data_pipeline.errors import InputError
from data_pipeline.images import Image, Radiometry, open_image
from data_pipeline.images.pictures import Picture, unreadable

Source = str | os.PathLike | np.ndarray | PIL.Image.Image

_NAME = "the image array"
_FEW = 16  # a first axis of no more than this, before a longer last one, is taken for bands


def settle(source: Source) -> Path | np.ndarray | PIL.Image.Image:
    """The same image, upright, in a form that outlasts the closing of its file and a change of directory."""
    if isinstance(source, str | os.PathLike):
        return Path(source).expanduser().absolute()
    if isinstance(source, PIL.Image.Image):
        try:
            return ImageOps.exif_transpose(source)
        except (OSError, ValueError, AssertionError) as error:  # Pillow asserts that a file is still open.
            raise unreadable(getattr(source, "filename", "") or "the PIL image", str(error) or "closed") from error
    if hasattr(source, "__array__"):
        return np.asanyarray(source)
    raise InputError(f"An image is a path, a PIL image or an array, not a {type(source).__name__}.")


@contextmanager
def open_source(source: Source, radiometry: Radiometry) -> Iterator[Image]:
    """Opens a path, a PIL image, or an array [H, W] or [H, W, bands]. Masked values and NaN have no data."""
    if isinstance(source, str | os.PathLike):
        with open_image(Path(source).expanduser(), radiometry) as image:
            yield image
    elif isinstance(source, PIL.Image.Image) and not source.mode.startswith(("I", "F")) and min(source.size):
        pixels = np.asarray(source.convert("RGBA" if source.has_transparency_data else "RGB"))
        yield Picture(pixels, radiometry, "the PIL image")
    else:
        values = _checked(np.asanyarray(source), radiometry)
        if values.dtype == np.uint8 and values.shape[2] in (1, 3) and not np.ma.is_masked(values):
            is_composite = values.shape[2] == 3 and max(radiometry.bands, default=0) > 3  # of the model's bands
            yield Picture(np.asarray(values), Radiometry() if is_composite else radiometry, _NAME)
        else:
            with _as_raster(values, radiometry) as image:
                yield image


def _checked(array: np.ndarray, radiometry: Radiometry) -> np.ndarray:
    """[H, W, bands], in a type that a TIFF can hold."""
    given = f"{list(array.shape)} {array.dtype}"
    if array.ndim not in (2, 3) or array.dtype.kind not in "uif" or not array.size:
        raise InputError(f"An image array must be [H, W] or [H, W, bands] of numbers, not {given}.")
    values = array.reshape(*array.shape[:2], -1)
    if values.shape[0] <= _FEW < values.shape[2]:
        raise InputError(f"The image array, {given}, has its bands first. Give np.moveaxis(array, 0, -1).")
    if values.shape[2] == 3 and values.dtype.kind == "f" and not radiometry.stretch:
        raise InputError(
            f"The image array is {given}, which does not tell what is white, and the model knows only 8-bit pixels. "
            'Give [H, W, 3] uint8, or load the model with the range, as in overrides=["data.stretch=((0, 1),)"].'
        )
    return values.astype(np.float32 if values.dtype == np.float16 else values.dtype.newbyteorder("="), copy=False)


@contextmanager
def _as_raster(values: np.ndarray, radiometry: Radiometry) -> Iterator[Image]:
    """Through a temporary TIFF, so that bands, alpha, the stretch and its checks are exactly a file's."""
    import rasterio

    height, width, count = values.shape
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "array.tif")
        with (
            warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
            rasterio.open(path, "w", "GTiff", width, height, count, dtype=values.dtype, interleave="band") as file,
        ):
            for band in range(count):
                file.write(np.asarray(values[..., band]), band + 1)
            if np.ma.is_masked(values):
                file.write_mask(~np.ma.getmaskarray(values).all(axis=2))
        try:
            with open_image(path, radiometry) as image:
                image.name = _NAME
                yield image
        except InputError as error:
            raise InputError(str(error).replace(str(path), _NAME)) from None
