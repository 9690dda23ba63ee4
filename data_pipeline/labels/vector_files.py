"""The layers of a GeoJSON file, a Shapefile or a GeoPackage, and where their points lie on an image."""

import ctypes
import functools
import json
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import shapely

from data_pipeline import limits
from data_pipeline.images.georeference import Georeference, keep_proj_offline, parse_crs
from data_pipeline.labels.objects import BadLabel, LabelFile, lines_of, parse_json, raising
from data_pipeline.problems import Problems

VECTOR_SUFFIXES = (".geojson", ".json", ".shp", ".gpkg")

_AREA_NAME = re.compile(r"(?:.*[\s._-])?aoi", re.IGNORECASE | re.DOTALL)
_SIGNATURES = {".shp": rb"\0\0\x27\x0a", ".gpkg": rb"SQLite format 3\0.{52}GP"}
_COMPANIONS = {".shp": (".shx", ".dbf", ".prj", ".cpg"), ".gpkg": (".gpkg-wal",)}
_EDGE_PARTS = 64  # of a region's outline, whose straight edges bend in another coordinate system


class Feature(NamedTuple):
    line: int  # in a file that is not text, the feature's id
    properties: dict[str, Any]  # by name in lower case
    geometry: Any  # as GeoJSON has it


class Layer(NamedTuple):
    name: str
    crs: Any  # a rasterio CRS, or None if the file names none
    features: list[Feature]


def is_area_name(name: str) -> bool:
    """Whether a layer's name or a file's stem is that of an area of interest: `aoi`, `north_aoi`, `scene.aoi`."""
    return _AREA_NAME.fullmatch(name) is not None


def layer_names(path: Path) -> list[str]:
    """Those of the layers that may hold polygons. Only a GeoPackage has others than its stem. Raises InputError."""
    if path.suffix.lower() != ".gpkg":
        return [path.stem]
    with raising(path):
        return [layer.name for layer in read_layers(path)]


def read_polygons(path: Path, names: Sequence[str], place: Georeference | None, image: str) -> np.ndarray:
    """The polygons [K] of some layers, with their holes, in the pixels of an image. Raises InputError."""
    found = []
    with raising(path):
        for layer in (layer for layer in read_layers(path) if layer.name in names):
            polygons = []
            for feature in layer.features:
                polygons += [shapely.Polygon(shell, holes) for shell, *holes in polygon_rings(feature)]
            shapes = np.array(polygons, object)
            crs = implied_crs(layer.crs, shapely.get_coordinates(shapes))
            shapes = shapely.segmentize(shapes, np.maximum(shapely.length(shapes) / _EDGE_PARTS, 1e-12))
            found += list(shapely.transform(shapes, functools.partial(to_pixels, crs=crs, place=place, image=image)))
    return shapely.make_valid(np.array(found, object), method="structure", keep_collapsed=False)


def read_layers(path: Path) -> list[Layer]:
    """Raises BadLabel. A file that many images share is parsed once."""
    return _read_layers(path, file_state(path))


def file_state(path: Path) -> tuple[tuple[int, ...], ...]:
    """Differs once a layer's file, or one that goes with it, has been saved again."""
    statuses = (file.stat() for file in _files(path).values())
    return tuple((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses)


def polygon_rings(feature: Feature) -> list[list[np.ndarray]]:
    """For each polygon of a feature, its outer ring and then its holes: each [K, 2], without a closing point."""
    geometry = feature.geometry if isinstance(feature.geometry, dict) else {}
    kind, coordinates = str(geometry.get("type")), geometry.get("coordinates", ())
    if kind.lower() not in ("polygon", "multipolygon"):
        message = f"has the geometry {kind[:30]}, not Polygon. Draw it as a polygon, or delete it."
        raise BadLabel(message, feature.line)
    try:
        polygons = [coordinates] if kind.lower() == "polygon" else coordinates
        parts = [[np.array(ring, np.float64)[:, [0, 1]] for ring in polygon] for polygon in polygons]
    except (TypeError, ValueError, LookupError, OverflowError):
        parts = []
    if not (
        parts and all(parts) and all(r.ndim == 2 and len(r) >= 3 and np.isfinite(r).all() for p in parts for r in p)
    ):
        raise BadLabel("has no ring of three or more [x, y] points. Draw it again, or delete it.", feature.line)
    return [[ring[:-1] if len(ring) > 3 and (ring[0] == ring[-1]).all() else ring for ring in part] for part in parts]


def implied_crs(crs: Any, points: np.ndarray) -> Any:
    """Without a `crs`, points [P, 2] that can be degrees are, by RFC 7946. For others it stays None."""
    return parse_crs("EPSG:4326") if crs is None and (np.abs(points) <= (360, 90)).all() else crs


def to_pixels(points: np.ndarray, crs: Any, place: Georeference | None, image: str) -> np.ndarray:
    """[P, 2] in `crs`, or in the image's own if that is None -> [P, 2] on the image."""
    from rasterio import Env, warp
    from rasterio._err import CPLE_BaseError

    if place is None:
        raise BadLabel(f"{image} has no georeference to place these polygons by. Save it as a GeoTIFF.")
    if crs is not None and crs != place.crs and len(points):
        keep_proj_offline()
        try:
            with Env():
                points = np.column_stack(warp.transform(crs, place.crs, *points.T))
        except CPLE_BaseError as error:
            raise BadLabel(f"the polygons cannot be placed on {image} ({error}). Check the file's CRS.") from None
    return place.to_pixels(points)


def _files(path: Path) -> dict[str, Path]:
    """The file and those that go with it, by suffix."""
    suffix = path.suffix.lower()
    others = ((own, path.with_suffix(case(own))) for own in _COMPANIONS.get(suffix, ()) for case in (str.upper, str))
    return {suffix: path} | {own: other for own, other in others if other.is_file()}


@functools.lru_cache(maxsize=4)
def _read_layers(path: Path, state: object) -> list[Layer]:
    layers = _read_with_gdal(path) if path.suffix.lower() in _SIGNATURES else [_read_geojson(path)]
    if any(len(layer.features) > limits.OBJECTS_PER_SCENE for layer in layers):
        raise BadLabel(f"the limit is {limits.OBJECTS_PER_SCENE:,} objects in a layer. Cut the scene into parts.")
    return layers


def _read_geojson(path: Path) -> Layer:
    text = LabelFile(path, Problems()).read_text()
    document = parse_json(text)
    features = [document] if _member(document, "geometry") else _member(document, "features")
    if not isinstance(features, list):
        raise BadLabel("this is not GeoJSON, nor LabelMe's, COCO's or Label Studio's JSON. Export one of those.", 1)
    named = _member(document, "crs")
    if properties := _member(named, "properties"):
        named = _member(properties, "name") or f"EPSG:{_member(properties, 'code')}"
    lines = lines_of(r'"type"\s*:\s*"Feature"', text, len(features))
    rows = [row if isinstance(row := _member(feature, "properties"), dict) else {} for feature in features]
    geometries = (_member(feature, "geometry") for feature in features)
    return Layer(path.stem, _named_crs(named), list(map(Feature, lines, rows, geometries)))


def _member(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def _named_crs(name: object) -> Any:
    try:
        return None if name is None else parse_crs(str(name))
    except ValueError:
        raise BadLabel(f"the CRS {str(name)[:80]!r} is not known. Name it by its code, as in EPSG:32633.") from None


def _read_with_gdal(path: Path) -> list[Layer]:
    """GDAL picks a driver by content, and some follow addresses. So it gets only a copy with the right signature."""
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    suffix, files = path.suffix.lower(), _files(path)
    if missing := [own for own in (".shx", ".dbf") if suffix == ".shp" and own not in files]:
        raise BadLabel(f"a Shapefile is several files, and {path.stem}{missing[0]} is missing. Put it beside this.")
    ctypes.CDLL(pyogrio._ogr.__file__).OSRSetPROJEnableNetwork(0)  # It has a GDAL of its own.
    with TemporaryDirectory(prefix="jaxrot-") as folder, warnings.catch_warnings(action="ignore"):
        for own, file in files.items():
            content = LabelFile(file, Problems()).read_bytes(limits.CATALOGUE_BYTES)
            if not re.match(_SIGNATURES.get(own, b""), content, re.DOTALL):
                raise BadLabel(f"this is not a {'Shapefile' if own == '.shp' else 'GeoPackage'}. Export it again.")
            Path(folder, f"layer{own}").write_bytes(content)
        copy = Path(folder, f"layer{suffix}")
        try:
            if suffix == ".shp":
                return [_read_gdal_layer(copy, 0, path.stem)]
            kinds = pyogrio.list_layers(copy).tolist()
            names = [name for name, kind in kinds if kind and not re.search("Point|Line", kind)]
            return [_read_gdal_layer(copy, name, name) for name in names]
        except (DataSourceError, DataLayerError, UnicodeError, shapely.errors.ShapelyError) as error:
            reason = str(error).replace(f"{folder}/layer", path.stem)[:200]
            raise BadLabel(f"this cannot be read ({reason}). Export it again.") from None


def _read_gdal_layer(copy: Path, layer: int | str, name: str) -> Layer:
    from pyogrio import raw

    most = limits.OBJECTS_PER_SCENE + 1
    facts, ids, shapes, columns = raw.read(copy, layer=layer, force_2d=True, return_fids=True, max_features=most)
    texts = () if shapes is None else shapely.to_geojson(shapely.from_wkb(shapes, on_invalid="fix"))
    keys, values = [key.strip().lower() for key in facts["fields"]], [column.tolist() for column in columns]
    features = [
        # An empty number comes as NaN.
        Feature(int(ids[row]), {k: v[row] for k, v in zip(keys, values, strict=True) if str(v[row]) != "nan"}, shape)
        for row, shape in enumerate(json.loads(text or "null") for text in texts)
    ]
    is_named = facts["crs"] and '["Undefined' not in facts["crs"][:40]
    return Layer(name, _named_crs(facts["crs"] if is_named else None), features)
