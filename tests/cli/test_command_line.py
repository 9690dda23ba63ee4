"""Flags, help and refusals: everything that `train` does before it trains."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.dataset.generated import generate_dataset
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.cli import COMMANDS, main, options
from jaxrot.config.schema import default_config

ROOT = Path(__file__).parents[2]
TINY = ROOT / "tests/fixtures/tiny.py"
# Runs the command line, and prints the heavy packages that it loaded.
SPY = """
import sys
from jaxrot.cli import main
for words in {commands!r}:
    try:
        status = main(words)
    except SystemExit as stop:
        status = stop.code
    print("status", status, *sorted(set(sys.modules) & {{"jax", "tensorflow", "torch"}}))
"""


def spy(commands, cwd):
    script = f"import sys; sys.path.insert(0, {str(ROOT)!r})" + SPY.format(commands=commands)
    result = subprocess.run([sys.executable, "-c", script], cwd=cwd, capture_output=True, text=True, timeout=300)
    return [line for line in result.stdout.splitlines() if line.startswith("status")], result


def test_help_loads_no_heavy_package(tmp_path):
    commands = [["--help"], *([name, "--help"] for name in COMMANDS)]
    statuses, result = spy(commands, tmp_path)
    assert statuses == ["status 0"] * len(commands), result.stderr
    assert "--config.KEY" in result.stdout and "--coordinator" in result.stdout


def test_a_paper_config_without_its_downloads_says_where_to_get_them_all_at_once(tmp_path):
    (status,), result = spy([["--config=rebidet_sa3_eas"]], tmp_path)
    assert status.startswith("status 2") and "tensorflow" not in status
    for advice in (
        "captain-whu.github.io/DOTA",
        "data/dota-v1.5",
        "github.com/csuhan/ReDet",
        "weights/re_resnet50_c8_batch256-25b16846.pth",
        "rebidet_sa3_eas:demo",
    ):
        assert advice in result.stderr
    assert "Traceback" not in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("words, message", [([], "usage"), (["trian"], "no command 'trian'")])
def test_a_missing_or_unknown_command_shows_the_usage(capsys, words, message):
    assert main(words) == 2
    assert message in "".join(capsys.readouterr())


def parse(*words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    options.add_config(parser)
    parser.add_argument("inputs", nargs="*")
    parser.add_argument("--out", type=Path)
    return options.parse(parser, words)


@given(st.text().filter(lambda text: not text.startswith("--")))
def test_an_override_keeps_its_value_in_either_spelling_and_any_place(value):
    args = parse(f"--config.a.b={value}", "one", "--config", "c.py", "--config.seed", value, "two")
    assert (args.config, args.overrides, args.inputs) == ("c.py", [f"a.b={value}", f"seed={value}"], ["one", "two"])


def test_a_tilde_that_the_shell_left_means_the_home_folder():
    assert parse("--config=c.py", "--out=~/found").out == Path.home() / "found"


def test_an_override_without_a_value_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        parse("--config.model.backbone.remat", "--config=c.py")
    assert "remat=VALUE" in capsys.readouterr().err


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    data = tmp_path_factory.mktemp("clean") / "data"
    generate_dataset(data, 3)
    return data


@pytest.fixture
def data(clean, tmp_path):
    return Path(shutil.copytree(clean, tmp_path / "data"))


@pytest.fixture
def refusal(data, tmp_path, capsys, monkeypatch):
    """The message of a command that must exit with status 2 before it tiles anything, having changed no file."""
    monkeypatch.setattr("jaxrot.training.experiment.open_tiles", lambda *args: pytest.fail("It began to train."))

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and path.name != ".lock"}

    def refusal(*words):
        before = files()
        assert main([f"--config={TINY}", f"--data={data}", f"--workdir={tmp_path / 'run'}", *words]) == 2
        message = capsys.readouterr().err
        assert "Traceback" not in message and files() == before
        return message

    return refusal


@pytest.mark.parametrize(
    "word, message",
    [
        ("--config.train.stpes=3", "train.steps"),
        ("--config.train.steps=many", "whole number"),
        ("--config.train.batch_size=0", "above 0"),
        ("--config.train.optimizer=adam", "adamw"),
        ("--config.train.accumulate=3", "batch_size to 3 or 6"),
        ("--config.train.init_from=nowhere", "nowhere is not a work directory"),
        ("--config.seed=-1", "seed"),
        ("--config.loss.name=nonsense", "nonsense"),
        ("--config.data.eval_split=holdout", "holdout"),
        ("--config.data.classes=boat", "scene0000.txt:"),
    ],
)
def test_a_bad_setting_is_refused(refusal, word, message):
    assert message in refusal(word)


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_broken_label_line_is_named(refusal, data, split):
    labels = min((data / split / "labelTxt").iterdir())
    lines = labels.read_text().splitlines()
    labels.write_text("\n".join([*lines, "1 2 3 4 5 boat 0"]))
    assert f"{labels.name}:{len(lines) + 1}" in refusal()


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_text("not a picture")])
def test_a_missing_or_unreadable_image_is_named(refusal, data, spoil):
    spoil(data / "train/images/scene0000.png")
    assert "scene0000" in refusal()


def test_fine_tuning_a_run_without_a_checkpoint_is_refused(refusal, tmp_path):
    Workdir(tmp_path / "source").write_config(default_config())
    assert "no checkpoint yet" in refusal(f"--config.train.init_from={tmp_path / 'source'}")


def test_a_work_directory_inside_the_dataset_is_refused(refusal, data):
    assert "inside the dataset" in refusal(f"--workdir={data / 'run'}")


@pytest.mark.parametrize("name", ["config.json", "metrics.json", "run.json", "trained_on.json", "weights.safetensors"])
def test_a_folder_with_other_work_in_it_is_not_written_over(refusal, tmp_path, name):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text("{}")
    assert str(tmp_path / "run") in refusal()
