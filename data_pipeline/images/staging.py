"""Opens a file through GDAL, so that nothing in it or beside it can cause a connection.

Left alone, GDAL opens an image's masks, overviews and sources with any of its drivers, and many of those follow
addresses. So it never sees the user's folders or names. It gets a temporary folder of links to the files that have been
checked, and is told the one driver for each.
"""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from data_pipeline.errors import InputError
from data_pipeline.images.georeference import keep_proj_offline, parse_crs
from data_pipeline.images.pictures import unreadable
from data_pipeline.images.sidecars import sidecars, unknown_crs
from data_pipeline.images.signatures import read_format
from data_pipeline.images.vrt import read_vrt

_GDAL_OPTIONS = {
    "GDAL_CACHEMAX": 512 * 2**20,  # bytes. GDAL would take 5% of the machine's memory.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # or a truncated JPEG would end in grey
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,  # that short cut accepts truncated files
    "GDAL_DISABLE_READDIR_ON_OPEN": False,  # whatever the user's environment says: the links must be found
}
_SUFFIXES = {"GTiff": ".tif", "JP2OpenJPEG": ".jp2", "JPEG": ".jpg"}
_VRT_DEPTH = 8
_WARNING_FILTERS = threading.Lock()  # they belong to the whole process


class Staging:
    """One image's folder of links. It must outlive the open file, as GDAL finds masks and sources late.

    Without `source_masks`, a VRT's sources show through one another where they are 0, whatever their masks say.
    """

    def __init__(self, path: Path, source_masks: bool = True):
        keep_proj_offline()
        self._path, self._source_masks = path, source_masks
        self._folder = TemporaryDirectory(prefix="jaxrot-")
        self._originals: list[Path] = []
        self._addresses: dict[Path, str] = {}

    def open(self) -> rasterio.DatasetReader:
        with self.gdal():
            return self._open(self._path, 0)

    def close(self) -> None:
        self._folder.cleanup()

    @contextmanager
    def gdal(self) -> Iterator[None]:
        """For every call on the open file. GDAL's errors become an InputError that names the user's files."""
        try:
            with rasterio.Env(**_GDAL_OPTIONS):
                yield
        except (RasterioError, CPLE_BaseError) as error:
            reason = re.sub(
                rf"(?:{re.escape(self._folder.name)}/\d+/)?staged(\d+)\.\w+",
                lambda link: self._originals[int(link[1])].name,
                str(error.__cause__ or error),
            )
            raise unreadable(self._path, reason) from error

    def _open(self, path: Path, depth: int) -> rasterio.DatasetReader:
        driver = read_format(path)[0]
        number = len(self._originals)
        self._originals.append(path)
        link = Path(self._folder.name, str(number), f"staged{number}{_SUFFIXES.get(driver, f'.{driver.lower()}')}")
        link.parent.mkdir()
        if driver == "VRT":
            link.write_bytes(self._rewrite_vrt(path, depth))
        else:
            link.symlink_to(path.absolute())
            _link_sidecars(path, link)
        return _open_checked(link, driver, path)

    def _rewrite_vrt(self, path: Path, depth: int) -> bytes:
        if depth == _VRT_DEPTH:
            raise InputError(f"{path}: this VRT is among its own sources, or nested too deep. Correct its sources.")
        root, sources = read_vrt(path)
        for element, source in sources.items():
            if source not in self._addresses:
                with self._open(source, depth + 1) as file:
                    # A TIFF's signature leaves room for no other driver. Other formats' headers can hold text.
                    is_plain = file.driver in ("GTiff", "VRT")
                    self._addresses[source] = file.name if is_plain else f"vrt://{file.name}?if={file.driver}"
            element.text, element.attrib = self._addresses[source], {"relativeToVRT": "0"}
        for element in () if self._source_masks else root.iter("UseMaskBand"):
            element.tag, element.text = "NODATA", "0"
        return ElementTree.tostring(root, "utf-8")


def _link_sidecars(path: Path, link: Path) -> None:
    found = sidecars(path)
    if "tab" in found:
        link.with_suffix(".tab").symlink_to(found["tab"].absolute())
    if "aux.xml" in found:
        _check_notes(found["aux.xml"])
        Path(f"{link}.aux.xml").symlink_to(found["aux.xml"].absolute())
    if "msk" in found:
        mask = Path(f"{link}.msk")
        mask.symlink_to(found["msk"].absolute())
        try:
            _open_checked(mask, "GTiff", found["msk"]).close()
        except RasterioError:
            raise InputError(
                f"{found['msk']}: a mask must be a TIFF, and this is not a whole one. Remove it."
            ) from None


def _check_notes(path: Path) -> None:
    """GDAL refuses an address as the CRS of an .aux.xml too, but names neither that file nor a remedy."""
    with suppress(ElementTree.ParseError):  # GDAL then reads what it can
        text = ElementTree.parse(path).findtext("SRS", "")
        try:
            if "://" in text:
                parse_crs(text)
        except ValueError:
            raise unknown_crs(path, text) from None


def _open_checked(link: Path, driver: str, original: Path) -> rasterio.DatasetReader:
    with _WARNING_FILTERS, warnings.catch_warnings(category=NotGeoreferencedWarning, action="ignore"):
        file = rasterio.open(link, driver=driver)
    if file.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
        file.close()
        raise InputError(
            f"{original}: its metadata sends readers to another file for overviews, and that is not followed. Remove "
            "OVERVIEW_FILE from its .aux.xml, or rewrite the image with gdal_translate."
        )
    return file
