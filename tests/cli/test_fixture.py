"""Work directories that earlier releases wrote must open, predict as they did, and resume."""

import json
import shutil

import numpy as np
import PIL.Image
import pytest

import jaxrot
from data_pipeline.dataset.generated import generate_dataset
from data_pipeline.files import file_hash
from jaxrot.checkpoints.workdir import FORMAT_VERSION, Workdir
from tests.training.comparing import final_state
from tests.training.launch import ROOT, launch

pytestmark = pytest.mark.parametrize(
    "fixture",
    [ROOT / f"tests/fixtures/workdir-v{version}" for version in range(1, FORMAT_VERSION + 1)],
    ids=lambda path: path.name,
)


def test_it_is_small(fixture):
    assert 0 < sum(path.stat().st_size for path in fixture.rglob("*") if path.is_file()) < 400_000


def test_it_predicts_what_it_did(fixture):
    recorded = json.loads((fixture / "detections.json").read_bytes())
    detector = jaxrot.load(fixture, step="best", room=1)  # Its caps are so small that every tile fills them.
    found = detector.predict(fixture / "scene.png")[: len(recorded["scores"])]
    assert list(detector.classes) == recorded["classes"]
    assert found.labels.tolist() == recorded["labels"]
    np.testing.assert_allclose(found.scores, recorded["scores"], atol=1e-3)
    np.testing.assert_allclose(found.boxes, recorded["boxes"], atol=1e-2)


def test_its_full_tiles_give_what_larger_caps_give(fixture):
    caps = ["model.rpn.proposals=64", "model.rpn.candidates=64", "predict.candidates=128", "predict.max_detections=32"]
    scene = np.asarray(PIL.Image.open(fixture / "scene.png"))[:128, :128]  # one tile
    found, wanted = jaxrot.load(fixture, room=4).predict(scene), jaxrot.load(fixture, None, caps, room=1).predict(scene)
    np.testing.assert_allclose(found.boxes, wanted.boxes, atol=1e-3)


def test_it_resumes(fixture, tmp_path):
    workdir = Workdir(shutil.copytree(fixture, tmp_path / "run"))
    generate_dataset(tmp_path / "data", 3)
    # They are the fixture's first scenes, but another zlib may write them as other bytes.
    workdir.write_trained_on(map(file_hash, tmp_path.glob("data/train/images/*")))
    words = [f"--data={tmp_path / 'data'}", f"--workdir={workdir.path}"]
    result = launch([*words, "--config.train.steps=5"])
    assert result.returncode == 0 and "Resuming from step 3 of 5" in result.stderr, result.stderr

    assert [line["step"] for line in workdir.read_log()] == [1, 2, 3, 4, 5] and workdir.steps() == [3, 5]
    assert json.loads(workdir.metrics.read_bytes())["step"] == 5
    before, after = (final_state(run)["params"]["head"]["rpn"]["conv"]["kernel"] for run in (Workdir(fixture), workdir))
    assert 0 < np.linalg.norm(after - before) < 0.01 * np.linalg.norm(before)
