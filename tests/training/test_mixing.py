"""Mosaic and mixup, on tiles whose colours tell which tile, which object and which end of it a pixel is from."""

import jax
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.batch import Batch
from data_pipeline.errors import InputError
from data_pipeline.tiling import PAD_COLOUR
from jaxrot import geometry
from jaxrot.config.loading import load_config
from jaxrot.training.augmentation import Augmentation
from jaxrot.training.mixing import Mixing

EXTENTS = np.int32([[40, 48], [48, 64], [30, 64], [48, 40], [36, 36], [44, 56]])
QUAD = np.float32([[30, 12], [30, 20], [14, 20], [14, 12]])  # Its right end is the front.
MOVING = Augmentation((0.25,) * 3, rotate=0.5, zoom=0.2, heading=True)
STILL = Augmentation(heading=True)


def tiles():
    """Tile i is blue by 10 + 10 i. Its object, of class i, is red with a green front, and beside it lies a region."""
    images = np.full((len(EXTENTS), 48, 64, 3), PAD_COLOUR, np.uint8)
    for i, (height, width) in enumerate(EXTENTS):
        images[i, :height, :width] = 0, 0, 10 + 10 * i
        images[i, 12:20, 14:30, 0] = images[i, 12:20, 24:30, 1] = 255
        images[i, 23:29, 14:30] = PAD_COLOUR
    labels = np.arange(len(EXTENTS), dtype=np.int32)
    quads, valid = np.tile(QUAD, (len(labels), 2, 1, 1)), np.tile([False, True], (len(labels), 1))
    return Batch(images, EXTENTS, quads, np.column_stack([labels, labels]), valid, labels)


@jax.jit(static_argnums=(0, 1))
def run(mixing, augmentation, seed, progress=0.0):
    return mixing(augmentation, jax.random.key(seed), tiles(), progress)


@pytest.mark.parametrize("augmentation", [MOVING, Augmentation(crop=32, shift=0.3, heading=True)])
@given(seed=st.integers(0, 1000))
def test_objects_fronts_and_regions_stay_on_their_pixels(augmentation, seed):
    images, _, targets = jax.device_get(run(Mixing(mosaic=1.0, until=0.9), augmentation, seed))
    quads, (y, x) = np.asarray(geometry.box_to_quad(targets.boxes)), np.indices(images.shape[1:3]) + 0.5
    for i, slot in np.argwhere(targets.valid):
        inside = shapely.contains_xy(shapely.Polygon(quads[i, slot]).buffer(-1), x, y)
        assert (images[i][inside][:, 0] > 254).all()
        np.testing.assert_allclose(images[i][inside][:, 2], 10 + 10 * targets.labels[i, slot], atol=0.01)
        box, heading = targets.boxes[i, slot], targets.headings[i, slot]
        ahead = ((x - box[0]) * np.cos(heading) + (y - box[1]) * np.sin(heading)) / box[2]
        assert (images[i][inside & (ahead > 0.22)][:, 1] > 254).all()
        assert (images[i][inside & (ahead < 0)][:, 1] < 1).all()
        if augmentation.crop:  # It does not turn, so the region lies below.
            region = (np.abs(x - box[0]) < 7) & (np.abs(y - box[1] - 10) < 2)
            assert (np.abs(images[i][region] - PAD_COLOUR) < 0.01).all()


def test_four_tiles_meet_without_padding_between_them():
    images, extents, targets = jax.device_get(run(Mixing(mosaic=1.0), STILL, 0))
    assert (extents == (48, 64)).all() and targets.valid.sum() >= 3
    for i, image in enumerate(images):
        blue = np.where(image[..., 0] == 0, np.round(image[..., 2], 2), 0)
        own, right, below, across = (np.argwhere(blue == 10 + 10 * ((i + k) % 6)) for k in range(4))
        if min(map(len, (own, right, below, across))):
            np.testing.assert_array_equal(across.min(axis=0) - own.max(axis=0), 2)  # One pixel between is a blend.
            assert right[:, 1].min() == across[:, 1].min() and below[:, 0].min() == across[:, 0].min()
            return
    pytest.fail("No image shows all four.")


def test_mixup_averages_two_images_and_keeps_the_objects_of_both():
    images, extents, targets = jax.device_get(run(Mixing(mixup=1.0), STILL, 0))
    np.testing.assert_array_equal(images[1], tiles().images[[1, 4]].mean(axis=0))
    assert extents[2].tolist() == [44, 64]
    assert targets.labels[1][targets.valid[1]].tolist() == [1, 4]


def test_the_run_ends_on_plain_tiles():
    images, extents, targets = jax.device_get(run(Mixing(1.0, 1.0, until=0.9), MOVING, 3, 0.95))
    wanted = jax.device_get(jax.jit(MOVING.__call__)(jax.random.key(3), tiles()))
    np.testing.assert_allclose(images, wanted[0], atol=0.02)
    np.testing.assert_array_equal(extents, wanted[1])
    np.testing.assert_allclose(targets.boxes[targets.valid], wanted[2].boxes[wanted[2].valid], atol=1e-4)


def test_mixup_needs_two_tiles():
    with pytest.raises(InputError, match=r"train\.batch_size is 2 or more"):
        load_config("retinanet", ["augment.mixup=0.5", "train.batch_size=1"])
