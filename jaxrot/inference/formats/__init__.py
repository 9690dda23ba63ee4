"""The formats that `predict` writes, beside DOTA's result files and GeoJSON. docs/formats.md describes them."""

from typing import NamedTuple

FORMATS = ("dota", "geojson", "png", "counts", "csv", "gpkg", "dota-labels", "yolo", "cvat", "labelme")
DEFAULT_FORMATS = ("dota", "geojson", "png", "counts")  # GeoJSON only for the images that are georeferenced


class ImageNames(NamedTuple):
    """What an image is called in a folder of results. No other image there shares any of the three."""

    name: str  # in DOTA's result files, and of its picture and GeoJSON
    place: str  # in tables and for CVAT: its path below the folder that the images have in common
    label: str  # of its label files: `place` without the suffix, by which programs pair them with the image
