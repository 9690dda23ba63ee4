"""Writes small datasets in every supported format, from the formats' own definitions."""

import json
import zlib
from xml.sax.saxutils import escape

import numpy as np
import rasterio
from affine import Affine
from PIL import Image
from rasterio import warp

WIDTH, HEIGHT = 120, 90
BOXES = [("car", (30, 25, 24, 10, 0.4)), ("storage tank", (80, 50, 30, 28, -1.1)), ("car", (50, 70, 20, 8, 2.0))]
UTM = "EPSG:32633"
GRID = Affine(0.4, 0.3, 500_000, 0.3, -0.4, 5_000_000)  # half a metre a pixel, turned by 37°
LINE = "10 10 40 10 40 20 10 20"


def corners(box):
    cx, cy, w, h, angle = box
    points = complex(cx, cy) + np.array([-w - h * 1j, w - h * 1j, w + h * 1j, -w + h * 1j]) / 2 * np.exp(1j * angle)
    return np.stack([points.real, points.imag], -1)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def picture(path, width=WIDTH, height=HEIGHT):
    """An image whose content differs from that of every other path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = noise(height, width, zlib.crc32(bytes(path)))
    Image.fromarray(pixels).save(path)
    return pixels


def raster(path, values, transform=GRID, crs=UTM, driver="GTiff", **options):
    """`values` is [bands, H, W]."""
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = values.shape
    with rasterio.open(path, "w", driver, width, height, count, crs, transform, values.dtype, **options) as file:
        file.write(values)
    return path


def scene(root, split, name, text=f"{LINE} car 0\n", **size):
    put(root / split / "labelTxt" / f"{name}.txt", text)
    return picture(root / split / "images" / f"{name}.png", **size)


def dota(boxes):
    return "".join(f"{' '.join(map(str, corners(box).ravel()))} {name} 0\n" for name, box in boxes)


def yolo(boxes, names=("car", "storage tank")):
    rows = [(names.index(name), *(corners(box) / (WIDTH, HEIGHT)).ravel()) for name, box in boxes]
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def _tags(names, values):
    return "".join(f"<{name}>{value}</{name}>" for name, value in zip(names, values, strict=True))


def _annotation(objects):
    return "<annotation>\n" + "".join(f"<object>{body}</object>\n" for body in objects) + "</annotation>\n"


def rolabelimg(boxes):
    fields = ("cx", "cy", "w", "h", "angle")
    return _annotation(f"<name>{escape(name)}</name><robndbox>{_tags(fields, box)}</robndbox>" for name, box in boxes)


def dior(boxes):
    fields = [f"{axis}_{at}" for at in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
    return _annotation(f"<name>{n}</name><robndbox>{_tags(fields, corners(b).ravel())}</robndbox>" for n, b in boxes)


def fair1m(boxes):
    def points(box):
        return "".join(f"<point>{x},{y}</point>" for x, y in corners(box)[[0, 1, 2, 3, 0]])

    return _annotation(
        f"<possibleresult><name>{n}</name></possibleresult><points>{points(b)}</points>" for n, b in boxes
    )


def hrsc(boxes):
    fields = [f"mbox_{field}" for field in ("cx", "cy", "w", "h", "ang")]
    objects = "".join(f"<HRSC_Object>{_tags(fields, box)}</HRSC_Object>\n" for _, box in boxes)
    return f"<HRSC_Image><HRSC_Objects>\n{objects}</HRSC_Objects></HRSC_Image>\n"


def feature(ring, crs=None, **properties):
    """`ring` is in the pixels of GRID."""
    x, y = np.reshape(GRID[:6], (2, 3)) @ np.vstack([np.transpose([*ring, ring[0]]), np.ones(len(ring) + 1)])
    coordinates = np.transpose(warp.transform(UTM, crs or "EPSG:4326", x, y)).tolist()
    return {"type": "Feature", "properties": properties, "geometry": {"type": "Polygon", "coordinates": [coordinates]}}


def collection(features, crs=None):
    member = f'"crs": {json.dumps({"type": "name", "properties": {"name": crs}})}, ' if crs else ""
    return f'{{"type": "FeatureCollection", {member}"features": [\n' + ",\n".join(map(json.dumps, features)) + "\n]}\n"


def geojson(boxes, crs=None):
    return collection([feature(corners(box), crs, **{"class": name}) for name, box in boxes], crs)
