"""The same weights give MMRotate's answers, and train as they do there."""

import pytest

from benchmarks.parity import measure
from benchmarks.parity.cases import LATER, NARROW, seeded_tiles
from tests.weights.recordings import imported, recording

# Compiling is slow, so of 1.x's detectors only these are run: between them, they have each form of its anchors.
RUN = [name for name in NARROW if name not in LATER] + ["retinanet_1x", "s2anet_1x", "r3det_1x"]


@pytest.mark.parametrize("name", RUN)
def test_levels_and_detections(name):
    error, twins = measure.compare_outputs(*imported(name), seeded_tiles(), recording(name), NARROW[name])
    assert error < 1e-4 and len(twins) == 20 and twins.mean() >= 0.95


@pytest.mark.parametrize("name", [name for name, case in NARROW.items() if case.steps])
def test_training_steps(name):
    (config, before), case = imported(name), NARROW[name]
    losses, after = measure.trainer(config, before, seeded_tiles(), recording(name), case)()
    assert max(max(errors) for errors in losses.values()) < 1e-4, losses
    if all(case.terms.values()):  # Another loss gives another update.
        updates = measure.projected_update_errors(config, before, after, recording(name))
        assert max(updates.values()) < 1e-3, updates
