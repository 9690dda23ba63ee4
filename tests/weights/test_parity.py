"""The same weights give MMRotate's answers, and train as they do there."""

import pytest

from benchmarks.parity import measure
from benchmarks.parity.cases import NARROW, seeded_tiles
from tests.weights.recordings import imported, recording

# This coder's deltas are in other units than ours, so only the boxes that they decode to can be equal.
OTHER_CODER = "retinanet_hbb_le135"


@pytest.mark.parametrize("name", NARROW)
def test_levels_heads_and_detections(name):
    errors, detections = measure.compare_outputs(*imported(name), seeded_tiles(), recording(name), NARROW[name])
    errors = {key: error for key, error in errors.items() if name != OTHER_CODER or "deltas" not in key}
    assert len(errors) >= 10 and max(errors.values()) < 1e-4, errors
    twins = measure.has_twin(recording(name)["detections"], detections)
    assert len(twins) == 20 and twins.mean() >= 0.95


@pytest.mark.parametrize("name", ["redet_hrsc", "retinanet", OTHER_CODER])
def test_anchor_labels_and_targets(name):
    found = measure.compare_anchors(*imported(name), seeded_tiles(), recording(name))
    assert found["positive"] > 30 and found["different"] == 0
    assert found["targets"] < 1e-5 or name == OTHER_CODER


@pytest.mark.parametrize("name", ["redet_hrsc", "roi_transformer", "retinanet"])
def test_three_training_steps(name):
    config, before = imported(name)
    losses, after = measure.trainer(config, before, seeded_tiles(), recording(name))()
    assert max(max(errors) for errors in losses.values()) < 1e-4, losses
    updates = measure.projected_update_errors(config, before, after, recording(name))
    assert max(updates.values()) < 1e-3, updates
