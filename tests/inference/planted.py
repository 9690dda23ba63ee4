"""Scenes with planted rectangles, and a stand-in network that measures them, so that the right answer is known."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import shapely

from jaxrot.config.schema import default_config
from jaxrot.inference.detector import Detector
from jaxrot.ops.structures import Detections

SLOTS = 24
CLASSES = ("ship", "plane")
VARIABLES = {"params": {"score": np.float32(0.9)}}


def corners(box):
    x, y, w, h, angle = box
    outline = shapely.affinity.rotate(shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), angle, use_radians=True)
    return shapely.get_coordinates(outline)[:4]


def iou(a, b):
    a, b = shapely.Polygon(a), shapely.Polygon(b)
    return (a & b).area / (a | b).area


def plant(width, height, boxes, labels=None):
    """Red marks an object, green numbers it, and blue is its class."""
    pixels = np.zeros((height, width, 3), np.uint8)
    for k, (x, y, w, h, angle) in enumerate(boxes):
        rows, columns = (
            np.arange(max(0, int(c - w - h)), min(n, int(c + w + h))) for c, n in ((y, height), (x, width))
        )
        dx, dy = columns + 0.5 - x, rows[:, None] + 0.5 - y
        along, across = dx * np.cos(angle) + dy * np.sin(angle), dy * np.cos(angle) - dx * np.sin(angle)
        i, j = np.nonzero((abs(along) < w / 2) & (abs(across) < h / 2))
        pixels[rows[i], columns[j]] = 255, 10 * (k % SLOTS + 1), 0 if labels is None else 255 * labels[k]
    return pixels


class Measurer:
    """Gives each numbered patch the box that has its moments. Small patches score highest: pieces beat wholes."""

    backbone = SimpleNamespace(spec=SimpleNamespace(multiple=32))

    def __init__(self, cap=SLOTS):
        self.traces, self.cap = 0, cap

    def with_room(self, factor):
        return Measurer(factor * self.cap)

    def apply(self, variables, images, extents, method):
        self.traces += 1
        return jax.vmap(lambda image: self._detect(variables["params"]["score"], image))(images)

    def _detect(self, score, image):
        red, green, blue = image.reshape(-1, 3).T
        y, x = (axis.ravel() + 0.5 for axis in np.indices(image.shape[:2]))
        number = jnp.round(green / jnp.maximum(red, 1) * 25.5).astype(int) - 1
        values = jnp.stack([x**0, x, y, x * x, y * y, x * y, blue / 255], 1)
        sums = jax.ops.segment_sum(values, jnp.where(red > 127, number, SLOTS), SLOTS)
        area = sums[:, 0]
        _, cx, cy, xx, yy, xy, label = sums.T / jnp.maximum(area, 1)
        xx, yy, xy = xx - cx * cx + 1 / 12, yy - cy * cy + 1 / 12, xy - cx * cy
        spread = jnp.hypot((xx - yy) / 2, xy)
        w, h = (jnp.sqrt(12 * ((xx + yy) / 2 + sign * spread)) for sign in (1, -1))
        boxes = jnp.stack([cx, cy, w, h, jnp.arctan2(2 * xy, xx - yy) / 2], 1)
        valid = area >= 8
        return Detections(
            jnp.where(valid[:, None], boxes, jnp.nan),
            score - area * 1e-5,
            (label > 0.4).astype(int),
            valid & (jnp.cumsum(valid) <= self.cap),
            valid.sum() > self.cap,
        )


def make_config(**keys):
    """Keys are written with `__` for the dot."""
    config = default_config()
    config.data.update(classes=CLASSES, tile=(128, 128), gap=48)
    config.update_from_flattened_dict({key.replace("__", "."): value for key, value in keys.items()})
    return config


_NETWORKS = {}


def make_detector(**keys):
    """Detectors of one input shape share a network, which keeps compiling out of the tests' time."""
    config = make_config(**keys)
    detector = Detector(config, VARIABLES, model=Measurer())
    key = config.data.tile, detector.shapes, config.predict.tiles_per_device
    detector._network = _NETWORKS.setdefault(key, detector._network)
    return detector


def assert_found(found, boxes, labels=None, least_iou=0.85):
    """Each planted box was found once, and nothing else was."""
    assert len(found) == len(boxes)
    for k, box in enumerate(boxes):
        ious = [iou(corners(box), quad) for quad in found.quads]
        assert max(ious) > least_iou, (box, found.boxes[np.argmax(ious)])
        assert found.labels[np.argmax(ious)] == (0 if labels is None else labels[k])
