"""`predict` with the stand-in network, on a scene of two ships and a plane."""

import csv
from pathlib import Path

import rasterio
from affine import Affine
from PIL import Image

from jaxrot.inference.files import predict_files
from jaxrot.inference.finding import find_images
from jaxrot.inference.formats.contents import Request
from jaxrot.outputs import Origin, Outputs
from tests.inference.planted import make_detector, plant

BOXES = [(30, 40, 36, 14, 0.5), (126, 60, 38, 12, -0.2), (250, 170, 30, 14, -1.0)]
SCENE = plant(290, 200, BOXES, [0, 1, 0])
UTM = Affine(1, 0, 5e5, 0, -1, 5e6)


def predict(out, *inputs, formats=(), run="a run", weights="last", min_score=None, cuts=(), aoi=None, **keys):
    outputs = Outputs(out, Origin("predict", Path("/runs", run), (f"{run}: {weights}", run)))
    detector = make_detector(**keys)
    detector.min_scores = dict(cuts)
    predict_files(detector, find_images(inputs, out).images, outputs, Request(formats, min_score, aoi=aoi))


def save(path, pixels=SCENE):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def save_geotiff(path, transform=UTM, crs="EPSG:32633", pixels=SCENE):
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(path, "w", "GTiff", *pixels.shape[1::-1], 3, crs, transform, "uint8") as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def visible(folder):
    """The content of each file below a folder, apart from jaxrot's records."""
    paths = [path for path in sorted(folder.rglob("*")) if path.is_file() and ".jaxrot" not in path.parts]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
