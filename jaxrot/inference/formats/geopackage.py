"""Detections as one layer of a GeoPackage: in the images' coordinate system, or in WGS 84 if they have several."""

import io
import warnings
from collections.abc import Mapping

import numpy as np
import shapely

from jaxrot.inference.formats.tables import CORNER_FIELDS, detection_columns, join_columns
from jaxrot.inference.geojson import unwrap
from jaxrot.inference.image_predictions import ImagePredictions

LAYER = "detections"
_TEXT_FIELDS = ("image", "class")


def image_part(found: ImagePredictions, located: np.ndarray | None) -> dict:
    """An image's rows, with their corners in its own coordinate system and, if `located`, in degrees."""
    part: dict = {"columns": detection_columns(found, located), "crs": None}
    if found.georeference:
        corners = found.georeference.to_crs(found.quads.reshape(-1, 2)).reshape(-1, 4, 2)
        part |= {"crs": found.georeference.crs.to_wkt(), "corners": corners.tolist()}
    return part if located is None else part | {"degrees": unwrap(located).tolist()}


def geopackage(parts: Mapping[str, dict]) -> bytes:
    """The file, from each image's `image_part` by its path. Detections that cannot be placed have no geometry."""
    from pyogrio.raw import write
    from rasterio import CRS

    first, *others = sorted({part["crs"] for part in parts.values() if part["crs"]}) or [None]
    is_mixed = any(CRS.from_wkt(other) != CRS.from_wkt(first) for other in others)
    crs, key = ("EPSG:4326", "degrees") if is_mixed else (first, "corners")
    columns = join_columns(
        {place: part["columns"] | ({key: part[key]} if key in part else {}) for place, part in parts.items()}
    )
    rings = columns.pop(key, [None] * len(columns["image"]))
    shapes = shapely.to_wkb(np.array([ring and shapely.Polygon(ring) for ring in rings], object))
    fields = [field for field in columns if field not in CORNER_FIELDS]
    values = [np.array(columns[field], object if field in _TEXT_FIELDS else float) for field in fields]
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        # Version 1.2 has all that is used here, and older QGIS and GDAL warn about a later one.
        write(
            buffer, shapes, values, fields, layer=LAYER, driver="GPKG", geometry_type="Polygon", crs=crs, VERSION="1.2"
        )
    return buffer.getvalue()
