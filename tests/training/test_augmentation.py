import jax
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.batch import Batch
from data_pipeline.tiling import PAD_COLOUR
from jaxrot import geometry
from jaxrot.config.loading import load_config
from jaxrot.training.augmentation import Augmentation

COUNT = 64
QUAD = np.array([[14, 12], [30, 12], [30, 18], [14, 18]], np.float32)
run = jax.jit(lambda augmentation, seed, batch: augmentation(jax.random.key(seed), batch), static_argnums=0)


def batch(quad=QUAD, label=0, colour=(255, 0, 0)):
    """Copies of one coloured rectangle on black, in a 40 × 48 image that is padded to 48 × 64."""
    image = np.full((48, 64, 3), PAD_COLOUR, np.uint8)
    image[:40, :48] = 0
    image[12:18, 14:30] = colour
    one = Batch(image, np.array([40, 48]), quad[None], np.array([label]), np.array([True]), np.array(0))
    return jax.tree.map(lambda x: np.stack([x] * COUNT), one)


@pytest.mark.parametrize("crop", [0, 32])
@given(st.integers(0, 1000))
def test_boxes_stay_on_their_pixels(crop, seed):
    augmentation = Augmentation((0.25,) * 3, rotate=0.8, zoom=0.2, shift=0.05, crop=crop, focus=1.0)
    images, _, targets = jax.device_get(run(augmentation, seed, batch()))
    y, x = np.indices((crop or 48, crop or 64)) + 0.5
    for image, quad in zip(images[:8], np.asarray(geometry.box_to_quad(targets.boxes[:8, 0])), strict=True):
        red, polygon = np.where(image[..., 1] == 0, image[..., 0] / 255, 0), shapely.Polygon(quad)
        centre = np.average(x, weights=red), np.average(y, weights=red)
        np.testing.assert_allclose(centre, polygon.centroid.coords[0], atol=0.1)
        assert red[shapely.contains_xy(polygon.buffer(-1), x, y)].min() > 0.95
        assert red.sum() == pytest.approx(polygon.area, rel=0.04)


@pytest.mark.parametrize(
    ("flips", "axes"), [((1, 0, 0), (1,)), ((0, 1, 0), (0,)), ((0, 0, 1), (0, 1)), ((0, 0, 0), ())]
)
def test_flips_are_exact_and_leave_the_padding_in_place(flips, axes):
    images, _, targets = jax.device_get(run(Augmentation(flips), 0, batch()))
    wanted = batch().images[0]
    wanted[:40, :48] = np.flip(wanted[:40, :48], axes).copy()
    np.testing.assert_array_equal(images[0], wanted)
    centre = 26 if 1 in axes else 22, 25 if 0 in axes else 15
    np.testing.assert_allclose(targets.boxes[0, 0], [*centre, 16, 6, 0], atol=1e-4)


def test_headings_point_at_the_front_through_flips_and_turns():
    tiles = batch(np.roll(QUAD, -1, axis=0))  # The right end is the front.
    tiles.images[:, 12:18, 26:30] = 0, 255, 0
    images, _, targets = jax.device_get(run(Augmentation((0.25,) * 3, rotate=0.5, heading=True), 0, tiles))
    y, x = np.indices((48, 64)) + 0.5
    for image, box, heading in zip(images, targets.boxes[:, 0], targets.headings[:, 0], strict=True):
        green = np.where(image[..., 2] == 0, image[..., 1], 0)
        ahead = np.average(x, weights=green) - box[0], np.average(y, weights=green) - box[1]
        np.testing.assert_allclose(ahead, 6 * np.array([np.cos(heading), np.sin(heading)]), atol=0.3)
    assert run(Augmentation((0, 0, 0)), 0, batch())[2].headings is None


def test_a_crop_is_taken_around_any_real_object():
    quads = np.stack([QUAD * 0, QUAD, QUAD * 0, QUAD + 15] * COUNT).reshape(COUNT, 4, 4, 2)
    tiles = batch()._replace(quads=quads, labels=np.zeros((COUNT, 4), int), valid=quads.any(axis=(2, 3)))
    images, extents, targets = jax.device_get(run(Augmentation(crop=32, focus=1.0), 0, tiles))
    centred = np.isclose(targets.boxes[..., :2], 16).all(axis=-1)
    assert (extents == 32).all() and centred[:, [1, 3]].sum() == COUNT and centred[:, [1, 3]].sum(0).min() > COUNT / 4
    image = images[centred[:, 1]][0]  # That object's centre is at (22, 15), so the crop starts a row above the image.
    np.testing.assert_array_equal(image[1:], tiles.images[0, :31, 6:38])
    assert (image[0] == PAD_COLOUR).all()


@pytest.mark.parametrize(("focus", "valid"), [(0.0, True), (1.0, False)])
def test_other_crops_lie_anywhere_on_the_image(focus, valid):
    tiles = batch()._replace(valid=np.full((COUNT, 1), valid))
    _, _, targets = jax.device_get(run(Augmentation(crop=32, focus=focus), 0, tiles))
    corners = (22, 15) - targets.boxes[:, 0, :2]
    np.testing.assert_allclose([corners.min(0), corners.max(0)], [(1, 0.5), (15, 7.5)], atol=1)


@pytest.mark.parametrize(("label", "upright"), [(1, True), (0, False)])
def test_tiles_with_round_objects_turn_by_right_angles(label, upright):
    _, _, targets = run(Augmentation(rotate=1.0, upright_classes=(1,)), 0, batch(label=label))
    assert np.allclose(np.sin(2 * np.asarray(targets.boxes)[..., 4]), 0, atol=1e-4) == upright


@pytest.mark.parametrize(
    ("quad", "kept"),
    [(QUAD, True), (QUAD * [1, 1 / 3], True), (QUAD * [1, 0.3], False), (QUAD * 0, False), (QUAD + 28, False)],
)
def test_thin_objects_and_those_off_the_image_are_left_out(quad, kept):
    assert (np.asarray(run(Augmentation((0, 0, 0)), 0, batch(np.float32(quad)))[2].valid) == kept).all()


def test_greying_and_channel_swaps():
    images, _, _ = run(Augmentation(grey=0.3, swap_channels=0.7), 0, batch(colour=(200, 100, 0)))
    seen = {tuple(pixel) for pixel in np.round(np.asarray(images)[:, 15, 20] * 2) / 2}
    orders = {(200, 100, 0), (200, 0, 100), (100, 200, 0), (100, 0, 200), (0, 200, 100), (0, 100, 200)}
    assert seen == orders | {(118.5, 118.5, 118.5)}


def test_upright_classes_are_found_in_any_spelling():
    config, _ = load_config("redet", ["data.classes=ship,Storage Tank"])
    assert Augmentation.from_config(config).upright_classes == (1,)


def test_a_crop_that_is_kept_inside_shows_no_padding_and_keeps_its_boxes_on_their_pixels():
    settings = {"flips": (0.25,) * 3, "zoom": 0.2, "shift": 0.25, "crop": 32, "focus": 1.0}
    anywhere, _, _ = run(Augmentation(**settings), 0, batch())
    images, _, targets = jax.device_get(run(Augmentation(**settings, inside=True), 0, batch()))
    assert (anywhere[..., 1] > 0).mean() > 0.02 and not (images[..., 1] > 0).any()
    x, y = targets.boxes[:, 0, :2].astype(int).T
    assert targets.valid.all() and (images[np.arange(COUNT), y, x, 0] == 255).all() and np.ptp(x) > 4


@pytest.mark.parametrize(("balance", "share"), [(0.0, 1 / 8), (1.0, 1 / 2)])
def test_balanced_crops_take_each_class_of_a_tile_alike(balance, share):
    quads = np.stack([np.add(QUAD, (12, 16))] + [QUAD] * 7)
    tiles = batch()._replace(
        quads=np.stack([quads] * COUNT), labels=np.tile([1] + [0] * 7, (COUNT, 1)), valid=np.ones((COUNT, 8), bool)
    )
    centres = [
        run(Augmentation(crop=32, focus=1.0, balance=balance), seed, tiles)[2].boxes[:, 0, 0] for seed in range(8)
    ]
    assert np.isclose(centres, 16).mean() == pytest.approx(share, abs=0.05)
