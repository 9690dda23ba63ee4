from typing import NamedTuple

import pytest

import jaxrot.api
from jaxrot.checkpoints.workdir import Workdir
from jaxrot.cli import main
from tests.training import stand_in

CONFIG = """
from jaxrot.config.schema import default_config

def get_config():
    config = default_config()
    config.train.update(steps=12, batch_size=8, log_every=1, checkpoint_every=4, warmup_share=0.25)
    return config
"""


class Result(NamedTuple):
    returncode: int
    stderr: str


@pytest.fixture(scope="session")
def words(tmp_path_factory):
    """The command line of a stand-in run: words(workdir, steps=3) sets train.steps."""
    folder = tmp_path_factory.mktemp("stand-in")
    (folder / "config.py").write_text(CONFIG)
    (folder / "data").mkdir()

    def words(workdir, *extra, **train):
        overrides = [f"--config.train.{key}={value}" for key, value in train.items()]
        places = [f"--config={folder}/config.py", f"--data={folder}/data", f"--workdir={workdir.path}"]
        return [*places, *overrides, *extra]

    return words


def _run_here(words, **environment):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jaxrot.api, "train_and_evaluate", stand_in.train_and_evaluate)
        for name, value in environment.items():
            patch.setenv(name, value)
        return main(words)


@pytest.fixture
def train(words, capsys):
    """Runs the stand-in command in this process."""

    def train(workdir, *extra, mishaps="", scores="", **settings):
        status = _run_here(words(workdir, *extra, **settings), MISHAPS=mishaps, SCORES=scores)
        return Result(status, capsys.readouterr().err)

    return train


@pytest.fixture
def workdir(tmp_path):
    return Workdir(tmp_path / "run")


@pytest.fixture(scope="session")
def unbroken(words, tmp_path_factory):
    """A finished run of 12 steps on one device. Do not change it."""
    workdir = Workdir(tmp_path_factory.mktemp("unbroken"))
    assert _run_here(words(workdir)) == 0
    return workdir
