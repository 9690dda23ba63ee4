"""The one way to open an image, for training and prediction alike."""

import struct
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import PIL.Image
from PIL import BmpImagePlugin, ExifTags, ImageFile, JpegImagePlugin, PngImagePlugin

from data_pipeline.errors import InputError
from data_pipeline.parallel import map_in_threads
from data_pipeline.pictures import Georeference, Image, Picture, unreadable
from data_pipeline.radiometry import Radiometry, Stretch, fit_stretch

if TYPE_CHECKING:
    from data_pipeline.rasters import Raster

__all__ = ["IMAGE_SUFFIXES", "Georeference", "Image", "Radiometry", "fit_radiometry", "open_image", "verify_image"]

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".jp2")

# A file's first bytes, not its suffix, say what it is. The values are GDAL's names.
_FORMATS = {
    b"\x89PNG": "PNG",
    b"\xff\xd8\xff": "JPEG",
    b"BM": "BMP",
    b"II*\0": "GTiff",
    b"MM\0*": "GTiff",
    b"II+\0": "GTiff",
    b"MM\0+": "GTiff",
    b"\0\0\0\x0cjP  ": "JP2OpenJPEG",
    b"\xff\x4f\xff\x51": "JP2OpenJPEG",
}
_PILLOW_READERS: dict[str, type[ImageFile.ImageFile]] = {
    "PNG": PngImagePlugin.PngImageFile,
    "JPEG": JpegImagePlugin.JpegImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
}
_CLASSIC_TIFF = (b"II*\0", b"MM\0*")  # as cameras and scanners write it; BigTIFF comes from GIS programs
_PNG_DEPTH_OFFSET = 24
_WHOLE_PIXELS = 2**26  # a larger picture is read by window
_SAMPLED_FILES = 64  # for a stretch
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
            with _PILLOW_READERS[_read_format(path)[0]](path) as file:
                pixels = _decode(file)
                return Picture(_upright(pixels, _orientation(file.getexif())), radiometry, str(path))
    if orientation == 1:
        return raster
    with raster:
        pixels, has_data = raster.read(0, 0, raster.width, raster.height)
    pixels = pixels if has_data is None else np.dstack([pixels, has_data])
    return Picture(_upright(pixels, orientation), _DEFAULT, str(path))


def read_georeference(path: Path) -> Georeference | None:
    """Where `open_image` places a file, without decoding its pixels."""
    with _Decoding(path):
        raster, _ = _open_raster(path, ANY_VALUES)
    if raster is None:
        return None
    with raster:
        return raster.georeference


def verify_image(path: Path) -> tuple[int, int]:
    """Decodes all of a file, so that a damaged one raises an InputError now. Returns its width and height."""
    with _Decoding(path):
        raster, _ = _open_raster(path, ANY_VALUES)
        if raster is None:  # Making an array of it would hold the interpreter's lock, and keep other threads waiting.
            with _PILLOW_READERS[_read_format(path)[0]](path) as file:
                file.load()
                return (file.height, file.width) if _orientation(file.getexif()) >= 5 else file.size
    with raster, open_image(path, ANY_VALUES) as image:
        image.preview(1024)
        return image.width, image.height


def fit_radiometry(paths: Sequence[Path], bands: Sequence[int] = (), stretch: Stretch = ()) -> Radiometry:
    """Completes `bands` and `stretch` from training images. Both stay empty for ordinary 8-bit pictures."""
    given = Radiometry(tuple(bands), stretch)
    own_bands: dict[tuple[int, ...], Path] = {}
    deep: dict[Path, str] = {}
    all_have_spare_bands = True
    for path in map(Path, paths):
        with _Decoding(path):
            raster, _ = _open_raster(path, given)
        all_have_spare_bands &= raster is not None and raster.has_spare_bands
        if raster is not None:
            with raster:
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

    def sample(path: Path) -> np.ndarray:
        raster, _ = _open_raster(path, given)
        assert raster is not None
        with raster:
            return raster.samples()

    spread = list(deep)[:: -(-len(deep) // _SAMPLED_FILES)]
    return Radiometry(chosen, fit_stretch(np.concatenate(map_in_threads(sample, spread, "Sampling"), axis=1)))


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


def _read_format(path: Path) -> tuple[str, bytes]:
    """GDAL's name for the file's format, and the file's first bytes."""
    with path.open("rb") as file:
        start = file.read(32)
    for signature, name in _FORMATS.items():
        if start.startswith(signature):
            return name, start
    raise unreadable(path, "it is not PNG, JPEG, BMP, TIFF or JPEG 2000")


def _open_raster(path: Path, radiometry: Radiometry) -> tuple["Raster | None", int]:
    """The file opened through GDAL, with its EXIF orientation; None for an 8-bit picture that Pillow decodes whole."""
    name, start = _read_format(path)
    exif = PIL.Image.Exif()
    if name in _PILLOW_READERS:
        with _PILLOW_READERS[name](path) as file:
            is_deep = name == "PNG" and start[_PNG_DEPTH_OFFSET] == 16
            may_be_placed = path.with_name(f"{path.name}.aux.xml").exists()  # where GIS programs put the CRS
            if not (is_deep or may_be_placed or file.width * file.height > _WHOLE_PIXELS):
                return None, 1
            exif.load(file.info.get("exif", b""))
    from data_pipeline.rasters import Raster

    raster = Raster(path, name, radiometry)
    if raster.georeference:  # which says where each stored pixel lies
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


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF orientation, 1 to 8."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
