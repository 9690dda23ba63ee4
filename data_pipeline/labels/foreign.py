"""Label formats that are not read. They are recognised so that an error can say what a file is, and what to do."""

import re
from pathlib import Path

from data_pipeline import limits

_EXPORT = "Export the labels as YOLO-OBB or DOTA text"
_BY_SUFFIX = {".shp": "a shapefile", ".gpkg": "a GeoPackage", ".kml": "KML", ".kmz": "KML", ".fgb": "FlatGeobuf"}
_BY_CONTENT = {  # each format's suffix, and the patterns that all occur in it
    "COCO JSON": (".json", (rb'"annotations"\s*:', rb'"category_id"\s*:')),
    "LabelMe JSON": (".json", (rb'"shapes"\s*:', rb'"shape_type"\s*:|"imagePath"\s*:')),
    "Label Studio JSON": (".json", (rb'"original_width"\s*:', rb'"(?:rectangle|polygon)labels"')),
    "CVAT's own XML": (".xml", (rb"<annotations[\s>]", rb"<(?:image|track)\s")),
}


def foreign_format(path: Path) -> str | None:
    """For labels in a format that is not read: which it is, and the remedy. None for any other file."""
    suffix = path.suffix.lower()
    if suffix in _BY_SUFFIX:
        return f"{_BY_SUFFIX[suffix]}, which is not read. Export the layer as GeoJSON"
    formats = {name: patterns for name, (own, patterns) in _BY_CONTENT.items() if own == suffix}
    content = read_start(path, limits.LABEL_FILE_BYTES) if formats else b""
    for name, patterns in formats.items():
        if all(re.search(pattern, content) for pattern in patterns):
            return f"{name}, which is not read. {_EXPORT}"
    return None


def read_start(path: Path, size: int) -> bytes:
    """A file's first bytes. None are given for one that cannot be opened: its reader will say what is wrong."""
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""
