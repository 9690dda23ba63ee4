"""Which image format a file has. Its first bytes say so, not its suffix."""

import re
from pathlib import Path

from data_pipeline.errors import InputError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".jp2", ".vrt")

_HEADER_BYTES = 1024
_SIGNATURES = {  # by GDAL's name for the format
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "BMP": rb"BM",
    "WEBP": rb"RIFF....WEBP",
    "GTiff": rb"II[*+]\0|MM\0[*+]",
    "JP2OpenJPEG": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "VRT": rb"[^\0]*<VRTDataset",
}


def read_format(path: Path) -> tuple[str, bytes]:
    """GDAL's name for the file's format, and the file's first bytes."""
    with path.open("rb") as file:
        start = file.read(_HEADER_BYTES)
    for name, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return name, start
    raise InputError(
        f"{path}: cannot read this file, as it is not PNG, JPEG, BMP, WebP, TIFF, JPEG 2000 or VRT. "
        "If it is an image of another format, convert it with gdal_translate."
    )
