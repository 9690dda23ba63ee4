"""The commands that open a trained model, on a work directory whose network is the stand-in."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import jaxrot
from data_pipeline.errors import InputError
from jaxrot.cli import main
from jaxrot.training.checkpoints import save_variables
from jaxrot.workdir import Workdir
from tests.inference.planted import VARIABLES, Measurer, assert_found, corners, make_config, plant

RUN = "runs/rebidet_sa3_eas-demo"
IMAGE = "data/demo/val/images/0.png"
BOXES = [(30, 40, 36, 14, 0.5), (126, 60, 38, 12, -0.2)]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The current folder, laid out as the demo leaves it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxrot.inference.detector.build_model", lambda config: Measurer())
    monkeypatch.setattr("jaxrot.training.devices.enable_compilation_cache", lambda: None)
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
