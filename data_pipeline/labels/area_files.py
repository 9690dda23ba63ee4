"""Areas of interest in a GeoJSON file, a Shapefile or a GeoPackage."""

from pathlib import Path
from typing import NamedTuple

import shapely

from data_pipeline.errors import InputError
from data_pipeline.images import Georeference
from data_pipeline.images.georeference import parse_crs
from data_pipeline.labels.vector_files import VECTOR_SUFFIXES, is_area_name, layer_names, read_layers, read_polygons

_LEAST_PIXELS = 16  # a smaller area on a plain picture is in degrees


class AreaFile(NamedTuple):
    """Some layers of a file. All their polygons together are the area."""

    path: Path
    layers: tuple[str, ...]

    def on(self, place: Georeference | None, width: int, height: int, image: str) -> shapely.Geometry:
        """The part of an image that it covers, in pixels. For a plain picture, the file must be in pixels too."""
        in_pixels = place is None and not any(layer.crs for layer in read_layers(self.path))
        if in_pixels:
            from rasterio import Affine

            place = Georeference(Affine.identity(), parse_crs("EPSG:4326"))  # what small numbers are taken to be in
        area = shapely.union_all(read_polygons(self.path, self.layers, place, image))
        if in_pixels and 0 < area.area < _LEAST_PIXELS:
            raise InputError(
                f"{self.path}: {image} has no georeference to place this area by. Save it as a GeoTIFF, or give the "
                "area in its pixels."
            )
        return area & shapely.box(0, 0, width, height)


def open_area(path: Path) -> AreaFile:
    """The layers of a file that are named as areas are, or else its only layer."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Name one that holds the area of interest as polygons.")
    if path.suffix.lower() not in VECTOR_SUFFIXES:
        raise InputError(
            f"{path}: an area of interest is read from GeoJSON, a Shapefile or a GeoPackage. Export it so."
        )
    names = layer_names(path)
    chosen = tuple(filter(is_area_name, names))
    if not chosen and len(names) != 1:
        raise InputError(
            f"{path}: its layers of polygons are {', '.join(names) or 'none'}. Name the area of interest's `aoi`."
        )
    return AreaFile(path, chosen or tuple(names))
