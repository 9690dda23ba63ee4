"""The `sweep` command, with training replaced by scores that follow from the config."""

import csv
import io
import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import filelock
import pytest
import shapely

import jaxrot.cli.sweep
from data_pipeline.dataset import open_dataset
from data_pipeline.dataset.generated import generate_dataset
from data_pipeline.labels.headings import classes_with_headings
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.cli import main
from jaxrot.config.settings import flatten
from jaxrot.config.stored import _ADDED_AFTER

ROWS = '[Row("Two stages"), Row("+ SA³", "model.roi.stages=3", published="42.94")]'


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    generate_dataset(data := tmp_path_factory.mktemp("sweep") / "data", 3)
    return data


@pytest.fixture
def sweep(tmp_path, scenes, monkeypatch, capsys):
    """sweep(*flags) runs the command. Its AP50 is 0.2 for each stage, plus 0.01 for each unit of the seed."""
    trained, mishaps, root = [], {}, tmp_path / "runs"

    def train(config, data, path, chosen):
        workdir, key = Workdir(path), (config.model.roi.stages, config.seed)
        workdir.write_config(config)
        (workdir.checkpoints / "100").mkdir(parents=True, exist_ok=True)
        if key in mishaps:
            raise mishaps.pop(key)
        trained.append(key)
        ap50 = 0.2 * key[0] + 0.01 * key[1]
        for step in (100, 200):
            workdir.append_log({"step": step, "seconds": 0.6 * step, "loss": 100 / step})
            workdir.append_validation({"step": step, "ap50": ap50 * step / 200, "ap75": 0.1, "map": 0.1})
        by_iou = [ap50 * (1 - 0.08 * k) for k in range(10)]
        scores = {"ap50": ap50, "ap75": by_iou[5], "map": sum(by_iou) / 10, "ap_by_iou": by_iou}
        facts = {"ap_by_iou_all_point": by_iou, "split": "val", "scenes": 1, "step": 200, "warnings": []}
        facts |= {"parameters": 1_250_000 * key[0], "scene_seconds": 0.02 + 0.001 * key[1]}
        return None if config.data.name == "unlabelled" else scores | facts

    def sweep(*flags, rows=ROWS, more="", data=scenes):
        file = tmp_path / "mine.py"
        text = f'from jaxrot.sweep import *\ndef get_sweep():\n    return Sweep("Mine", "redet:cpu", {rows}, {more})\n'
        file.write_text(text, encoding="utf-8")
        trained.clear()
        status = main(["sweep", f"--config={file}", *[f"--data={data}"] * bool(data), f"--workdir={root}", *flags])
        out, err = capsys.readouterr()
        lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in out.splitlines()]
        return SimpleNamespace(status=status, out=out, err=err, lines=lines, trained=list(trained))

    monkeypatch.setattr(jaxrot.cli.sweep, "train_and_evaluate", train)
    sweep.root, sweep.mishaps = root, mishaps
    return sweep


def test_the_tables_hold_means_spreads_and_differences(sweep):
    done = sweep("--target-ap50=0.3")
    assert done.trained == [(2, 0), (3, 0), (2, 1), (3, 1), (2, 2), (3, 2)]
    assert ["Two stages", "3 of 3", "41.0 ± 1.0", "24.6 ± 0.6", "26.2 ± 0.6", "2.0", "-"] in done.lines
    # The standard error is √(2/3), and t is 2.776 at four degrees of freedom.
    assert ["+ SA³", "Two stages", "+20.0 ± 2.3 *", "+12.0 ± 1.4 *", "+12.8 ± 1.5 *"] in done.lines
    assert ["+ SA³", "3 of 3", "98 ± 2", "Two stages", "-33 ± 5 *"] in done.lines  # 60 / 0.61 against 60 / 0.41
    assert ["+ SA³", "200 ± 0", "3.75 ± 0.00", "21.0 ± 1.0"] in done.lines
    assert ["0.95", "11.5 ± 0.3", "17.1 ± 0.3"] in done.lines
    assert (sweep.root / "table.md").read_text(encoding="utf-8") == done.out
    page = (sweep.root / "report.html").read_text(encoding="utf-8")
    assert "42.94" in page and page.count("<polyline") == 10 and "<polygon" in page
    assert Workdir(sweep.root / "sa3/seed-2").read_config().seed == 2


def test_a_row_may_have_a_base_of_its_own_beside_the_sweep(sweep, tmp_path):
    shutil.copy(Path(__file__).parents[2] / "configs/faster_rcnn_obb.py", tmp_path / "other.py")
    rows = '[Row("a"), Row("b", base="other.py:cpu"), Row("c", "model.roi.stages=3", base="other.py:cpu")]'
    assert sweep("--seeds=0", "--config.train.minutes=2", rows=rows).trained == [(2, 0), (1, 0), (3, 0)]
    saved = Workdir(sweep.root / "c/seed-0").read_config()
    assert (saved.model.backbone.steerable, saved.train.minutes, saved.train.steps) == (False, 2, None)


def test_a_stopped_sweep_goes_on_where_it_was(sweep):
    sweep.mishaps[3, 1] = KeyboardInterrupt()
    assert sweep().status == 130
    assert "3 of 6 runs" in (sweep.root / "table.md").read_text(encoding="utf-8")
    states = [line.split()[0] for line in sweep("--list").out.splitlines()]
    assert states == ["finished"] * 3 + ["begun", "waiting", "waiting"]
    resumed = sweep()
    assert resumed.trained == [(3, 1), (2, 2), (3, 2)]
    again = sweep()
    assert (again.trained, again.out) == ([], resumed.out)
    assert sweep("--seeds=2,7").trained == [(2, 7), (3, 7)]


def test_a_run_that_diverges_is_named_and_stops_no_other(sweep):
    sweep.mishaps[3, 0] = FloatingPointError("not finite")
    done = sweep()
    assert done.status == 1 and len(done.trained) == 5 and "leaves them out: + SA³, seed 0" in done.err
    assert ["+ SA³", "2 of 3"] in [line[:2] for line in done.lines]


def test_a_run_that_another_process_has_is_left_to_it(sweep):
    (sweep.root / "sa3/seed-0").mkdir(parents=True)
    with filelock.FileLock(sweep.root / "sa3/seed-0/.claim"):
        assert sweep("--seeds=0,1").trained == [(2, 0), (2, 1), (3, 1)]


def test_runs_that_miss_the_target_allow_no_comparison(sweep):
    lines = sweep("--target-ap50=0.415").lines
    assert ["Two stages", "1 of 3", "198", "-", "-"] in lines
    assert ["+ SA³", "3 of 3", "136 ± 2", "Two stages", "-"] in lines


def test_a_split_without_labels_finishes_without_scores(sweep):
    assert "0 of 6 runs" in sweep("--config.data.name=unlabelled").out
    assert sweep("--config.data.name=unlabelled").trained == []


def test_figures_of_another_config_or_other_data_never_enter_the_table(sweep, scenes, tmp_path):
    sweep("--seeds=0")
    longer = sweep("--config.train.steps=9999")
    assert (longer.status, longer.trained) == (2, []) and "train.steps: was" in longer.err
    moved = shutil.copytree(scenes, tmp_path / "moved")
    assert sweep("--seeds=0", "--config.train.keep_checkpoints=1", data=moved).status == 0
    labels = next(moved.glob("train/labelTxt/*"))
    labels.write_text("".join(labels.read_text().splitlines(keepends=True)[1:]))
    assert "labels have changed" in sweep(data=moved).err


def test_figures_of_another_area_of_interest_never_enter_the_table(sweep, scenes, tmp_path):
    sweep("--seeds=0")
    moved = shutil.copytree(scenes, tmp_path / "moved")
    holed = shapely.box(0, 0, 999, 999) - shapely.box(0, 0, 4, 4)  # It leaves every object in.
    (moved / "aoi.geojson").write_text(json.dumps({"type": "Feature", "geometry": holed.__geo_interface__}))
    assert "labels have changed" in sweep(data=moved).err


def test_a_sweep_of_an_earlier_format_goes_on(sweep):
    sweep("--seeds=0")
    for path in sweep.root.glob("*/*/sweep.json"):
        record = json.loads(path.read_text())
        config = {key: value for key, value in flatten(record["config"]).items() if key not in _ADDED_AFTER[2]}
        del record["scores"]["parameters"], record["scores"]["scene_seconds"]
        path.write_text(json.dumps(record | {"format_version": 2, "config": config}))
    done = sweep("--seeds=0,1")
    assert done.trained == [(2, 1), (3, 1)], done.err


def test_generated_scenes_have_fronts_if_any_row_learns_them(sweep, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = "--seeds=0", "--base=exact_sa3:demo", "--config.data.generated_scenes=5"
    assert sweep(*flags, rows='[Row("a"), Row("b", "data.heading=True")]', data=None).status == 0
    (folder,) = Path("data").iterdir()
    labels = [scene.objects for scene in open_dataset(folder).splits["train"]]
    assert folder.name == "demo-headings" and classes_with_headings(labels, ["boat", "pool"]) == ("boat",)


def test_names_stay_text(sweep):
    name = "=1+1 | <script>../x"
    done = sweep("--seeds=0", rows=f'[Row("a"), Row("{name}", "model.roi.stages=3")]')
    assert r"=1+1 \| \<script\>../x" in done.out and "(one seed)" in done.out
    assert "<script>" not in (sweep.root / "report.html").read_text(encoding="utf-8")
    with (sweep.root / "runs.csv").open(encoding="utf-8-sig") as file:
        runs = [(line["row"], float(line["ap75"])) for line in csv.DictReader(file)]
    assert runs == [("a", pytest.approx(0.24)), (f"'{name}", pytest.approx(0.36))]
    assert (sweep.root / "1-1-script-x/seed-0").is_dir()


@pytest.mark.parametrize(
    ("flags", "rows", "more", "message"),
    [
        ([], '[Row("a"), Row("b", "model.roi.stage=3")]', "", "In the row 'b'"),
        ([], '[Row("a"), Row("b", "loss.name=l3")]', "", "loss.name"),
        ([], '[Row("a"), Row("b", "model.backbone.weights=absent.pth")]', "", "absent.pth"),
        ([], '[Row("a"), Row("b", ["model.roi.stages=3"])]', "", "as one text"),
        ([], '[Row("a"), Row("A!", "model.roi.stages=3")]', "", "no folder of its own"),
        ([], '[Row("a", against="c")]', "", "compared against 'c'"),
        ([], "[]", "", "0 runs"),
        ([], ROWS, "seeds=range(10**9)", "2,000,000,000 runs"),
        ([], ROWS, "sead=1", "mine.py:3"),
        (["--config.model.roi.stages=1"], ROWS, "", "have the same config"),
        (["--config.seed=4"], ROWS, "", "--seeds"),
        (["--seeds=1,1"], ROWS, "", "repeat"),
        (["--seeds=-1"], ROWS, "", "seed"),
        (["--target-ap50=60"], ROWS, "", "such as 0.6"),
    ],
)
def test_a_mistake_in_any_row_stops_the_sweep_before_the_first(sweep, flags, rows, more, message):
    done = sweep(*flags, rows=rows, more=more)
    assert (done.status, done.trained) == (2, []) and message in done.err


def test_a_terminal_that_lacks_a_rows_letters_still_gets_the_table(sweep, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert sweep().status == 0
    assert rb"+ SA\xb3" in terminal.buffer.getvalue()


@pytest.mark.parametrize("name", ["table.md", "runs.csv", "report.html"])
def test_a_users_file_stops_the_sweep_before_the_first_run(sweep, name):
    sweep.root.mkdir()
    (sweep.root / name).write_text("mine")
    done = sweep()
    assert (done.status, done.trained) == (2, []) and name in done.err
    assert (sweep.root / name).read_text() == "mine"


def test_another_sweeps_tables_are_not_replaced(sweep, tmp_path):
    table = sweep("--seeds=0").out
    other = shutil.copy(tmp_path / "mine.py", tmp_path / "other.py")
    assert "`sweep` wrote it for" in sweep("--seeds=1", f"--config={other}").err
    assert (sweep.root / "table.md").read_text(encoding="utf-8") == table


def test_tables_with_no_record_are_renewed_and_kept(sweep):
    table = sweep("--seeds=0").out
    shutil.rmtree(sweep.root / ".jaxrot")
    assert sweep("--seeds=0,1").trained == [(2, 1), (3, 1)]
    assert (sweep.root / "replaced/table.md").read_text(encoding="utf-8") == table


def test_figures_of_a_loss_whose_code_has_changed_never_enter_the_table(sweep, tmp_path):
    loss = tmp_path / "loss.py"
    loss.write_text("def mine(pairs):\n    return abs(pairs.residual).sum(-1)\n")
    flags = "--seeds=0", f"--config.loss.name={loss}:mine"
    assert sweep(*flags).status == sweep(*flags).status == 0
    loss.write_text(loss.read_text().replace("sum", "mean"))
    assert "the loss's code" in sweep(*flags).err
