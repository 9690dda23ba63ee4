"""Label formats that are not read. They are recognised so that an error can say what a file is, and what to do."""

from pathlib import Path

_BY_SUFFIX = {".kml": "KML", ".kmz": "KML", ".fgb": "FlatGeobuf"}


def foreign_format(path: Path) -> str | None:
    """For labels in a format that is not read: which it is, and the remedy. None for any other file."""
    name = _BY_SUFFIX.get(path.suffix.lower())
    return name and f"{name}, which is not read. Export the layer as a GeoPackage or as GeoJSON"
