"""Detections as GeoJSON (RFC 7946): longitude and latitude on WGS 84, with sizes in metres."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely

from data_pipeline.errors import InputError
from data_pipeline.images import Georeference
from jaxrot.inference.predictions import Predictions

EQUATOR_RADIUS = 6378137.0  # WGS 84, in metres
ECCENTRICITY_SQUARED = 6.69437999014e-3
DECIMALS = 8  # of a degree: a millimetre
MEASURES = ("length_m", "width_m", "bearing_deg", "heading_deg")


def write_geojson(path: str | Path, found: Predictions, classes: Sequence[str]) -> None:
    """One feature per detection. Without a georeference they are unlocated: only their pixel corners are given."""
    Path(path).write_bytes(geojson_text(found, classes).encode())


def geojson_text(found: Predictions, classes: Sequence[str]) -> str:
    """What `write_geojson` writes, with a line for each feature."""
    lines = ("\n" + json.dumps(feature, ensure_ascii=False, allow_nan=False) for feature in features(found, classes))
    return '{"type": "FeatureCollection", "features": [' + ",".join(lines) + "\n]}\n"


def to_lonlat(points: np.ndarray, georeference: Georeference) -> np.ndarray:
    """Pixel positions [..., 2] -> (longitude, latitude) [..., 2] in degrees."""
    from rasterio import warp

    x, y = georeference.to_crs(points.reshape(-1, 2)).T
    try:
        lonlat = np.column_stack(warp.transform(georeference.crs, "EPSG:4326", x, y))
    except Exception as error:  # GDAL's errors share no public base class.
        raise InputError(f"its coordinate system has no longitude and latitude here ({error})") from error
    if not (np.isfinite(lonlat).all() and (np.abs(lonlat[:, 1]) <= 90.1).all()):
        raise InputError("its georeference places it off the Earth")
    return lonlat.reshape(points.shape)


def ground_measures(corners: np.ndarray, found: Predictions) -> dict[str, np.ndarray]:
    """From detections and their `corners` [N, 4, 2] in degrees, their `MEASURES` [N]. Only a front has a heading.

    They are measured on the ellipsoid, so a projection's unit, distortion and own north do not enter.
    """
    latitude = np.radians(corners[..., 1].mean(1))
    squash = 1 - ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
    radii = EQUATOR_RADIUS * np.column_stack([np.cos(latitude) / squash**0.5, (1 - ECCENTRICITY_SQUARED) / squash**1.5])
    local = np.radians(unwrap(corners) - corners[:, :1]) * radii[:, None]  # east and north of the first corner
    axes = np.stack([local[:, 1] + local[:, 2] - local[:, 3], local[:, 3] + local[:, 2] - local[:, 1]], 1) / 2
    sides = np.linalg.norm(axes, axis=-1)
    east, north = axes[np.arange(len(axes)), sides.argmax(1)].T
    values = [sides.max(1), sides.min(1), np.degrees(np.arctan2(east, north)).round(2) % 180]
    measures = {name: value.round(3) for name, value in zip(MEASURES[:-1], values, strict=True)}
    if found.directed:
        headings = (np.degrees(np.arctan2(*-axes[:, 1].T)).round(2) % 360).round(2)
        measures[MEASURES[-1]] = np.where(found.has_front, headings.astype(object), np.array(None))
    return measures


def features(found: Predictions, classes: Sequence[str]) -> Iterator[dict]:
    """One feature per detection. A georeference that cannot place them raises at once."""
    return _features(found, classes, to_lonlat(found.quads, found.georeference) if found.georeference else None)


def _features(found: Predictions, classes: Sequence[str], located: np.ndarray | None) -> Iterator[dict]:
    unknown = dict.fromkeys(MEASURES if found.directed else MEASURES[:-1])
    measures = {} if located is None else ground_measures(located, found)
    for k in range(len(found)):
        properties = {"class": classes[found.labels[k]], "score": round(float(found.scores[k]), 6)}
        properties |= unknown | {name: values.item(k) for name, values in measures.items()}
        properties["pixels"] = found.quads[k].round(2).tolist()
        geometry = None if located is None else _geometry(located[k], found.directed)
        yield {"type": "Feature", "geometry": geometry, "properties": properties}


def unwrap(corners: np.ndarray) -> np.ndarray:
    """Moves longitudes [..., 4, 2] by whole turns to within 180° of the first corner's."""
    return corners - np.round((corners - corners[..., :1, :]) / 360) * (360, 0)


def _geometry(corners: np.ndarray, directed: bool) -> dict:
    """Corners [4, 2] -> a counterclockwise polygon, cut in two where it crosses the antimeridian."""
    corners = unwrap(corners)
    corners -= (360 * np.floor((corners[:, 0].min() + 180) / 360), 0)
    if corners[:, 0].max() <= 180:
        return {"type": "Polygon", "coordinates": [_ring(corners, directed)]}
    whole = shapely.Polygon(corners)
    west, east = (shapely.get_coordinates(whole & shapely.box(x, -91, x + 360, 91))[:-1] for x in (-180, 180))
    return {"type": "MultiPolygon", "coordinates": [[_ring(west)], [_ring(east - (360, 0))]]}


def _ring(points: np.ndarray, keeps_first_edge: bool = False) -> list[list[float]]:
    x, y = (points - points[0]).T
    if x[:-1] @ y[1:] < x[1:] @ y[:-1]:  # clockwise
        points = np.roll(points[::-1], 2 * keeps_first_edge, axis=0)
    ring = points.round(DECIMALS).tolist()
    return ring + ring[:1]
