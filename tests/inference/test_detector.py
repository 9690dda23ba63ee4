import json
import logging
import os
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_pipeline.errors import InputError
from jaxrot import geometry
from jaxrot.config.tiles import tile_spec
from jaxrot.inference.detector import Detector
from jaxrot.inference.windows import prediction_windows
from tests.inference.planted import (
    SLOTS,
    VARIABLES,
    Measurer,
    assert_found,
    make_config,
    make_detector,
    plant,
)

BOXES = [(30, 40, 36, 14, 0.5), (126, 60, 38, 12, -0.2), (82, 126, 34, 16, 1.2), (250, 170, 30, 14, -1.0)]
LABELS = [0, 1, 1, 0]
SCENE = plant(290, 200, BOXES, LABELS)


def test_boxes_are_le90_best_first_and_agree_with_the_corners():
    found = make_detector().predict(SCENE)
    assert_found(found, BOXES, LABELS, 0.93)
    assert (np.diff(found.scores) <= 0).all()
    np.testing.assert_allclose(sorted(found.boxes[:, 4]), sorted(box[4] for box in BOXES), atol=0.03)
    np.testing.assert_allclose(found.quads, geometry.box_to_quad(found.boxes), atol=1e-3)


@given(st.floats(25, 270), st.floats(25, 180), st.floats(-1.57, 1.57))
def test_an_object_smaller_than_the_overlap_is_found_once_and_whole_anywhere(x, y, angle):
    boxes = [(x, y, 42, 13, angle)]
    assert_found(make_detector().predict(plant(300, 210, boxes)), boxes, least_iou=0.85)


@given(st.floats(130, 270), st.floats(130, 270), st.floats(-1.57, 1.57), st.floats(70, 240))
def test_an_object_longer_than_the_overlap_is_put_together(x, y, angle, length):
    boxes = [(x, y, length, 20, angle)]
    assert_found(make_detector().predict(plant(400, 400, boxes)), boxes, least_iou=0.6)


def test_plain_nms_fails_where_the_seam_merge_does_not():
    boxes = [(135, 30, 40, 12, 0.0), (200, 90, 220, 16, 0.0)]
    scene = plant(400, 128, boxes)
    assert_found(make_detector().predict(scene), boxes, least_iou=0.99)
    with pytest.raises(AssertionError):
        assert_found(make_detector(predict__merge="nms").predict(scene), boxes, least_iou=0.5)


def test_a_row_of_touching_objects_across_seams_stays_apart():
    boxes = [(30 + 14 * k, 124, 13, 36, 0.0) for k in range(18)]
    assert_found(make_detector().predict(plant(300, 210, boxes)), boxes, least_iou=0.85)


def test_shifting_the_scene_by_half_a_tile_moves_the_boxes_with_it():
    detector = make_detector()
    before, after = detector.predict(SCENE), detector.predict(np.pad(SCENE, ((64, 0), (64, 0), (0, 0))))
    np.testing.assert_allclose(np.sort(after.boxes[:, :2] - 64, 0), np.sort(before.boxes[:, :2], 0), atol=0.01)


@pytest.mark.parametrize("tile", [(128, 128), (96, 160)])
@pytest.mark.parametrize("views", ["flips", "turns", "all"])
def test_views_agree_on_every_object(views, tile):
    found = make_detector(predict__views=views, data__tile=tile).predict(SCENE)
    assert_found(found, BOXES, LABELS, 0.93)
    assert (found.scores > 0.89).all()  # a view that came back in the wrong place would lower the mean


@pytest.mark.parametrize("keys", [{"predict__zooms": (0.75, 1.0, 1.5)}, {"data__scales": (2.0,)}])
def test_other_scales_come_back_in_scene_pixels(keys):
    assert_found(make_detector(**keys).predict(SCENE), BOXES, LABELS)


@pytest.mark.parametrize("views", ["one", "all"])
@pytest.mark.parametrize("size", [(200, 120), (120, 200), (80, 80), (700, 300)])
def test_a_fitted_model_finds_objects_at_any_image_size(size, views):
    boxes = [(size[0] - 40, size[1] - 35, 50, 26, 0.4)]
    keys = {"data__fit": True, "data__tile": (96, 160), "data__scale_range": (0.7, 1.0), "predict__views": views}
    assert_found(make_detector(**keys).predict(plant(*size, boxes)), boxes)


@pytest.mark.parametrize(
    ("size", "scale", "cut"), [((200, 120), 0.8, False), ((80, 48), 1.0, False), ((1600, 960), 0.5, True)]
)
def test_fitting_keeps_to_the_trained_scales(size, scale, cut):
    config = make_config(data__fit=True, data__tile=(96, 160), data__scale_range=(0.5, 1.0))
    windows = prediction_windows(config, *size, tile_spec(config))
    assert (len(windows) > 1) == cut
    assert [window.scale for window in windows] == pytest.approx([scale] * len(windows))


def test_new_image_sizes_and_new_weights_compile_nothing(caplog):
    model = Measurer()
    detector = Detector(make_config(predict__tiles_per_device=3), VARIABLES, model=model)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        detector.predict(SCENE)
        assert "Compiling" in caplog.text
        caplog.clear()
        assert len(detector.predict(np.arange(6, dtype=np.uint8).reshape(1, 2, 3))) == 0
        assert_found(detector.predict(plant(333, 77, BOXES[:2])), BOXES[:2])
        weaker = detector.with_variables({"params": {"score": np.float32(0.5)}})
        assert weaker.predict(SCENE).scores.max() < 0.5 < detector.predict(SCENE).scores.min()
    assert "Compiling" not in caplog.text
    assert model.traces == 1


def test_small_scenes_share_batches_and_the_batch_size_changes_nothing(monkeypatch):
    scene = SCENE | (np.arange(290)[:, None] % 2).astype(np.uint8)  # faint stripes, so that no window is blank
    scenes = [scene[:100, :100], scene, scene[:128, 60:188], np.zeros((9, 9, 3), np.uint8), scene[::-1]]
    batched, sizes = make_detector(predict__tiles_per_device=4), []
    start = batched._network.start
    monkeypatch.setattr(batched._network, "start", lambda *batch: sizes.append(len(batch[0])) or start(*batch))
    for together, scene in zip(batched.predict_each(scenes), scenes, strict=True):
        alone = make_detector().predict(scene)
        np.testing.assert_allclose(together.quads, alone.quads, atol=1e-3)
        np.testing.assert_array_equal(together.labels, alone.labels)
    assert sizes == [4, 4, 4, 4, 2]


def test_three_devices_give_what_one_does():
    script = (
        "import jax, json; from tests.inference.test_detector import *; assert jax.device_count() == 3;"
        "print(json.dumps(make_detector().predict(SCENE).quads.tolist()))"
    )
    env = {**os.environ, "JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, check=True)
    np.testing.assert_allclose(json.loads(result.stdout), make_detector().predict(SCENE).quads, atol=1e-3)


def test_windows_without_data_do_not_reach_the_network(tmp_path, monkeypatch):
    pixels = np.zeros((600, 600, 4), np.uint8)
    pixels[:70, :70] = np.dstack([SCENE[:70, :70], np.full((70, 70), 255)])
    Image.fromarray(pixels).save(tmp_path / "corner.png")
    Image.fromarray(np.pad(SCENE, ((0, 0), (0, 0), (0, 1)))).save(tmp_path / "void.png")
    detector, calls = make_detector(), []
    start = detector._network.start
    monkeypatch.setattr(detector._network, "start", lambda *batch: calls.append(1) or start(*batch))
    assert_found(detector.predict(tmp_path / "corner.png"), BOXES[:1])
    assert detector.predict(str(tmp_path / "void.png")).boxes.shape == (0, 5)
    assert_found(detector.predict(pixels[..., :3]), BOXES[:1])  # black, and not declared to be nodata
    assert len(calls) == 2


@pytest.mark.parametrize("tiles_per_device", [1, 5])
def test_a_full_tile_is_run_again_with_more_room_and_reported_only_past_the_limit(
    tiles_per_device, caplog, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("jaxrot"), "propagate", True)
    crowd = [(12 + 20 * (k % 6), 12 + 20 * (k // 6), 12, 6, 0.0) for k in range(SLOTS)]
    config, counts = make_config(predict__tiles_per_device=tiles_per_device), (2, SLOTS, 1, 7, SLOTS)
    detector = Detector(config, VARIABLES, model=Measurer(cap=2))
    for count, found in zip(counts, detector.predict_each(plant(128, 128, crowd[:n]) for n in counts), strict=True):
        assert_found(found, crowd[:count])
        assert found.capped_tiles == 0

    config.predict.room = 4
    found = detector.predict(plant(128, 128, crowd))
    assert (len(found), found.capped_tiles) == (8, 1) and "predict.room" in caplog.text


@pytest.mark.parametrize("image", [SCENE.astype(np.float32), SCENE[0, 0], "missing.png", [[1]], None])
def test_a_bad_image_is_refused(image):
    with pytest.raises(InputError):
        make_detector().predict(image)


def test_leaving_the_loop_early_stops_the_reader():
    results = make_detector().predict_each(SCENE for _ in iter(int, 1))
    assert_found(next(results), BOXES, LABELS)
    results.close()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("jaxrot-reader")]
