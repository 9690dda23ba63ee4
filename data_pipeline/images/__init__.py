"""The one way to open an image, for training and prediction alike."""

import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import PIL.Image
from PIL import BmpImagePlugin, ExifTags, ImageFile, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from data_pipeline import limits
from data_pipeline.errors import InputError
from data_pipeline.images.georeference import Georeference
from data_pipeline.images.pictures import Image, Picture, unreadable
from data_pipeline.images.radiometry import Radiometry
from data_pipeline.images.sidecars import locate, sidecars
from data_pipeline.images.signatures import IMAGE_SUFFIXES, read_format
from data_pipeline.images.vrt import read_vrt

if TYPE_CHECKING:
    from data_pipeline.images.rasters import Raster

__all__ = ["IMAGE_SUFFIXES", "Georeference", "Image", "Radiometry", "open_image", "read_georeference", "verify_image"]

_PILLOW_READERS: dict[str, type[ImageFile.ImageFile]] = {
    "PNG": PngImagePlugin.PngImageFile,
    "JPEG": JpegImagePlugin.JpegImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "WEBP": WebPImagePlugin.WebPImageFile,
}
_GDAL_SIDECARS = {"aux.xml", "msk", "tab"}  # which only GDAL reads
_CLASSIC_TIFF = (b"II*\0", b"MM\0*")  # as cameras and scanners write it; BigTIFF comes from GIS programs
_PNG_DEPTH_OFFSET = 24
_WHOLE_PIXELS = 2**26  # a larger picture is read by window
_DEFAULT = Radiometry()
ANY_VALUES = Radiometry(stretch=((0, 1),))  # for when the pixels do not matter: no stretch has to be fitted


def open_image(source: str | Path | np.ndarray, radiometry: Radiometry = _DEFAULT) -> Image:
    """Opens a file or an [H, W, 3] uint8 RGB array, upright as a viewer shows it. A bad one raises an InputError."""
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3 or source.size == 0:
            raise InputError(f"An image array must be [H, W, 3] uint8, not {list(source.shape)} {source.dtype}.")
        return Picture(source, _DEFAULT, "the image array")
    path = Path(source)
    with _Decoding(path):
        raster, orientation = _open_raster(path, radiometry)
        if raster is None:
            with _open_picture(path) as file:
                pixels, orientation = _decode(file), _orientation(file.getexif())
            georeference, unplaced = locate(path)
    if raster is not None:
        if orientation == 1:
            return raster
        with raster:
            if radiometry is not ANY_VALUES:  # now, as the values are about to go
                raster.check_range()
            pixels, has_data = raster.read(0, 0, raster.width, raster.height)
        pixels = pixels if has_data is None else np.dstack([pixels, has_data])
        georeference, unplaced, radiometry = raster.georeference, raster.unplaced, _DEFAULT
    picture = Picture(_upright(pixels, orientation), radiometry, str(path))
    picture.georeference = _place_upright(georeference, orientation, pixels.shape[1], pixels.shape[0])
    picture.unplaced = unplaced
    return picture


@contextmanager
def stored_raster(path: Path, radiometry: Radiometry) -> Iterator["Raster | None"]:
    """A file's values as they are stored, not turned upright. None for an ordinary 8-bit picture."""
    with _Decoding(path):
        raster, _ = _open_raster(path, radiometry)
    if raster is None:
        yield None
    else:
        with raster:
            yield raster


def read_georeference(path: Path) -> Georeference | None:
    """Where `open_image` places a file, without decoding its pixels."""
    with _Decoding(path):
        raster, orientation = _open_raster(path, ANY_VALUES)
        if raster is not None:
            with raster:
                return _place_upright(raster.georeference, orientation, raster.width, raster.height)
        if (georeference := locate(path)[0]) is None:
            return None
        with _open_picture(path) as file:
            return _place_upright(georeference, _orientation(file.getexif()), *file.size)


def verify_image(path: Path) -> tuple[int, int]:
    """Decodes all of a file, so that a damaged one raises an InputError now. Returns its width and height."""
    with _Decoding(path):
        raster, orientation = _open_raster(path, ANY_VALUES)
        if raster is None:  # Making an array of it would hold the interpreter's lock, and keep other threads waiting.
            with _open_picture(path) as file:
                file.load()
                size, orientation = file.size, _orientation(file.getexif())
        else:
            with raster:
                raster.preview(1024)
                size = raster.width, raster.height
    return (size[1], size[0]) if orientation >= 5 else size


def source_files(path: Path) -> list[Path]:
    """Every file that an image is read from: itself first, then its sidecars and, for a VRT, its sources' files."""
    found: dict[Path, Path] = {}
    waiting = [path]
    while waiting:
        image = waiting.pop()
        if image.resolve() not in found:
            found |= {file.resolve(): file for file in (image, *sidecars(image).values())}
            with _Decoding(image):
                waiting += read_vrt(image)[1].values() if read_format(image)[0] == "VRT" else ()
    return list(found.values())


class _Decoding(AbstractContextManager):
    """Turns the many errors of image decoders into one that names the file."""

    def __init__(self, path: Path):
        self._path = path

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, FileNotFoundError):
            raise InputError(f"{self._path}: there is no such file. Check the path.") from error
        decoder_errors = (OSError, SyntaxError, ValueError, EOFError, struct.error)
        if isinstance(error, decoder_errors) and not isinstance(error, InputError):
            raise unreadable(self._path, error) from error


def _open_picture(path: Path) -> ImageFile.ImageFile:
    return _PILLOW_READERS[read_format(path)[0]](path)


def _open_raster(path: Path, radiometry: Radiometry) -> tuple["Raster | None", int]:
    """The file opened through GDAL, with its EXIF orientation; None for an 8-bit picture that Pillow decodes whole."""
    name, start = read_format(path)
    exif = PIL.Image.Exif()
    if name in _PILLOW_READERS:
        with _PILLOW_READERS[name](path) as file:
            is_deep = name == "PNG" and start[_PNG_DEPTH_OFFSET] == 16
            if name == "WEBP" and file.width * file.height > limits.PIXELS_AT_ONCE:
                raise InputError(
                    f"{path}: WebP is decoded at once, and the limit for that is {limits.PIXELS_AT_ONCE:,} pixels. "
                    "Rewrite it with `gdal_translate -co TILED=YES`."
                )
            if not (is_deep or _GDAL_SIDECARS & sidecars(path).keys() or file.width * file.height > _WHOLE_PIXELS):
                return None, 1
            exif.load(file.info.get("exif", b""))
    from data_pipeline.images.rasters import Raster

    raster = Raster(path, radiometry)
    if raster.has_own_grid:  # which is what viewers show it by
        return raster, 1
    if not start.startswith(_CLASSIC_TIFF):
        return raster, _orientation(exif)
    with path.open("rb") as tiff:
        exif.load_from_fp(tiff)
        return raster, _orientation(exif)


def _decode(file: PIL.Image.Image) -> np.ndarray:
    """[H, W, 1 | 3 | 4] uint8."""
    mode = "RGBA" if file.has_transparency_data else "L" if file.mode in ("1", "L") else "RGB"
    return np.atleast_3d(np.asarray(file if file.mode == mode else file.convert(mode)))


def _orientation(exif: PIL.Image.Exif) -> int:
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    return orientation if orientation in range(1, 9) else 1


def _flips(orientation: int) -> tuple[int, int]:
    """The direction, 1 or −1, in which an EXIF orientation runs through x and y, once it has exchanged the two."""
    return -1 if orientation in (2, 3, 6, 7) else 1, -1 if orientation in (3, 4, 7, 8) else 1


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF orientation, 1 to 8."""
    across, down = _flips(orientation)
    return (pixels.swapaxes(0, 1) if orientation >= 5 else pixels)[::down, ::across]


def _place_upright(stored: Georeference | None, orientation: int, width: int, height: int) -> Georeference | None:
    """From the georeference of `width` × `height` stored pixels to that of the upright image."""
    if stored is None or orientation == 1:
        return stored
    across, down = _flips(orientation)
    width, height = (height, width) if orientation >= 5 else (width, height)
    matrix = np.array([[across, 0, width * (across < 0)], [0, down, height * (down < 0)], [0, 0, 1]])
    return stored.after(matrix[[1, 0, 2]] if orientation >= 5 else matrix)
