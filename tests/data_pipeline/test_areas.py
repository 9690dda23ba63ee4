"""What is done with a scene's area and ignored regions: in tiles, in scores, and in the split by blocks."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline.areas import confine, rasterise, training_record, unlabelled, was_seen, without_ignored
from data_pipeline.dataset.blocks import split_by_blocks
from data_pipeline.images import Radiometry
from data_pipeline.labels.objects import Objects
from data_pipeline.scene import Scene
from data_pipeline.tiles import cut_tiles, plan_tiles
from data_pipeline.tiles.store import _key
from data_pipeline.tiling import PAD_COLOUR, TileSpec
from jaxrot.evaluation.matching import judged
from jaxrot.inference.predictions import Predictions
from tests.data_pipeline import writers as w

WHITE = (255, 255, 255)


def cars(*boxes):
    quads = np.array([w.corners(box) for box in boxes]).reshape(-1, 4, 2)
    return Objects(quads, ("car",) * len(boxes), np.zeros(len(boxes), bool), tuple(range(len(boxes))))


def shape(box):
    return shapely.Polygon(w.corners(box))


@pytest.fixture(scope="module")
def white(tmp_path_factory):
    """200 × 300 pixels of half a metre."""
    path = w.raster(tmp_path_factory.mktemp("white") / "a.tif", np.full((3, 300, 200), 255, np.uint8))
    return Scene("a", path, 200, 300, None)


INSIDE, CROSSING, FOREIGN, FAR = (
    (40, 40, 30, 12, 0.5),
    (95, 90, 40, 14, 0.2),
    (105, 140, 40, 14, 0),
    (170, 250, 20, 9, 1),
)
AREA = shapely.Polygon([(0, 0), (100, 0), (100, 200), (0, 260)], [[(20, 120), (60, 120), (40, 170)]])
CLOUD = shapely.Point(70, 20).buffer(12)


@pytest.fixture(scope="module")
def half(white):
    return confine(replace(white, objects=cars(INSIDE, CROSSING, FOREIGN, FAR), ignored=(CLOUD,)), AREA)


@pytest.mark.parametrize(
    "spec",
    [
        TileSpec((96, 96), 32),
        TileSpec((96, 96), 32, (0.7,)),
        TileSpec((160, 224), fit=True),
        TileSpec((96, 96), 32, resolution=0.4),
    ],
)
def test_tiles_show_the_labelled_ground_and_nothing_else(half, spec):
    labelled = (AREA - CLOUD - shape(FOREIGN)) | shape(CROSSING)
    tiles = plan_tiles([half], ["car"], spec, empty_share=1).tiles
    assert half.objects.lines == (0, 1) and sum(len(tile.labels) for tile in tiles) >= 2
    for tile, pixels in zip(tiles, cut_tiles(tiles, Radiometry()), strict=True):
        centres = np.moveaxis(np.indices(pixels.shape[:2])[::-1], 0, -1) + 0.5
        x, y = np.moveaxis(tile.window.to_scene(centres) * half.width / tile.scene.width, -1, 0)
        assert (pixels[~shapely.contains_xy(labelled.buffer(0.3), x, y)] == PAD_COLOUR).all()
        is_clear = shapely.contains_xy(labelled.buffer(-2.5), x, y)
        assert is_clear.any() and (pixels[is_clear] == WHITE).all()


def test_the_store_follows_the_area(half):
    smaller = confine(half, shapely.box(5, 0, 200, 300))
    keys = {_key(plan_tiles([scene], ["car"], TileSpec((320, 320))), Radiometry()) for scene in (half, smaller)}
    assert len(keys) == 2


def test_an_island_in_a_hole_is_drawn():
    ring = shapely.box(0, 0, 30, 30) - shapely.box(5, 5, 25, 25)
    mask = rasterise(shapely.MultiPolygon([shapely.box(12, 12, 18, 18), ring]), 30, 30)
    assert mask[15, [2, 8, 15]].tolist() == [True, False, True]


def judged_of(scene, *boxes):
    found = Predictions(cars(*boxes).quads, np.ones(len(boxes)), np.arange(len(boxes)))
    return [boxes[k] for k in judged(scene, found).labels]


def test_only_detections_on_labelled_ground_are_scored(half):
    nudged, false = (101, 91, 40, 14, 0.2), (20, 200, 9, 9, 0)  # The first's centre has left the area.
    excused = [(99, 140, 40, 14, 0), FAR, (70, 20, 9, 9, 0), (40, 135, 9, 9, 0)]
    assert judged_of(half, INSIDE, nudged, false, *excused) == [INSIDE, nudged, false]


def test_a_ship_and_the_harbour_that_it_lies_in_may_be_on_either_side(white):
    harbour, ship, other = (90, 100, 120, 40, 0), (120, 100, 20, 8, 0), (60, 100, 20, 8, 0)
    scene = replace(white, objects=cars(harbour, ship, other))
    west, east = confine(scene, shapely.box(0, 0, 100, 300)), confine(scene, shapely.box(100, 0, 200, 300))
    assert judged_of(west, harbour, ship, other) == [harbour, other]
    assert judged_of(east, harbour, ship, other) == [ship]
    assert unlabelled(west).covers(shape(ship)) and not unlabelled(west).contains(shapely.Point(140, 100))


def test_an_object_is_ignored_with_most_of_its_ground(white):
    regions = (shapely.box(0, 0, 45, 60), shapely.box(93, 88, 97, 92))
    scene = without_ignored(replace(white, objects=cars(INSIDE, CROSSING), ignored=regions))
    assert scene.objects.lines == (1,) and judged_of(scene, INSIDE, CROSSING) == [CROSSING]


def scattered(white, seed, count):
    boxes = np.random.default_rng(seed).uniform((0, 0, 20, 8, 0), (3000, 2000, 120, 30, 3), (count, 5))
    boxes[:20, :2] = np.ceil(boxes[:20, :2] / 256).clip(1, 7) * 256  # on the blocks' corners
    return replace(white, width=3000, height=2000, objects=cars(*boxes))


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_blocks_share_no_object_and_none_changes_sides_as_labels_are_added(white, seed):
    scene = scattered(white, seed, 300)
    train, val = split_by_blocks(scene)
    assert sorted(train.objects.lines + val.objects.lines) == list(range(300)) and 35 < len(val.objects) < 90
    assert (train.area & val.area).area == 0 and (train.area | val.area).area == 3000 * 2000
    shown = shapely.union_all(shapely.polygons(val.objects.quads)) - unlabelled(train)
    assert (shown - shapely.union_all(shapely.polygons(train.objects.quads))).area < 1e-3

    earlier = split_by_blocks(confine(scene, shapely.box(0, 0, 1400, 2000)))
    assert set(earlier[0].objects.lines) < set(train.objects.lines)
    assert set(earlier[1].objects.lines) < set(val.objects.lines)


def test_ground_that_was_trained_on_is_never_val_and_a_run_keeps_its_split(white):
    scene = scattered(white, 0, 300)
    usual = split_by_blocks(scene)[1]
    earlier = confine(scene, shapely.Point(900, 900).buffer(777.7))
    assert was_seen(usual, {training_record(earlier)}) and was_seen(usual, {training_record(scene)})

    train, val = split_by_blocks(scene, {training_record(earlier)})
    record = {training_record(earlier), training_record(train)}
    assert val.objects and (val.area & earlier.area).area < 300 and not was_seen(val, {training_record(train)})
    assert not was_seen(val, record)
    assert [part.area for part in split_by_blocks(scene, record)] == [train.area, val.area]


def test_a_few_labels_close_together_are_split_by_smaller_blocks(white):
    scene = replace(white, width=9000, height=9000, objects=cars(*((60 + 50 * k, 70, 20, 9, 0) for k in range(8))))
    assert all(part.objects for part in split_by_blocks(scene))
    assert split_by_blocks(replace(scene, objects=cars(INSIDE, CROSSING))) is None
