"""`jaxrot.train` on the stand-in model: callbacks, signals, messages and mistakes."""

import logging
import runpy
import signal
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import ModuleType

import pytest

import jaxrot
import jaxrot.api
from jaxrot.checkpoints.saved_steps import restore_variables
from jaxrot.checkpoints.workdir import Workdir
from tests.training import stand_in
from tests.training.comparing import assert_same_run, losses
from tests.training.launch import ROOT


@pytest.fixture
def call(words, monkeypatch):
    monkeypatch.setattr(jaxrot.api, "train_and_evaluate", stand_in.train_and_evaluate)

    def call(workdir, *overrides, callbacks=()):
        config, data, _ = (word.partition("=")[2] for word in words(workdir))
        jaxrot.train(config=config, data=data, workdir=str(workdir.path), overrides=overrides, callbacks=callbacks)

    return call


def test_callbacks_get_the_logs_and_cannot_spoil_them_nor_can_samples_change_the_run(
    call, workdir, unbroken, monkeypatch
):
    monkeypatch.setenv("SCORES", "0.2 0.1")
    monkeypatch.setenv("SAMPLED", "3 4")
    seen = []
    callbacks = [lambda step, metrics: metrics.clear(), lambda step, metrics: seen.append({"step": step, **metrics})]
    call(workdir, "train.validate_every=5", "train.keep_checkpoints=9", callbacks=callbacks)
    assert [line for line in seen if "loss" in line] == workdir.read_log()
    assert [line for line in seen if "loss" not in line] == workdir.read_validation()
    assert_same_run(workdir, unbroken)

    sampled = {line["step"]: line["sample_bias"] for line in seen if "sample_ap50" in line}
    assert list(sampled) == [3, 4] and sampled[4] == restore_variables(workdir, 4)[0]["params"]["out"]["bias"][0]
    assert workdir.steps() == [4, 5, 8, 10, 12] and workdir.best_step() == 5  # though a sample scored higher


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_raises_and_the_next_call_resumes(call, workdir, unbroken, monkeypatch, name):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    monkeypatch.setenv("MISHAPS", f"{name}@5")
    with pytest.raises(KeyboardInterrupt, match=f"{name} and saved at step 6"):
        call(workdir)
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers
    monkeypatch.delenv("MISHAPS")
    with ThreadPoolExecutor(1) as thread:  # where no handler can be set
        thread.submit(call, workdir).result()
    assert_same_run(workdir, unbroken)


def test_sigterm_raises_before_training_begins_too(tmp_path, monkeypatch):
    def terminate(*_):
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr("jaxrot.training.experiment.open_experiment", terminate)
    with pytest.raises(KeyboardInterrupt, match=r"Stopped by SIGTERM\.$"):
        jaxrot.train("rebidet_sa3_eas:demo", tmp_path / "data", tmp_path / "run")


def test_a_callbacks_error_reaches_the_caller_and_frees_the_run(call, workdir, unbroken):
    with pytest.raises(ZeroDivisionError):
        call(workdir, callbacks=[lambda step, metrics: 1 / (step - 6)])
    call(workdir)
    assert_same_run(workdir, unbroken)


def test_a_notebook_gets_a_bar_and_a_quiet_logger_nothing(call, tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.setitem(sys.modules, "ipykernel", ModuleType("ipykernel"))
    call(first := Workdir(tmp_path / "first"))
    shown = capsys.readouterr().err
    last = first.read_log()[-1]
    assert "100%" in shown and f"Step 12/12: loss {last['loss']:.4f}, draw {last['train_draw']:.2f}, " in shown
    assert "\r" in shown and "progress" not in shown and shown.count("Compiling") == 1
    assert not logging.getLogger("jaxrot").handlers

    caplog.set_level(logging.WARNING, "jaxrot")
    call(Workdir(tmp_path / "second"))
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Name a config"),
        ({"config": "absent"}, "no such config"),
        ({"config": "redet:cpu", "data": "absent"}, "no dataset at absent"),
        ({"config": "redet:demo", "overrides": ["train.stesp=1"]}, "train.steps"),
        ({"config": "redet:demo", "overrides": "seed=1"}, "Give a list"),
        ({"config": "redet:demo", "overrides": {"seed": 1}}, "Give a list"),
        ({"config": "redet:demo", "callbacks": print}, "Give a list"),
    ],
)
def test_mistakes_raise_and_write_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(jaxrot.InputError, match=message):
        jaxrot.train(**arguments)
    assert not list(tmp_path.iterdir())


def test_the_tracker_example(call, words, workdir, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCORES", "0.7 0.4")
    monkeypatch.setattr("sys.argv", ["tracker.py", *words(workdir), "train.validate_every=5"])
    runpy.run_path(str(ROOT / "examples/tracker.py"), run_name="__main__")
    assert f"{workdir.path}: AP50 0.700 at step 5" in capsys.readouterr().out
    with closing(sqlite3.connect("tracker.sqlite")) as database:
        assert dict(database.execute("SELECT step, value FROM metrics WHERE name = 'loss'")) == losses(workdir)
