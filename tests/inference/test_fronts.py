"""Headings on their way from a network to the result files, and from labels to the training tiles."""

import jax
import numpy as np
import pytest
import shapely
from affine import Affine
from scipy import ndimage

from data_pipeline.dataset import Scene
from data_pipeline.images import Radiometry
from data_pipeline.labels.objects import Objects
from data_pipeline.tiles import cut_tiles, plan_tiles
from data_pipeline.tiling import TileSpec
from jaxrot.evaluation.result_files import read_results
from jaxrot.inference import hosts
from jaxrot.inference.detector import Detector
from jaxrot.inference.dota_files import write_results
from jaxrot.inference.predictions import Predictions
from jaxrot.inference.views import average_views
from jaxrot.ops.selection import Selection, detect
from jaxrot.ops.structures import Candidates
from jaxrot.reports import evaluate_split
from tests.inference.planted import corners, make_config
from tests.inference.predicting import save, save_geotiff
from tests.inference.test_large_windows import Moments

# Each faces along its w side: a long one that crosses seams, a square, and one that is wider than it is long.
BOXES = [(40, 40, 44, 20, 2.8), (150, 90, 30, 30, -2.0), (230, 50, 20, 44, 1.2), (150, 190, 190, 26, -3.0)]


def paint(width, height):
    """Red objects, which get greener towards the front."""
    pixels = np.zeros((height, width, 3), np.uint8)
    y, x = np.indices((height, width)) + 0.5
    for cx, cy, w, h, heading in BOXES:
        own = (x - cx + 1j * (y - cy)) * np.exp(-1j * heading)
        inside = (abs(own.real) < w / 2) & (abs(own.imag) < h / 2)
        pixels[inside, 0], pixels[inside, 1] = 255, 128 + 250 * own.real[inside] / w
    return pixels


def greener_way(image, inside):
    points = np.argwhere(ndimage.binary_erosion(inside, iterations=2) if inside.sum() > 200 else inside)
    (down, right, _), *_ = np.linalg.lstsq(np.c_[points, np.ones(len(points))], image[*points.T, 1])
    return np.arctan2(down, right)


class Facing(Moments):
    def _measure(self, image):
        boxes, *rest = super()._measure(image)
        numbers, count = ndimage.label(image[..., 0] > 160)
        headings = np.array([greener_way(image, numbers == k + 1) for k in range(count)])
        boxes[:, 4] = np.where(
            boxes[:, 2] < 1.2 * boxes[:, 3], headings, boxes[:, 4]
        )  # A square's moments have no axis.
        return boxes, *rest, headings


def predict(image, **keys):
    config = make_config(**{"data__heading": True} | keys)
    return Detector(config, None, network=Facing(config)).predict(image)


def assert_facing(quads, headings, stretch=(1, 1)):
    assert len(quads) == len(BOXES) and (-np.pi <= headings).all() and (headings < np.pi).all()
    assert shapely.is_ccw(shapely.linearrings(quads)).all()  # which is clockwise on screen
    for x, y, w, _, heading in BOXES:
        ahead = np.array([np.cos(heading), np.sin(heading)]) * stretch
        k = np.linalg.norm(quads.mean(1) - np.multiply((x, y), stretch), axis=1).argmin()
        np.testing.assert_allclose(quads[k, :2].mean(0), np.multiply((x, y), stretch) + w / 2 * ahead, atol=5)
        assert np.cos(headings[k] - np.arctan2(*ahead[::-1])) > 0.99


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"predict__views": "all", "predict__window": 192},
        {"predict__window": 160, "predict__turn_windows": True, "data__scales": (0.8,)},
        {"data__fit": True, "data__tile": (288, 224)},
    ],
    ids=["seams", "mirrored views", "resampled", "turned to fit"],
)
def test_headings_point_at_the_front(keys, tmp_path):
    found = predict(paint(280, 230), **keys)
    assert_facing(found.quads, found.headings)
    np.testing.assert_array_equal(found[[2, 0]].headings, found.headings[[2, 0]])
    scene = Scene("a", tmp_path / "a.png", 280, 230, None)
    (written,), _ = read_results({0: write_results(tmp_path, {"a": found}, ["ship"])[0]}, 1, [scene])
    np.testing.assert_allclose(written.quads, found.quads, atol=0.01)


def test_headings_are_in_the_images_own_pixels_and_none_without_the_key(tmp_path):
    pixels = paint(280, 230).repeat(2, axis=1)
    found = predict(
        save_geotiff(tmp_path / "a.tif", Affine(0.5, 0, 5e5, 0, -1, 5e6), pixels=pixels), data__resolution=1.0
    )
    assert_facing(found.quads, found.headings, stretch=(2, 1))
    assert predict(np.zeros((9, 9), np.uint8)).headings.shape == (0,)
    assert predict(paint(280, 230), data__heading=False).headings is None


def test_a_class_without_a_front_does_not_seem_to_have_one():
    found = predict(paint(280, 230), data__heading_classes=("plane",))
    assert len(found) == len(BOXES) and not found.has_front.any()
    edges = (found.quads + np.roll(found.quads, -1, axis=1)) / 2 - found.quads.mean(1, keepdims=True)
    assert (np.argmin(edges[..., 1] / np.linalg.norm(edges, axis=-1), axis=1) == 0).all()  # The first faces up.


def test_fronts_reach_the_report_from_another_process(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluate_split, "gather", lambda own: hosts._unpack(hosts._pack(own)))
    config = make_config(data__heading=True, data__heading_classes=("ship",))
    scene = Scene("a", save(tmp_path / "a.png", paint(280, 230)), 280, 230, None)
    (found,) = evaluate_split.predict_scenes(Detector(config, None, network=Facing(config)), [scene])
    assert found.has_front.all()
    assert_facing(found.quads, found.headings)


def test_views_vote_on_the_front():
    quad = corners(BOXES[0])
    views = [
        Predictions(np.roll(quad, turn, 0)[None], np.array([score]), np.zeros(1, int))
        for turn, score in [(2, 0.9), (0, 0.6), (0, 0.6)]
    ]
    np.testing.assert_allclose(average_views(views).quads[0], quad)


def test_selection_gives_each_detection_its_own_rows_heading():
    boxes = np.array([[[100.0 * row, 0, 9, 4, 0]] for row in range(4)])
    scores = np.array([[0.2, 0], [0, 0.9], [0, 0], [0.5, 0.7]])
    found = jax.jit(detect, static_argnums=1)(
        Candidates(boxes, scores, headings=np.arange(4.0)), Selection(0.05, 0.5, 6, 4)
    )
    assert found.headings.tolist() == [1, 3, 3, 0]


@pytest.mark.parametrize("spec", [TileSpec((128, 128), 48, (0.5, 1.0)), TileSpec((288, 224), fit=True)])
def test_training_tiles_keep_the_front_edge_first(tmp_path, spec):
    objects = Objects(np.array(list(map(corners, BOXES))), ("ship",) * 4, np.zeros(4, bool))
    tiles = plan_tiles([Scene("a", save(tmp_path / "a.png", paint(280, 230)), 280, 230, objects)], ["ship"], spec).tiles
    for tile, pixels in zip(tiles, cut_tiles(tiles, Radiometry()), strict=True):
        y, x = np.indices(pixels.shape[:2]) + 0.5
        for quad in tile.quads:
            heading = greener_way(pixels, shapely.contains_xy(shapely.Polygon(quad).buffer(-1), x, y))
            assert np.cos(heading - np.arctan2(*(quad[:2].mean(0) - quad.mean(0))[::-1])) > 0.99
