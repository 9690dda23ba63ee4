"""Detecting in large windows, with a planted network that turns exactly with its input."""

import numpy as np
import pytest
import shapely
from scipy import ndimage

from jaxrot.inference.detector import Detector
from jaxrot.inference.merge import Merger
from jaxrot.inference.network import Network
from jaxrot.inference.predictions import Predictions
from jaxrot.inference.windows import window_shapes
from tests.inference.planted import VARIABLES, Measurer, assert_found, corners, make_config, plant

BOXES = [(40, 30, 44, 20, 0.3), (150, 140, 50, 24, -1.0), (250, 60, 40, 22, 1.2), (330, 235, 36, 20, 0.0)]
LONG = (200, 210, 170, 26, 0.25)


class Moments(Network):
    """Gives each red patch the box that has its moments. With `in_corner`, it also finds one at the top left."""

    def __init__(self, config, batch=1, in_corner=False):
        super().__init__(window_shapes(config))
        self.batch, self.in_corner, self.calls = batch, in_corner, []

    def batch_size(self, shape, room):
        return self.batch

    def program(self, shape, room):
        assert shape in self.shapes
        self.calls.append(shape)
        return lambda images, extents: list(zip(*map(self._measure, images), strict=True))

    def _measure(self, image):
        numbers, count = ndimage.label(image[..., 0] > 160)
        boxes = [(4, 4, 12, 8, 0)] * self.in_corner
        for number in range(1, count + 1):
            points = np.argwhere(numbers == number)[:, ::-1] + 0.5
            variances, axes = np.linalg.eigh(np.cov(points.T, bias=True) + np.eye(2) / 12)
            boxes.append((*points.mean(0), *np.sqrt(12 * variances[::-1]), np.arctan2(*axes[::-1, 1])))
        boxes = np.reshape(boxes, (-1, 5))
        scores = (0.9 - 1e-5 * boxes[:, 2] * boxes[:, 3]).round(2)  # with many ties
        return boxes, scores, np.zeros(len(boxes), int), np.ones(len(boxes), bool), False


def make_detector(batch=1, in_corner=False, **keys):
    config = make_config(**{"predict__window": 192} | keys)
    return Detector(config, None, network=Moments(config, batch, in_corner))


@pytest.mark.parametrize("size", [(380, 280), (381, 280), (379, 283), (377, 377)])
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"data__scales": (0.61, 0.3), "data__long_scales": (0.3,), "predict__turn_windows": True},
        {"data__fit": True, "data__tile": (160, 224), "data__scale_range": (0.5, 1.0), "predict__window": -1},
        {"predict__views": "all", "predict__window": 256, "predict__turn_windows": True},
    ],
)
def test_objects_are_found_once_and_come_back_after_a_quarter_turn(size, keys):
    detector, scene = make_detector(**keys), plant(*size, [*BOXES, LONG])
    found, turned = detector.predict(scene), detector.predict(np.rot90(scene))
    assert_found(found, [*BOXES, LONG], least_iou=0.8)
    assert len(turned) == len(found)
    assert set(dict(detector.inputs(*size) + detector.inputs(*size[::-1]))) == set(detector._network.calls)
    back = np.stack([size[0] - turned.quads[..., 1], turned.quads[..., 0]], -1)
    distances = shapely.hausdorff_distance(shapely.polygons(found.quads)[:, None], shapely.polygons(back))
    assert distances.min(1).max() < 1e-6
    np.testing.assert_allclose(turned.scores[distances.argmin(1)], found.scores)


@pytest.mark.parametrize("window", [{}, {"predict__window": 0, "data__tile": (192, 192)}], ids=["large", "tiles"])
def test_a_coarse_window_over_the_same_ground_does_not_lower_a_small_objects_score(window):
    scene, keys = plant(150, 100, BOXES[:1]), {"data__scales": (1.0, 0.25), "data__long_scales": (0.25,)}
    alone = make_detector(**window).predict(scene)
    assert make_detector(**keys, **window).predict(scene).scores == pytest.approx(alone.scores)


def test_what_is_found_in_the_padding_is_dropped():
    assert_found(make_detector(in_corner=True, predict__window_shapes=1).predict(plant(90, 70, BOXES[:1])), BOXES[:1])


def test_images_of_many_sizes_share_batches_and_keep_their_order():
    sizes = [(90, 70), (380, 280), (0, 0), (90, 70), (190, 170), (60, 60)] * 3
    scenes = [plant(*size, BOXES) if size[0] else "missing.png" for size in sizes]
    alone, batched = make_detector(), make_detector(batch=3)
    for one, other in zip(alone.predict_each(scenes), batched.predict_each(scenes), strict=True):
        np.testing.assert_array_equal(getattr(one, "quads", 0), getattr(other, "quads", 0))
    assert len(set(batched._network.calls)) > 1 and len(batched._network.calls) < len(alone._network.calls) / 2


@pytest.mark.parametrize("window", [0, 192])
def test_windows_outside_a_region_are_skipped(window):
    detector = make_detector(predict__window=window)
    assert_found(detector.predict(plant(380, 280, BOXES), aoi=shapely.box(320, 230, 380, 280)), BOXES[3:])
    assert len(detector._network.calls) == (1 if window else 2)


def test_a_large_window_has_room_for_as_many_objects_as_its_tiles():
    crowd = [(20 + 40 * (k % 6), 20 + 60 * (k // 6), 12, 6, 0.0) for k in range(24)]
    config = make_config(predict__window=256, predict__window_shapes=1, predict__room=1)
    assert_found(Detector(config, VARIABLES, model=Measurer(cap=6)).predict(plant(256, 256, crowd)), crowd)


def test_the_windows_order_does_not_settle_equal_scores():
    boxes, windows = [(80, 50, 20, 10, 0), (82, 50, 22, 10, 0)], np.array([[0, 0, 100, 100], [60, 0, 160, 100]])
    parts = [Predictions(corners(box)[None], np.array([0.5]), np.array([0])) for box in boxes]
    merge = Merger([0.1])
    np.testing.assert_array_equal(merge(parts, windows).quads, merge(parts[::-1], windows[::-1]).quads)
