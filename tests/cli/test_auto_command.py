"""`train --data=DIR` from a folder of labels to a detector whose trained weights turn with the image."""

import numpy as np
import PIL.Image
import pytest

import jaxrot
from data_pipeline.dataset.generated import generate_dataset
from tests.cli.painted import call, read_metrics

pytestmark = pytest.mark.usefixtures("optimised")

NARROW = (
    "train.steps=250 train.validate_every=0 data.heading=True model.backbone.widths=24,48 model.pyramid.channels=32 "
    "model.exact.stages=1 model.exact.hidden=64 model.exact.pool=3 augment.crop=64 train.batch_size=12 "
    "predict.window_shapes=1 predict.window=256 predict.room=1"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, optimised):
    folder = tmp_path_factory.mktemp("auto")
    generate_dataset(folder / "data", 30, heading=True)
    call("train", f"--data={folder}/data", f"--workdir={folder}/run", *(f"--config.{key}" for key in NARROW.split()))
    return folder


def test_it_learns_objects_and_their_headings_in_scenes_that_it_has_not_seen(folder):
    metrics = read_metrics(folder / "run")
    assert metrics["ap50"] > 0.85 and metrics["heading_within_30"] > 0.9, metrics["per_class"]


def test_its_detections_turn_with_images_of_any_size(folder):
    detector = jaxrot.load(folder / "run")
    scenes = [np.asarray(PIL.Image.open(path))[-256:, -256:] for path in sorted(folder.glob("data/val/images/*"))]
    mosaic = np.vstack([np.hstack(scenes[:2]), np.hstack(scenes[2:4])])
    for side in (256, 301, 510):  # Square, so that no window is turned back.
        found, turned = (detector.predict(image) for image in (mosaic[:side, :side], np.rot90(mosaic[:side, :side])))
        found = found[found.scores > 0.3]
        wanted = np.stack([found.quads[..., 1], side - found.quads[..., 0]], -1)
        apart = np.abs(wanted[:, None, :, None] - turned.quads[:, None]).max(-1)  # [found, turned, corner, corner]
        errors = apart.min(-1).max(-1)
        assert errors.min(1).max() < 0.01
        has_front = np.isin(np.take(detector.classes, found.labels), detector.config.data.heading_classes)
        assert has_front.any() and apart[has_front, errors.argmin(1)[has_front], 0, 0].max() < 0.01
        np.testing.assert_allclose(turned.scores[errors.argmin(1)], found.scores, atol=1e-4)
