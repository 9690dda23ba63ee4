"""The real commands on the real model, at its smallest."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from jaxrot.checkpoints.saved_steps import restore_variables
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.cli import main
from tests.training.comparing import final_state, losses
from tests.training.launch import ROOT, launch, launch_pair

TINY = f"--config={ROOT / 'tests/fixtures/tiny.py'}"
SCENES = "--config.data.generated_scenes=13"  # Three are for validation, which two hosts cannot share evenly.


def succeeded(*results):
    for result in results:
        assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    return results[0]


def call(*words):
    """Runs a command in this process, which saves the imports."""
    assert main([str(word) for word in words]) == 0


def read_metrics(folder):
    return json.loads((folder / "metrics.json").read_bytes())


def figures(folder):
    metrics = read_metrics(folder)
    per_class = {name: scores["ap50"] for name, scores in metrics["per_class"].items() if scores["ap50"] is not None}
    return {name: metrics[name] for name in ("ap50", "ap75", "map")} | per_class


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Three steps of training. They find nothing, so some of the model's own detections become `val`'s labels."""
    folder = tmp_path_factory.mktemp("end-to-end")
    data, workdir, found = folder / "data", Workdir(folder / "run"), folder / "found"
    trained = succeeded(launch([TINY, SCENES, f"--data={data}", f"--workdir={workdir.path}"]))
    workdir = Workdir(shutil.move(workdir.path, folder / "moved"))  # A work directory can be moved.
    call("predict", f"--workdir={workdir.path}", f"--out={found}", data / "val/images")

    labels = {path.stem: [] for path in (data / "val/labelTxt").iterdir()}
    for path in found.glob("Task1_*.txt"):
        for line in path.read_text().splitlines()[::2]:
            scene, _, *corners = line.split()
            labels[scene].append(" ".join([*corners, path.stem.removeprefix("Task1_"), "0\n"]))
    for scene, lines in labels.items():
        (data / f"val/labelTxt/{scene}.txt").write_text("".join(lines))

    scores = folder / "scores"
    call("evaluate", f"--workdir={workdir.path}", f"--data={data}", f"--out={scores}")
    assert 0.2 < figures(scores)["ap50"] < 1
    return SimpleNamespace(data=data, workdir=workdir, found=found, trained=trained, scores=scores)


def test_train_fills_the_work_directory(run):
    config = run.workdir.read_config()
    assert config.data.classes == ("boat", "house", "pool", "truck")
    assert list(losses(run.workdir)) == [1, 2, 3] and np.isfinite(list(losses(run.workdir).values())).all()
    assert run.workdir.steps() == [3] and run.workdir.best_step() == 3
    assert len(run.workdir.trained_on()) == 10
    assert "<html" in run.workdir.report.read_text()
    assert "AP50" in run.trained.stdout
    metrics = read_metrics(run.workdir.path)
    assert (metrics["protocol"], metrics["step"], metrics["trained_on_scenes"]) == ("dota-v1.0", 3, 0)
    written = [
        sorted(map(Path.read_text, folder.glob("detections-val/*"))) for folder in (run.workdir.path, run.scores)
    ]
    assert written[0] == written[1] and any(written[0])  # by `train` and by `evaluate`
    assert {path.name for path in run.data.glob("*/*")} == {"images", "labelTxt"}


def test_score_on_predicts_files_gives_evaluates_figures(run, tmp_path):
    call("score", f"--labels={run.data}/val/labelTxt", f"--detections={run.found}", f"--out={tmp_path}")
    assert figures(tmp_path) == pytest.approx(figures(run.scores), abs=5e-3)  # The files round their scores.
    assert len(list(run.found.glob("*.png"))) == 3


def test_four_devices_give_the_same_figures(run, tmp_path):
    words = ["evaluate", f"--workdir={run.workdir.path}", f"--data={run.data}", f"--out={tmp_path}", "--step=best"]
    succeeded(launch(words, devices=4))
    assert figures(tmp_path) == pytest.approx(figures(run.scores), abs=1e-6)


def test_two_processes_of_two_devices_train_and_evaluate_as_one_device_does(run, tmp_path):
    shared = Workdir(tmp_path / "run")
    pair = launch_pair([TINY, SCENES, f"--data={run.data}", f"--workdir={shared.path}"])
    assert "on 4 CPU device(s)" in succeeded(*pair).stderr
    assert losses(shared) == pytest.approx(losses(run.workdir), rel=1e-4)
    found, expected = final_state(shared), final_state(run.workdir)
    for part in expected:  # The momentum is a sum of the three gradients, so it does not hide behind a small rate.
        a, b = (np.concatenate([x.ravel() for x in jax.tree.leaves(state[part])]) for state in (found, expected))
        assert np.linalg.norm(a - b) < (1e-3 if part == "optimizer" else 1e-5) * np.linalg.norm(b), part

    assert "AP50" in pair[0].stdout and "AP50" not in pair[1].stdout
    call("evaluate", f"--workdir={shared.path}", f"--data={run.data}", f"--out={tmp_path}")
    assert figures(shared.path) == pytest.approx(figures(tmp_path), abs=1e-6) and figures(tmp_path)["ap50"] > 0.2


def test_a_sweep_trains_what_train_does_and_another_seed_differs(run, tmp_path, capsys):
    shutil.copy(ROOT / "tests/fixtures/tiny.py", tmp_path / "base.py")  # found beside the sweep's file
    (tmp_path / "sweep.py").write_text(
        "from jaxrot.sweep import Row, Sweep\n"
        "def get_sweep():\n"
        "    return Sweep('Tiny', 'base.py', [Row('Tiny')], seeds=(1, 0))\n"
    )
    call("sweep", f"--config={tmp_path}/sweep.py", SCENES, f"--data={run.data}", f"--workdir={tmp_path}/runs")
    same, other = (Workdir(tmp_path / f"runs/tiny/seed-{seed}") for seed in (0, 1))
    assert losses(same) == pytest.approx(losses(run.workdir), rel=1e-4) and losses(other) != losses(same)
    aps = [100 * figures(folder)["ap50"] for folder in (run.scores, other.path)]
    assert f"2 of 2 | {np.mean(aps):.1f} ± {np.std(aps, ddof=1):.1f}" in capsys.readouterr().out


def test_fine_tuning_an_export_on_other_classes(run, tmp_path):
    """As many classes under other names, and a config whose anchors and ImageNet weights must not be used."""
    data, export, workdir = tmp_path / "data", tmp_path / "export", Workdir(tmp_path / "run")
    shutil.copytree(run.data, data)
    (data / "train/images/scene0000.png").unlink()  # The weights have still seen it.
    (data / "train/labelTxt/scene0000.txt").unlink()
    for path in data.glob("*/labelTxt/*"):
        path.write_text(path.read_text().replace("boat", "barge"))
    call("export", f"--workdir={run.workdir.path}", f"--out={export}")
    config = tmp_path / "other.py"
    config.write_text(
        "from tests.fixtures import tiny\n"
        "def get_config():\n"
        "    config = tiny.get_config()\n"
        "    config.model.rpn.ratios = ()\n"
        "    config.model.backbone.weights = 'absent.pth'\n"
        "    config.train.learning_rate = 1e-20\n"
        "    return config\n"
    )
    words = [f"--config={config}", f"--data={data}", f"--workdir={workdir.path}", f"--config.train.init_from={export}"]
    result = succeeded(launch(words))

    afresh = {f"head/stages_{layer}" for layer in ("0/classes", "1/classes", "1/boxes", "2/classes", "2/boxes")}
    assert f"afresh: {', '.join(sorted(afresh))}." in result.stderr
    before, after = (flatten_dict(restore_variables(source)[0]["params"]) for source in (run.workdir, workdir))
    assert {"/".join(path[:-1]) for path in before if not np.allclose(before[path], after[path], 0, 1e-12)} == afresh
    assert workdir.read_config().model.rpn.ratios == (0.5, 1.0, 2.0)
    assert workdir.read_config().data.classes[0] == "barge"
    assert workdir.trained_on() == run.workdir.trained_on()
