"""Detections as an image's labels, for a person to correct. They have no scores, and corners keep their order."""

import json
from collections.abc import Sequence

import numpy as np
import yaml

from jaxrot.inference.image_predictions import ImagePredictions
from jaxrot.inference.predictions import quad_bounds

_LABELME_VERSION = "5.0.1"  # whose files these are. Later releases and X-AnyLabeling open them.


def dota_labels(found: ImagePredictions) -> str:
    """`x1 y1 … x4 y4 class 0` on each line."""
    # A name whose first word is a number would pass for a ninth coordinate. Hyphens and spaces name the same class.
    names = ["-".join(name.split()) if name.lstrip("-.")[:1].isdigit() else name for name in found.classes]
    rows = zip(found.quads.reshape(-1, 8).tolist(), found.labels.tolist(), strict=True)
    return "".join(f"{' '.join(f'{value:.2f}' for value in row)} {names[label]} 0\n" for row, label in rows)


def yolo_labels(found: ImagePredictions) -> str:
    """`index x1 y1 … x4 y4` on each line, in shares of the image's width and height.

    Corners may hang off the image. Ultralytics drops a whole image for a box that is larger than it or has its centre
    outside, so those alone are clipped.
    """
    shares = found.quads / found.size
    low, high = np.split(quad_bounds(shares), 2, axis=1)
    refused = ((high - low > 1) | (low + high < 0) | (low + high > 2)).any(1)
    shares[refused] = shares[refused].clip(0, 1)
    decimals = max(6, len(str(max(found.size))) + 2)  # to a hundredth of a pixel
    rows = zip(shares.reshape(-1, 8).tolist(), found.labels.tolist(), strict=True)
    return "".join(f"{label} {' '.join(f'{value:.{decimals}f}' for value in row)}\n" for row, label in rows)


def yolo_names(classes: Sequence[str]) -> list[str]:
    """data.yaml, and the classes.txt that labelling programs ask for."""
    names = yaml.safe_dump({"names": dict(enumerate(classes))}, allow_unicode=True)
    return [names, "".join(f"{name}\n" for name in classes)]


def labelme_labels(found: ImagePredictions, image: str) -> str:
    """A polygon for each detection. `image` is the image's path as seen from the file."""
    shapes = [
        {"label": found.classes[label], "points": quad, "group_id": None, "shape_type": "polygon", "flags": {}}
        for quad, label in zip(found.quads.round(2).tolist(), found.labels.tolist(), strict=True)
    ]
    width, height = found.size
    file: dict = {"version": _LABELME_VERSION, "flags": {}, "shapes": shapes, "imagePath": image}
    file |= {"imageData": None, "imageHeight": height, "imageWidth": width}
    return json.dumps(file, ensure_ascii=False) + "\n"
