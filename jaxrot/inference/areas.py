"""What `predict` takes for an area of interest."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import shapely

from data_pipeline.areas import polygon_parts
from data_pipeline.errors import InputError
from data_pipeline.images import ANY_VALUES, Georeference, Image, open_image
from data_pipeline.labels.area_files import open_area

Region = Callable[[Image], shapely.Geometry | None]  # the part of an open image to look at, in its pixels; None for all
Aoi: TypeAlias = str | os.PathLike | shapely.Geometry | Region | None


def as_region(aoi: Aoi) -> Region | None:
    """`aoi` is a file of polygons, or a shapely geometry in pixels, or already a `Region`."""
    if aoi is None or callable(aoi):
        return aoi
    if isinstance(aoi, str | os.PathLike):
        file = open_area(Path(aoi).expanduser().absolute())
        return lambda image: file.on(image.georeference, image.width, image.height, image.name)
    if not isinstance(aoi, shapely.Polygon | shapely.MultiPolygon):
        raise InputError(f"aoi must be a file's path, or a shapely polygon in pixels, not a {type(aoi).__name__}.")
    valid = shapely.make_valid(aoi, method="structure", keep_collapsed=False)
    return lambda image: valid & shapely.box(0, 0, image.width, image.height)


def area_geojson(area: shapely.Geometry, place: Georeference | None) -> str:
    """An area in an image's pixels, as a file in the image's coordinate system that `open_area` reads."""
    parts = shapely.transform(polygon_parts(area), place.to_crs) if place else polygon_parts(area)
    features = [{"type": "Feature", "properties": {}, "geometry": part.__geo_interface__} for part in parts]
    crs = {"crs": {"type": "name", "properties": {"name": place.crs.to_string()}}} if place else {}
    return json.dumps({"type": "FeatureCollection", **crs, "features": features}) + "\n"


def check_aoi(path: Path, images: Sequence[Path]) -> None:
    """Refuses an area that lies on none of the images, as one in a wrong CRS would: it would count nothing."""
    file = open_area(path)
    for name in images:
        try:
            image = open_image(name, ANY_VALUES)
        except InputError:  # It is reported in its turn, and may be the one.
            return
        with image:
            if file.on(image.georeference, image.width, image.height, image.name).area:
                return
    raise InputError(f"{path}: no polygon lies on any image. Check the file's CRS, and that longitude comes first.")
