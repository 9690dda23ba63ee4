"""The files beside an image that say where it lies, and which of its pixels have data."""

import math
import os
from pathlib import Path
from typing import Any

from data_pipeline.errors import InputError
from data_pipeline.images.georeference import Georeference, parse_crs

_TEXT_BYTES = 2**20


def sidecars(image: Path) -> dict[str, Path]:
    """Those that are read with an image, by kind: "aux.xml", "msk", "tab", "world" and "prj"."""
    name, stem, suffix = image.name, image.stem, image.suffix[1:]
    candidates = {
        "aux.xml": [(name, ".aux.xml")],
        "msk": [(name, ".msk")],
        "tab": [(stem, ".tab")],
        "world": [(stem, f".{suffix[:1]}{suffix[-1:]}w"), (stem, f".{suffix}w"), (stem, ".wld")],
        "prj": [(stem, ".prj"), (name, ".prj")],
    }
    return {kind: path for kind, names in candidates.items() if (path := _beside(image, names))}


def locate(image: Path, transform: Any = None, crs: Any = None) -> tuple[Georeference | None, str]:
    """Completes what a file says of its place from its world file and its .prj.

    Returns the georeference, or None with the reason, if the image seems meant to have one.
    """
    found = sidecars(image)
    if transform is None and "world" in found:
        transform = _read_world_file(found["world"])
    if transform is None:
        return None, _unread_placement(image)
    crs = crs or (_read_prj(found["prj"]) if "prj" in found else None)
    if not crs:
        return None, f"it has a grid but no coordinate system. Put that, as WKT or an EPSG code, in {image.stem}.prj"
    return Georeference(transform, crs), ""


def unknown_crs(file: Path, text: str) -> InputError:
    """The error for text that `parse_crs` refuses."""
    return InputError(
        f"{file}: {text.strip()[:80]!r} is not a coordinate system that is known, and none is fetched. "
        "Write it as WKT or as a code, such as EPSG:32633."
    )


def _beside(image: Path, names: list[tuple[str, str]]) -> Path | None:
    """The first file that has one of the (start, ending) `names`, with the ending in either letter case."""
    folder = os.fspath(image.parent)
    paths = (f"{folder}/{start}{case(ending)}" for start, ending in names for case in (str.lower, str.upper))
    return next(map(Path, filter(os.path.isfile, paths)), None)


def _unread_placement(image: Path) -> str:
    if other := _beside(image, [(image.stem, ".rpb"), (image.stem, "_rpc.txt")]):
        return f"{other.name} places it only with the terrain's height. Orthorectify it with `gdalwarp -rpc`"
    if other := _beside(image, [(image.stem, ".aux"), (image.name, ".aux")]):
        return f"{other.name} is not read. If that places it, save it as a GeoTIFF with gdal_translate"
    return ""


def _read_text(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_TEXT_BYTES)


def _read_world_file(path: Path) -> Any:
    from rasterio import Affine

    try:
        a, d, b, e, x, y = numbers = [float(word) for word in _read_text(path).replace(",", ".").split()[:6]]
        if all(map(math.isfinite, numbers)) and a * e != b * d:
            return Affine(a, b, x - (a + b) / 2, d, e, y - (d + e) / 2)  # (x, y) is the first pixel's centre
    except ValueError:
        pass
    raise InputError(f"{path}: a world file is the six numbers of a grid, and this is not. Correct it, or remove it.")


def _read_prj(path: Path) -> Any:
    text = _read_text(path)
    try:
        return parse_crs(text) if text.strip() else None
    except ValueError:
        raise unknown_crs(path, text) from None
