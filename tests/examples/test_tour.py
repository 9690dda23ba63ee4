"""The notebook's cells, run in order on the smallest real model. It is also the test of the API's real run."""

import ast
import io
import json
from contextlib import chdir
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest

import jaxrot
from data_pipeline.dataset.generated import generate_dataset
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.config.loading import load_config
from tests.training.launch import ROOT

CELLS = json.loads((ROOT / "examples/tour.ipynb").read_bytes())["cells"]
CODE = [cell for cell in CELLS if cell["cell_type"] == "code"]


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    """The notebook's names at its end, and `shown`: what its cells display."""
    folder = tmp_path_factory.mktemp("tour")
    generate_dataset(folder / "data", 5)
    config, _ = load_config(str(ROOT / "tests/fixtures/tiny.py"), ["train.steps=20"])
    names = {"CONFIG": config, "DATA": str(folder / "data"), "WORKDIR": str(folder / "run"), "shown": []}
    with chdir(folder):
        for cell in CODE:
            if "parameters" not in cell["metadata"].get("tags", ()):
                *statements, last = ast.parse("".join(cell["source"])).body
                exec(compile(ast.Module(statements, []), cell["id"], "exec"), names)
                names["shown"].append(eval(compile(ast.Expression(last.value), cell["id"], "eval"), names))
    return SimpleNamespace(**names)


def test_it_is_kept_without_outputs():
    assert not any(cell["outputs"] or cell["execution_count"] for cell in CODE)


def test_it_shows_labels_detections_and_feature_maps(tour):
    labelled, found, sheet = (value for value in tour.shown if hasattr(value, "_repr_png_"))
    assert labelled.size == PIL.Image.open(io.BytesIO(found._repr_png_())).size == (tour.scene.width, tour.scene.height)
    assert [level.shape[1] for level in tour.levels] == [64, 32, 16, 8, 4]
    assert np.asarray(sheet)[:, 256:512].std() > 0


def test_the_run_holds_what_its_folder_does_and_leaves_the_config_alone(tour, tmp_path):
    workdir = Workdir(tour.run.workdir)
    assert tour.run.metrics == json.loads(workdir.metrics.read_bytes()) and tour.run.detector.step == 20
    assert tour.CONFIG.data.classes == ()
    assert jaxrot.evaluate(tour.WORKDIR, out=tmp_path) == tour.run.metrics  # on the run's own data


def test_the_callback_gets_each_line_the_samples_scores_and_the_last_evaluation(tour):
    workdir, lines = Workdir(tour.run.workdir), [{"step": step, **metrics} for step, metrics in tour.history]
    assert lines == workdir.read_log() + workdir.read_validation()
    assert [line["step"] for line in lines if "sample_ap50" in line] == [5, 10, 15]
    assert [line["step"] for line in lines if "ap50" in line] == workdir.steps() == [20]
