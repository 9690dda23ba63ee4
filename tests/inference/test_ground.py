"""Prediction at the model's ground resolution, and at the scales for long objects."""

import numpy as np
import pytest
from affine import Affine
from PIL import Image

from data_pipeline.errors import InputError
from tests.data_pipeline import writers as w
from tests.inference.planted import assert_found, corners, iou, make_detector, plant

BOXES = [(50, 60, 60, 24, 0.8), (150, 90, 56, 20, -0.7), (240, 150, 50, 24, 0.0)]  # in pixels of half a metre


def raster(path, across, down, degrees=False):
    """The same ground, 150 × 100 m, in pixels of `across` × `down` metres."""
    fine = Image.fromarray(plant(1200, 800, [(*np.multiply(box[:4], 4), box[4]) for box in BOXES]))
    pixels = np.asarray(fine.resize((round(150 / across), round(100 / down)), Image.Resampling.NEAREST))
    if degrees:  # at 60° north
        place = Affine(across / 55_800, 0, 10, 0, -down / 111_412, 60), "EPSG:4326"
    else:
        place = Affine(across, 0, 500_000, 0, -down, 5_000_000), w.UTM
    return w.raster(path, pixels.transpose(2, 0, 1), *place)


@pytest.mark.parametrize("keys", [{}, {"data__fit": True, "data__scale_range": (1.0, 1.0)}, {"predict__views": "all"}])
@pytest.mark.parametrize("pixel", [(1, 1), (0.125, 0.125), (0.25, 1), (0.5, 1, True)])
def test_the_network_sees_the_trained_resolution_and_boxes_are_in_the_images_pixels(tmp_path, monkeypatch, pixel, keys):
    detector, areas = make_detector(data__resolution=0.5, **keys), []
    start = detector._network.start

    def measure(images, *rest):
        areas.extend(np.count_nonzero((image[..., 0] > 127) & (abs(image[..., 1] - 10.0) < 6)) for image in images)
        return start(images, *rest)

    monkeypatch.setattr(detector._network, "start", measure)
    found = detector.predict(raster(tmp_path / "a.tif", *pixel))
    assert max(areas) == pytest.approx(60 * 24, rel=0.05)
    assert len(found) == len(BOXES)
    for box in BOXES:
        assert max(iou(corners(box) * 0.5 / pixel[:2], quad) for quad in found.quads) > 0.93


@pytest.mark.parametrize(("resolution", "pixel"), [(None, 1), (0.0, 1), (0.505, 0.5)])
def test_nothing_is_resampled_without_a_resolution_or_near_it(tmp_path, resolution, pixel):
    path = raster(tmp_path / "a.tif", pixel, pixel)
    detector = make_detector(data__resolution=resolution)
    np.testing.assert_array_equal(detector.predict(path).quads, detector.predict(np.asarray(Image.open(path))).quads)


@pytest.mark.parametrize(("metres", "fault"), [(30, "too coarse"), (1e-5, "too small")])
def test_an_image_far_from_the_resolution_is_refused(tmp_path, metres, fault):
    path = w.raster(tmp_path / "a.tif", np.ones((3, 90, 90), np.uint8), Affine(metres, 0, 5e5, 0, -metres, 5e6))
    with pytest.raises(InputError, match=rf"a\.tif: .*{fault}.*data\.resolution=0"):
        make_detector(data__resolution=0.5).predict(path)


def test_an_image_in_other_units_or_without_a_crs_does_not_pass_in_silence(tmp_path, monkeypatch):
    detector, said = make_detector(data__stretch=((200, 3000),)), []
    with pytest.raises(InputError, match="nearly all of it would be black or white"):
        detector.predict(w.raster(tmp_path / "a.tif", plant(300, 200, BOXES).transpose(2, 0, 1) / 255))
    monkeypatch.setattr("jaxrot.inference.reading.logger.warning", lambda text, *values: said.append(text % values))
    w.picture(tmp_path / "b.png")
    w.put(tmp_path / "b.pgw", "1 0 0 -1 0 0")
    assert detector.predict(tmp_path / "b.png").georeference is None and "b.prj" in said[0]


def test_a_scale_for_long_objects_gives_only_those(monkeypatch):
    boxes = [(210, 200, 380, 24, 0.6), (60, 300, 30, 20, 0.2)]
    detector = make_detector(data__scales=(1.0, 0.25), data__long_scales=(0.25,))
    assert_found(detector.predict(plant(420, 400, boxes)), boxes, least_iou=0.8)
    merge = detector._merge
    monkeypatch.setattr(detector, "_merge", lambda parts, windows, _: merge(parts[-1:], windows[-1:]))
    assert_found(detector.predict(plant(420, 400, boxes)), boxes[:1], least_iou=0.9)
