"""The commands that open a trained model, on a work directory whose network is the stand-in."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxrot
from data_pipeline.dataset import open_dataset
from data_pipeline.errors import InputError
from jaxrot.checkpoints.saved_steps import save_variables
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.cli import main
from jaxrot.training.validation import Validator
from tests.inference.planted import CLASSES, VARIABLES, Measurer, assert_found, corners, make_config, plant
from tests.inference.predicting import visible

RUN = "runs/rebidet_sa3_eas-demo"
IMAGE = "data/demo/val/images/0.png"
BOXES = [(30, 40, 36, 14, 0.5), (126, 60, 38, 12, -0.2)]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The current folder, laid out as the demo leaves it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxrot.models.build.build_model", lambda config: Measurer())
    monkeypatch.setattr("jaxrot.devices.compilation_cache.enable_compilation_cache", lambda: None)
    Workdir(RUN).write_config(make_config(data__name="demo"))
    Workdir(RUN).write_trained_on({"some other scene"})
    save_variables(RUN, VARIABLES)
    for folder in ("images", "labelTxt"):
        Path("data/demo/val", folder).mkdir(parents=True)
    for k in range(3):
        Image.fromarray(plant(200 + k, 100, BOXES)).save(f"data/demo/val/images/{k}.png")
        lines = [f"{' '.join(map(str, corners(box).flat))} ship\n" for box in BOXES]
        Path(f"data/demo/val/labelTxt/{k}.txt").write_text("".join(lines))


def test_the_examples_of_the_api_page_run(capsys):
    page = Path(__file__).parents[2] / "docs/api.md"
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        exec(compile(example, str(page), "exec"), namespace)
    assert "ship 0.89: 36 x 14 px at (30, 40), 0.50 rad" in capsys.readouterr().out
    assert "pred" in namespace


def test_evaluate_and_predict_find_the_same_detections():
    assert main(["evaluate", f"--workdir={RUN}"]) == 0
    metrics = json.loads(Workdir(RUN).metrics.read_text())
    assert (metrics["ap75"], metrics["step"], metrics["split"]) == (1, 0, "val")
    assert main(["predict", f"--workdir={RUN}", "--out=out", "--format=dota", "data/demo/val/images"]) == 0
    assert Path("out/Task1_ship.txt").read_text() == Path(RUN, "detections-val/Task1_ship.txt").read_text() != ""


def test_an_export_predicts_alone_and_remembers_its_training_scenes():
    expected = jaxrot.load(RUN).predict(IMAGE)
    assert main(["export", f"--workdir={RUN}", "--out=small", "--config.predict.score_threshold=0.2"]) == 0
    shutil.rmtree("runs")
    assert {path.name for path in Path("small").iterdir()} == {"config.json", "weights.safetensors", "trained_on.json"}
    assert Workdir("small").trained_on() == {"some other scene"}
    detector = jaxrot.load("small")
    assert detector.config.predict.score_threshold == 0.2
    np.testing.assert_array_equal(detector.predict(IMAGE).quads, expected.quads)


def test_options_reach_the_detector():
    assert_found(jaxrot.load(RUN, overrides=["data.gap=64"], zooms=(1, 1.5)).predict(IMAGE), BOXES)
    assert len(jaxrot.load(RUN, score_threshold=0.95).predict(IMAGE)) == 0
    with pytest.raises(InputError, match="score_threshold"):
        jaxrot.load(RUN, score_treshold=0.5)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"predict --workdir=data --out=out {IMAGE}", "not a work directory"),
        (f"predict --workdir={RUN} --out=out absent.png", "absent.png does not exist"),
        (f"predict --workdir={RUN} --out=out data/demo/val/labelTxt", "holds no image"),
        (f"predict --workdir={RUN} --out={IMAGE} {IMAGE}", "is a file"),
        (f"predict --workdir={RUN} --out=out --step=7 {IMAGE}", "no checkpoint of step 7"),
        (f"predict --workdir={RUN} --out=out --config.predict.views=many {IMAGE}", "one of one, flips"),
        (f"predict --workdir={RUN} --out=out --config.model.backbone.width=8 {IMAGE}", "cannot be set"),
        (f"evaluate --workdir={RUN} --data=absent", "--data=DIR"),
        (f"evaluate --workdir={RUN} --split=absent", "absent"),
        (f"evaluate --workdir={RUN} --out=data/demo/out", "nothing is ever written"),
        (f"export --workdir={RUN} --out={RUN}", "another --out"),
    ],
)
def test_a_mistake_gives_status_2_and_writes_nothing(command, message, capsys):
    before = set(Path().rglob("*"))
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert set(Path().rglob("*")) == before


def test_an_unreadable_image_gives_status_2_after_the_others_are_done(capsys):
    Path("empty.png").touch()
    assert main(["predict", f"--workdir={RUN}", "--out=out", "empty.png", IMAGE]) == 2
    assert "empty.png" in capsys.readouterr().err
    assert Path("out/0.png").exists()


OTHER = "runs/other"
SCORE = "score --labels=data/demo/val/labelTxt --detections="
WRITERS = {
    "evaluate": f"evaluate --workdir={RUN}",
    "evaluate another model": f"evaluate --workdir={OTHER}",
    "score": f"{SCORE}found",
    "score other detections": f"{SCORE}others",
    "inspect": "inspect --data=data/demo",
    "inspect other data": "inspect --data=data/other",
}


def run(command):
    return main(command.split())


@pytest.fixture
def rivals():
    """A second model, dataset and set of detections."""
    Workdir(OTHER).write_config(make_config(data__name="demo"))
    save_variables(OTHER, {"params": {"score": np.float32(0.8)}})
    shutil.copytree("data/demo", "data/other")
    for folder in ("found", "others"):
        Path(folder).mkdir()
        Path(folder, "Task1_ship.txt").write_text("0 0.9 0 0 10 0 10 10 0 10\n")


@pytest.mark.parametrize("first", ["evaluate", "score", "inspect"])
def test_a_report_is_replaced_only_by_its_own_command_for_the_same_input(rivals, first, capsys):
    assert run(f"{WRITERS[first]} --out=out") == 0
    before = visible(Path("out"))
    for name, command in WRITERS.items():
        assert run(f"{command} --out=out") == (0 if name == first else 2)
        assert visible(Path("out")) == before
    assert f"report.html: `{first}` wrote it for" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *((WRITERS["evaluate"], name) for name in ("report.html", "metrics.json", "detections-val/Task1_ship.txt")),
        *((WRITERS["score"], name) for name in ("report.html", "metrics.json")),
        *((WRITERS["inspect"], name) for name in ("report.html", "dataset.json")),
        *((f"export --workdir={RUN}", name) for name in ("weights.safetensors", "config.json", "trained_on.json")),
    ],
)
def test_a_users_file_stops_the_command(rivals, command, name, capsys):
    Path("out", name).parent.mkdir(parents=True)
    Path("out", name).write_text("{}")
    assert run(f"{command} --out=out") == 2
    assert name in capsys.readouterr().err and visible(Path("out")) == {name: b"{}"}


@pytest.mark.parametrize("name", ["evaluate", "score", "inspect"])
def test_a_report_with_no_record_is_renewed_and_kept(rivals, name):
    assert run(f"{WRITERS[name]} --out=out") == 0
    shutil.rmtree("out/.jaxrot")
    before = visible(Path("out"))
    Path("data/demo/val/labelTxt/0.txt").write_text("")
    assert run(f"{WRITERS[name]} --out=out") == 0
    kept = visible(Path("out/replaced"))
    assert (
        len(kept) == 2
        and kept.items() <= before.items()
        and kept["report.html"] != Path("out/report.html").read_bytes()
    )


@pytest.mark.parametrize("name", ["evaluate another model", "score", "inspect"])
def test_a_work_directory_takes_no_report_but_its_models(rivals, name, capsys):
    assert run(f"{WRITERS[name]} --out={RUN}") == 2
    assert "holds a model" in capsys.readouterr().err and not Workdir(RUN).report.exists()


def test_a_model_is_the_same_when_moved_or_exported():
    assert run(f"predict --workdir={RUN} --out=out {IMAGE}") == run(f"evaluate --workdir={RUN}") == 0
    assert run(f"export --workdir={RUN} --out=small") == 0
    shutil.move(RUN, "moved")
    assert run("evaluate --workdir=moved") == 0
    for workdir in ("moved", "small"):
        assert run(f"predict --workdir={workdir} --out=out {IMAGE}") == 0


@pytest.mark.parametrize("run_id", ["", "abc"])
def test_an_export_is_replaced_by_its_own_run_alone(run_id, capsys):
    Workdir(RUN).update_run(id=run_id)
    assert run(f"export --workdir={RUN} --out=small") == 0
    assert run(f"export --workdir={RUN} --out=small --config.predict.nms=0.3") == 0
    before = visible(Path("small"))

    shutil.rmtree(Workdir(RUN).checkpoints)
    save_variables(RUN, {"params": {"score": np.float32(0.8)}})
    Workdir(RUN).update_run(id=run_id and "trained anew")
    assert run(f"export --workdir={RUN} --out=small") == 2
    assert "not from an export of this model" in capsys.readouterr().err and visible(Path("small")) == before

    Workdir(RUN).update_run(id=run_id)  # The same run has gone on, which only its id can show.
    assert run(f"export --workdir={RUN} --out=small") == (0 if run_id else 2)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_costs_no_file(rivals, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, Path(__file__).parents[2] / "run.py", *WRITERS["inspect"].split(), "--out=seen"]
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    for words in (command, [*command[:2], *WRITERS["score"].split(), "--out=scored"]):
        assert subprocess.run(words, stdout=writer, stderr=writer, env=environment, timeout=300).returncode == 0
    os.close(writer)
    assert json.loads(Path("scored/metrics.json").read_bytes())["objects"] == 6 and Path("seen/report.html").exists()


def set_cuts(workdir, **cuts):
    ((weights, entry),) = json.loads(Workdir(workdir).min_scores.read_bytes()).items()
    Workdir(workdir).min_scores.write_text(json.dumps({weights: entry | {"min_scores": cuts}}))


def test_score_cuts_come_from_the_first_validation_and_stay_with_its_weights():
    for elsewhere in ("--out=elsewhere", "--config.predict.score_threshold=0.5"):
        assert run(f"evaluate --workdir={RUN} {elsewhere}") == 0
    assert jaxrot.load(RUN).min_scores == {}
    assert jaxrot.evaluate(RUN)["min_scores"] == jaxrot.load(RUN).min_scores != {}

    set_cuts(RUN, ship=0.8952, plane=0.5)  # between the two ships' scores
    assert jaxrot.evaluate(RUN)["per_class"]["ship"]["counted"] == 3
    assert run(f"export --workdir={RUN} --out=small") == 0
    for workdir in (RUN, "small"):
        found = jaxrot.load(workdir).predict(IMAGE)
        assert (len(found), found.counts(), found.counts(0.1)["ship"]) == (2, {"ship": 1, "plane": 0}, 2)
        assert found.plot() == found[:1].plot(0) != found.plot(0)
        assert repr(found) == "<1 detection(s): ship: 1, and 1 under the score cut>"

    shutil.rmtree(Workdir(RUN).checkpoints)
    save_variables(RUN, {"params": {"score": np.float32(0.8)}})
    assert jaxrot.load(RUN).min_scores == {}


def test_a_run_stores_the_cuts_of_each_step_that_it_validates():
    validator = Validator(Workdir(RUN).read_config(), open_dataset(Path("data/demo"), ["val"], CLASSES), Workdir(RUN))
    timid = validator.detector({"params": {"score": np.float32(0.2)}}, 1)
    validator.evaluate(timid)
    assert timid.predict(IMAGE).counts()["ship"] == 2 and jaxrot.load(RUN).min_scores == {}
    saved = validator.detector(VARIABLES, 0)
    validator.evaluate(saved)
    assert jaxrot.load(RUN).min_scores == saved.min_scores != timid.min_scores
    assert [entry["step"] for entry in json.loads(Workdir(RUN).min_scores.read_bytes()).values()] == [1, 0]


def test_an_earlier_releases_evaluation_gives_cuts_for_its_own_step():
    rows = {"ship": {"objects": 450, "best_f1": {"min_score": 0.7}}, "plane": {"objects": 0, "best_f1": None}}
    for step, expected in ((0, {"ship": 0.7, "plane": 0.7}), (5, {})):
        Workdir(RUN).metrics.write_text(json.dumps({"step": step, "trained_on_scenes": 0, "per_class": rows}))
        assert jaxrot.load(RUN).min_scores == expected


@pytest.mark.parametrize("text", ["{", "[]", '{"a": {"min_scores": {"ship": "high"}}}'])
def test_damaged_cuts_are_refused(text):
    Workdir(RUN).min_scores.write_text(text)
    with pytest.raises(InputError, match=r"min_scores\.json.*delete it"):
        jaxrot.load(RUN)
