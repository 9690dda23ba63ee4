"""The sample of tiles that a run is scored on as it goes: when, how many, and with what result."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.dataset import Scene
from data_pipeline.labels.objects import NO_OBJECTS, Objects
from jaxrot.evaluation.protocols import find_protocol
from jaxrot.training.tile_sample import TileSample
from jaxrot.training.validation import plan_sample
from tests.inference.planted import CLASSES, corners, make_config, make_detector, plant
from tests.inference.predicting import save

PROTOCOL = find_protocol("dota-v1.0")
# The second and the fourth cross the edges of windows that hold others whole.
BOXES = [(30, 40, 36, 14, 0.5), (126, 60, 38, 12, -0.2), (250, 170, 30, 14, -1.0), (166, 120, 30, 14, 0.3)]
LABELS = [0, 1, 0, 0]


@given(st.integers(60, 29_000), st.sampled_from([4, 16]), st.sampled_from([1, 50, 333]), st.sampled_from([0, 96]))
def test_a_run_samples_three_times_for_a_small_share_of_its_pixels(steps, batch, log_every, crop):
    config = make_config(train__batch_size=batch, train__log_every=log_every, augment__crop=crop)
    when, tiles = plan_sample(config, steps)
    assert len(when) >= 2 + (steps < 10_000) and when[0] > 0 and when[-1] < steps
    assert 0 < len(when) * tiles * 128**2 < 0.05 * steps * batch * (crop or 128) ** 2
    assert steps < 4 * log_every or not any(step % log_every for step in when)


@pytest.mark.parametrize(("steps", "every"), [(3, 10_000), (1000, 0), (1000, 250)])
def test_no_sample_where_it_is_too_dear_unwanted_or_needless(steps, every):
    assert plan_sample(make_config(train__validate_every=every), steps) == ([], 0)


@pytest.fixture
def scene(tmp_path):
    objects = Objects(np.array(list(map(corners, BOXES))), tuple(CLASSES[k] for k in LABELS), np.zeros(4, bool))
    return Scene("a", save(tmp_path / "a.png", plant(290, 200, BOXES, LABELS)), 290, 200, objects)


@pytest.mark.parametrize("keys", [{}, {"data__scales": (0.75, 1.5)}, {"data__fit": True, "data__tile": (320, 256)}])
def test_a_perfect_detector_scores_one_though_it_ranks_cut_objects_first(scene, keys):
    detector = make_detector(**keys)
    metrics = TileSample(detector.config, [scene], 99).score(detector, PROTOCOL)
    assert metrics["ap50"] == 1 and metrics["objects"] >= len(BOXES)


def test_with_large_windows_the_sample_needs_no_program_of_its_own(scene):
    detector = make_detector(predict__window=320)
    detector.predict(scene.image)
    traces = len(detector._network._programs)
    assert TileSample(detector.config, [scene], 1, detector.shapes).score(detector, PROTOCOL)["ap50"] == 1
    assert len(detector._network._programs) == traces


def test_wrong_detections_count(scene):
    detector, names = make_detector(), ("plane", "ship", "plane", "plane")
    swapped = replace(scene, objects=replace(scene.objects, names=names))
    assert TileSample(detector.config, [swapped], 99).score(detector, PROTOCOL)["ap50"] == 0


def test_the_sample_has_its_size_and_only_tiles_with_objects(scene):
    detector, empty = make_detector(), replace(scene, objects=NO_OBJECTS)
    first, second = (TileSample(detector.config, [empty, scene], 2) for _ in range(2))
    assert len(first) == 2 and first.score(detector, PROTOCOL) == second.score(detector, PROTOCOL)
    assert TileSample(detector.config, [empty], 2).score(detector, PROTOCOL) is None
