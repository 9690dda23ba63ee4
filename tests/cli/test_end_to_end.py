"""The real commands on small real models, which must learn painted scenes.

What runs in this process is compiled with XLA's optimisations, and what it starts is compiled without.
"""

import shutil
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from jaxrot.checkpoints.saved_steps import restore_variables
from jaxrot.checkpoints.workdir import Workdir
from tests.cli.painted import call, paint, read_metrics
from tests.training.comparing import final_state, losses
from tests.training.launch import ROOT, launch, launch_pair

pytestmark = pytest.mark.usefixtures("optimised")

LEARNER = ROOT / "tests/fixtures/learner.py"


def succeeded(*results):
    for result in results:
        assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    return results[0]


def figures(folder):
    metrics = read_metrics(folder)
    return {name: metrics[name] for name in ("ap50", "ap75", "map")} | {
        name: scores["map"] for name, scores in metrics["per_class"].items()
    }


def assert_same_detections(folder, other):
    """Those of two scorings, as a model that has learnt its scenes scores alike even with some of them wrong."""
    for name in ("boat", "truck"):
        found, wanted = (np.loadtxt(each / f"detections-val/Task1_{name}.txt", str) for each in (folder, other))
        assert len(wanted) >= 4 and found[:, 0].tolist() == wanted[:, 0].tolist()
        np.testing.assert_allclose(found[:, 1].astype(float), wanted[:, 1].astype(float), atol=2e-3)
        np.testing.assert_allclose(found[:, 2:].astype(float), wanted[:, 2:].astype(float), atol=0.11)
    assert figures(folder) == pytest.approx(figures(other), abs=1e-6)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return paint(tmp_path_factory.mktemp("painted"))


@pytest.fixture(scope="module")
def run(tmp_path_factory, data, optimised):
    """The cascade, trained from scratch and then evaluated."""
    folder = tmp_path_factory.mktemp("end-to-end")
    printed = call(f"--config={LEARNER}", f"--data={data}", f"--workdir={folder}/run")
    workdir = Workdir(shutil.move(folder / "run", folder / "moved"))  # A work directory can be moved.
    call("evaluate", f"--workdir={workdir.path}", f"--data={data}", f"--out={folder}/scores")
    return SimpleNamespace(workdir=workdir, printed=printed, scores=folder / "scores")


@pytest.fixture(scope="module")
def swept(tmp_path_factory, data, run):
    """Three more steps with each of two seeds, and the flags that ask for them."""
    folder = tmp_path_factory.mktemp("sweep")
    shutil.copy(LEARNER, folder / "base.py")  # found beside the sweep's file
    (folder / "sweep.py").write_text(
        "from jaxrot.sweep import Row, Sweep\n"
        "def get_sweep():\n"
        "    return Sweep('Tiny', 'base.py', [Row('Tiny')], seeds=(1, 0))\n"
    )
    changes = (f"init_from={run.workdir.path}", "steps=3", "log_every=1", "learning_rate=0.003")
    flags = [f"--data={data}", *(f"--config.train.{change}" for change in changes)]
    printed = call("sweep", f"--config={folder}/sweep.py", *flags, f"--workdir={folder}/runs")
    seeds = [Workdir(folder / f"runs/tiny/seed-{seed}") for seed in (0, 1)]
    return SimpleNamespace(flags=flags, printed=printed, seeds=seeds)


def test_the_cascade_learns_the_scenes(run):
    found = figures(run.scores)
    assert found["ap50"] > 0.95 and found["ap75"] > 0.8, found


def test_retinanet_learns_the_scenes(data, tmp_path):
    call(f"--config={LEARNER}:retinanet_constraint", f"--data={data}", f"--workdir={tmp_path}")
    found = figures(tmp_path)
    assert found["ap50"] > 0.95 and found["ap75"] > 0.8, found


def test_train_fills_the_work_directory(run, data):
    assert run.workdir.read_config().data.classes == ("boat", "truck")
    assert list(losses(run.workdir)) == [1, 50, 100, 150, 200]
    assert run.workdir.steps() == [200] and run.workdir.best_step() == 200
    assert len(run.workdir.trained_on()) == 4
    assert "<html" in run.workdir.report.read_text()
    assert "AP50" in run.printed
    metrics = read_metrics(run.workdir.path)
    assert (metrics["protocol"], metrics["step"], metrics["trained_on_scenes"]) == ("dota-v1.0", 200, 0)
    assert_same_detections(run.workdir.path, run.scores)  # by `train` and by `evaluate`
    assert {path.name for path in data.glob("*/*")} == {"images", "labelTxt"}


def test_score_on_predicts_files_gives_evaluates_figures(run, data, tmp_path):
    call("predict", f"--workdir={run.workdir.path}", f"--out={tmp_path}/found", data / "val/images")
    call("score", f"--labels={data}/val/labelTxt", f"--detections={tmp_path}/found", f"--out={tmp_path}/scores")
    # The files round their corners, which may take one box across one of the ten thresholds.
    assert figures(tmp_path / "scores") == pytest.approx(figures(run.scores), abs=0.05)
    for path in (run.scores / "detections-val").glob("Task1_*"):
        assert (tmp_path / "found" / path.name).read_text() == path.read_text()
    assert len(list(tmp_path.glob("found/*.png"))) == 3


def test_four_devices_give_the_same_detections(run, data, tmp_path):
    words = ["evaluate", f"--workdir={run.workdir.path}", f"--data={data}", f"--out={tmp_path}", "--step=best"]
    succeeded(launch(words, devices=4))
    assert_same_detections(tmp_path, run.scores)


def test_two_processes_of_two_devices_train_and_evaluate_as_a_sweep_on_one_device_does(swept, tmp_path):
    shared, alone = Workdir(tmp_path / "run"), swept.seeds[0]
    pair = launch_pair([f"--config={LEARNER}", *swept.flags, f"--workdir={shared.path}"])
    assert "on 4 CPU device(s)" in succeeded(*pair).stderr
    assert list(losses(alone)) == [1, 2, 3] and losses(shared) == pytest.approx(losses(alone), rel=1e-4)
    found, expected = final_state(shared), final_state(alone)
    for part in expected:  # The momentum is a sum of the three gradients, so a small learning rate cannot hide them.
        a, b = (np.concatenate([x.ravel() for x in jax.tree.leaves(state[part])]) for state in (found, expected))
        assert np.linalg.norm(a - b) < (1e-3 if part == "optimizer" else 1e-5) * np.linalg.norm(b), part

    assert "AP50" in pair[0].stdout and "AP50" not in pair[1].stdout
    assert_same_detections(shared.path, alone.path)


def test_a_sweeps_seeds_differ_and_its_table_has_their_mean(swept):
    assert losses(swept.seeds[0]) != losses(swept.seeds[1])
    for key in ("ap50", "map"):
        aps = [100 * figures(seed.path)[key] for seed in swept.seeds]
        assert f"| {np.mean(aps):.1f} ± {np.std(aps, ddof=1):.1f}" in swept.printed and min(aps) > 50
    assert "2 of 2" in swept.printed


def test_fine_tuning_an_export_on_other_classes(run, data, tmp_path, capsys):
    """As many classes under other names, and a config whose anchors and ImageNet weights must not be used."""
    data, export, workdir = shutil.copytree(data, tmp_path / "data"), tmp_path / "export", Workdir(tmp_path / "run")
    (data / "train/images/train0.png").unlink()  # The weights have still seen it.
    (data / "train/labelTxt/train0.txt").unlink()
    for path in data.glob("*/labelTxt/*"):
        path.write_text(path.read_text().replace("boat", "barge"))
    call("export", f"--workdir={run.workdir.path}", f"--out={export}")
    config = tmp_path / "other.py"
    config.write_text(
        "from tests.fixtures import learner\n"
        "def get_config():\n"
        "    config = learner.get_config()\n"
        "    config.model.rpn.ratios = ()\n"
        "    config.model.backbone.weights = 'absent.pth'\n"
        "    config.train.update(steps=1, learning_rate=1e-20)\n"
        "    return config\n"
    )
    call(f"--config={config}", f"--data={data}", f"--workdir={workdir.path}", f"--config.train.init_from={export}")

    afresh = {f"head/stages_{layer}" for layer in ("0/classes", "1/classes", "1/boxes", "2/classes", "2/boxes")}
    assert "keep their weights: truck. New: barge." in capsys.readouterr().err
    before, after = (flatten_dict(restore_variables(source)[0]["params"]) for source in (run.workdir, workdir))
    assert {"/".join(path[:-1]) for path in before if not np.allclose(before[path], after[path], 0, 1e-12)} == afresh
    assert workdir.read_config().model.rpn.ratios == (0.5, 1.0, 2.0)
    assert workdir.read_config().data.classes[0] == "barge"
    assert workdir.trained_on() == run.workdir.trained_on()
