"""When `train` goes on with a run and when it refuses. Everything is real up to the tiles and the first step."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from data_pipeline.dataset.generated import KINDS, generate_dataset
from jaxrot import api
from jaxrot.checkpoints.exports import export_variables
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.cli import main
from jaxrot.config.loading import load_config
from jaxrot.config.part_types import HeadConfig
from jaxrot.config.stored import differences
from jaxrot.training import experiment
from tests.data_pipeline.test_mosaic import mosaic

LOSS = """
import sys
sys.path.insert(0, {folder!r})
from {helper} import POWER

def size(pairs):
    return abs(pairs.residual)

def mine(pairs):
    return (size(pairs) ** POWER).sum(-1)
"""
RECIPE = (
    "from tests.fixtures import tiny\ndef get_config():\n    config = tiny.get_config()\n    {}\n    return config\n"
)
LABELS, IMAGE = Path("scenes/train/labelTxt/scene0000.txt"), Path("scenes/train/images/scene0000.png")
RUN = Workdir("run")


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    generate_dataset(data := tmp_path_factory.mktemp("inputs") / "data", 5)
    return data


@pytest.fixture
def train(clean, tmp_path, monkeypatch, capsys):
    """train(*words) gives the config that would be trained, or None with the refusal. `same` is the first command."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    shutil.copytree(clean, "scenes")
    Path("recipe.py").write_text(RECIPE.format("pass"))
    trained = []

    def train_model(config, workdir, *_, scenes, **__):
        trained.append(config)
        workdir.write_trained_on(scenes)
        (workdir.checkpoints / "2").mkdir(parents=True, exist_ok=True)
        raise KeyboardInterrupt

    for name, stand_in in {
        "train_model": train_model,
        "open_tiles": Mock(),
        "build_train_step": Mock(),
    }.items():
        monkeypatch.setattr(experiment, name, stand_in)

    def train(*words, same=True):
        trained.clear()
        status = main(["train", *(["--config=recipe.py", "--data=scenes", "--workdir=run"] if same else []), *words])
        message = capsys.readouterr().err
        assert status == (130 if trained else 2), message
        return SimpleNamespace(config=trained[0] if trained else None, message=message)

    return train


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def rename(name):
    for path in (LABELS, IMAGE):
        path.rename(path.with_stem(name))


def add_a_scene():
    shutil.copy(LABELS, LABELS.with_stem("more"))
    Image.open(IMAGE).rotate(180).save(IMAGE.with_stem("more"))


def lines():
    return LABELS.read_text().splitlines(keepends=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: LABELS.write_text("".join(lines()[:-1])), "changed labels (1): scene0000"),
        (lambda: edit(LABELS, " 0\n", " 1\n"), "changed labels (1): scene0000"),
        (lambda: edit(LABELS, lines()[-1].split()[8], "kite"), "changed labels (1): scene0000"),
        (lambda: Image.open(IMAGE).rotate(180).save(IMAGE), "changed images (1): scene0000"),
        (add_a_scene, "new images (1): more"),
        (lambda: (LABELS.unlink(), IMAGE.unlink()), "missing images (1): scene0000"),
    ],
)
def test_changed_training_data_is_refused_with_both_ways_on(train, change, message):
    train()
    record = RUN.run.read_bytes()
    change()
    refusal = train()
    assert refusal.config is None and RUN.run.read_bytes() == record
    assert refusal.message.count("\n  ") == 1 and message in refusal.message
    assert "another --workdir" in refusal.message and "--config.train.init_from=run" in refusal.message


def test_the_same_data_saved_or_placed_otherwise_resumes(train):
    train()
    objects = [line for line in lines() if len(line.split()) > 8]
    LABELS.write_bytes(("\ufeff" + "".join(objects[::-1])).replace("\n", "\r\n").replace(" ", "\t").encode())
    rename("harbour")
    assert train(f"--data={Path('scenes').rename('elsewhere')}").config


def test_a_run_on_the_whole_of_a_mosaic_resumes_by_a_config_that_does_not_say_so(train):
    data = f"--data={mosaic(Path('port'))}"
    train(data, "--config.data.aoi=all")  # as a config of an earlier format is read
    assert train(data).config.data.aoi == "all"


def test_scores_on_other_validation_labels_do_not_choose_the_best(train):
    train()
    RUN.append_validation({"step": 2, "ap50": 0.9})
    assert train().config and RUN.best_step() == 2
    edit(Path("scenes/val/labelTxt/scene0004.txt"), " 0\n", " 1\n")
    assert train().config and RUN.best_step() is None
    assert RUN.earlier_validation.read_text() == '{"step": 2, "ap50": 0.9}\n'


@pytest.mark.parametrize("as_module", [False, True])
def test_a_loss_whose_code_has_changed_is_refused(train, tmp_path, monkeypatch, as_module):
    loss, helper = Path(f"loss_{as_module}.py"), Path(f"helper_{as_module}.py")
    loss.write_text(LOSS.format(folder=str(tmp_path), helper=helper.stem))
    helper.write_text("POWER = 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    flag = f"--config.loss.name={loss.stem if as_module else loss}:mine"
    train(flag)
    loss.write_bytes(f"# Mine.\nimport math\n{loss.read_text()}\ndef another(pairs):\n    return math.pi\n".encode())
    assert train(flag).config

    for path, old, new in ((loss, "abs(", "-abs("), (helper, "2", "30")):
        edit(path, old, new)
        assert f"the loss's code in {path.stem}" in train(flag).message
        edit(path, new, old)
    assert train(flag).config


def test_a_run_resumes_by_its_saved_config_when_its_recipe_has_changed(train, monkeypatch, tmp_path):
    first = train().config
    Path("recipe.py").write_text(RECIPE.format("config.train.momentum = 0.5"))
    refusal = train()
    assert "train.momentum" in refusal.message and "`jaxrot train --workdir=run`" in refusal.message

    monkeypatch.chdir("scenes")  # The run knows where its data is.
    assert differences(first, train("--workdir=../run", same=False).config) == {}
    extended = train("--workdir=../run", "--config.train.steps=9", same=False)
    assert differences(first, extended.config) == {"train.steps": (3, 9)}
    assert "seed: was 0, is now 1" in train("--workdir=../run", "--config.seed=1", same=False).message


@pytest.mark.parametrize("words", [[], ["--workdir=nowhere"]])
def test_without_a_config_there_must_be_data_or_a_run(train, words):
    assert "Name a config with --config" in train(*words, same=False).message


@pytest.fixture
def unnamed(train, monkeypatch):
    """`train` with no --config, where `auto` stands for the tiny recipe."""
    monkeypatch.setattr(api, "load_config", lambda name, given: load_config(name.replace("auto", "recipe.py"), given))
    return lambda *words: train(*words, same=False)


def test_each_dataset_gets_a_default_run_of_its_own_and_finds_it_again(unnamed):
    others = {"harbours": "auto-harbours", "more/harbours": "auto-harbours-2"}
    assert unnamed("--data=scenes", "--config.seed=1").config and Workdir("runs/auto").steps()
    for seed, (data, name) in enumerate(others.items(), 2):
        shutil.copytree("scenes", data)
        assert f"kept in runs/{name}," in unnamed(f"--data={data}", f"--config.seed={seed}").message
    assert [unnamed(f"--data={data}").config.seed for data in ("scenes", *others)] == [1, 2, 3]
    assert unnamed(f"--data={Path('scenes').rename('moved')}").config.seed == 1
    shutil.rmtree("runs/auto")
    assert unnamed("--data=harbours").config.seed == 2


def test_data_without_a_config_keeps_a_named_one_and_fits_the_default_anew_until_a_checkpoint(train, unnamed):
    words = "--data=scenes", "--workdir=run"
    train("--config.seed=1")
    for _ in range(2):
        assert unnamed(*words, "--minutes=3").config.seed == 1
        shutil.rmtree(RUN.checkpoints)
    shutil.rmtree(RUN.path)
    unnamed(*words, "--config.seed=2")
    assert unnamed(*words).config.seed == 2
    shutil.rmtree(RUN.checkpoints)
    assert unnamed(*words).config.seed == 0


def test_a_run_without_a_record_is_held_to_its_images_and_then_to_its_labels(train):
    train()
    RUN.run.unlink()
    add_a_scene()
    assert "new or changed images (1): more" in train().message
    for path in (LABELS, IMAGE):
        path.with_stem("more").unlink()
    assert train().config
    edit(LABELS, " 0\n", " 1\n")
    assert "changed labels" in train().message


def test_a_fine_tuned_run_keeps_its_sources_scale_and_notices_another_source(train):
    source = Workdir("source")
    source.write_config(train("--workdir=first", "--config.data.scales=0.75", "--config.loss.coder=le90").config)
    export_variables(source, {}, run="one")
    Path("recipe.py").write_text(RECIPE.format("config.data.scales = ()"))
    flag = "--config.train.init_from=source"
    first = train(flag).config
    assert (max(first.data.scales), first.loss.coder) == (0.75, "le90")
    assert differences(first, train(flag).config) == {}

    export_variables(source, {}, run="another")
    assert "started from other weights than source" in train(flag).message
    assert differences(first, train("--workdir=run", same=False).config) == {}


@pytest.fixture
def headings(monkeypatch):
    """The flag for headings, which the tiny config's head then takes."""
    monkeypatch.setattr(HeadConfig, "with_headings", lambda self: self)
    return "--config.data.heading=True"


def begin_at_the_top_left(*classes):
    for path in Path("scenes/train/labelTxt").iterdir():
        rows = [line.split() for line in path.read_text().splitlines()]
        for row in (row for row in rows if row[8] in classes):
            quad = np.reshape(row[:8], (4, 2))
            row[:8] = np.roll(quad, -quad.astype(float).sum(1).argmin(), axis=0).ravel()
        path.write_text("".join(f"{' '.join(row)}\n" for row in rows))


def test_a_head_without_headings_refuses_them_before_any_data_is_read(train):
    IMAGE.write_text("damaged")
    assert "`auto` or `exact_sa3`" in train("--config.data.heading=True").message


def test_labels_that_give_no_headings_do_not_silently_train_them(train, headings):
    assert set(train(headings, "--workdir=all").config.data.heading_classes) == set(KINDS)
    begin_at_the_top_left("pool")
    some = train(headings, "--workdir=some")
    assert set(some.config.data.heading_classes) == {*KINDS} - {"pool"} and "labels of pool give no" in some.message
    begin_at_the_top_left(*KINDS)
    assert "data.heading=False" in train(headings).message and not RUN.steps()
    assert "has 'yacht'" in train(headings, "--config.data.heading_classes=yacht").message
    assert train(headings, "--config.data.heading_classes=Boat").config.data.heading_classes == ("boat",)


def test_fine_tuning_inherits_headings_unless_told_not_to(train, headings):
    source = Workdir("source")
    source.write_config(train("--workdir=first", headings).config)
    export_variables(source, {}, run="one")
    flag = "--config.train.init_from=source"
    assert train(flag).config.data.heading_classes and train(flag).config.data.heading
    assert not train(flag, "--workdir=plain", "--config.data.heading=False").config.data.heading
