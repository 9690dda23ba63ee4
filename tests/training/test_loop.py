"""What a run writes, and how it stops, resumes and is extended, on the stand-in model."""

import errno
import shutil
import struct
from unittest.mock import Mock

import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from jaxrot.checkpoints.saved_steps import restore_variables, save_variables
from tests.training import stand_in
from tests.training.comparing import assert_same_run, final_state, losses


@pytest.fixture
def finished(unbroken, workdir):
    """A moved copy of a finished run."""
    shutil.copytree(unbroken.path, workdir.path)
    return workdir


def read_events(path):
    data = path.read_bytes()
    while data:
        (size,) = struct.unpack("<Q", data[:8])
        yield Event.FromString(data[12 : 12 + size])
        data = data[16 + size :]


def test_a_run_learns_and_logs_every_step(unbroken):
    log = unbroken.read_log()
    assert [line["step"] for line in log] == list(range(1, 13))
    assert log[-1]["loss"] < log[0]["loss"] / 2
    assert [line["seconds"] for line in log] == sorted(line["seconds"] for line in log)
    assert [line["progress"] for line in log] == pytest.approx(np.arange(12) / 12)
    assert [log[i]["learning_rate"] for i in (0, 3, 8, 11)] == pytest.approx([0.02 / 3, 0.02, 0.002, 0.0002])
    assert unbroken.steps() == [4, 8, 12]
    assert unbroken.trained_on() == {"a scene"}


def test_tensorboard_has_the_same_losses(unbroken):
    (path,) = unbroken.events.glob("*tfevents*")
    plotted = {e.step: v.simple_value for e in read_events(path) for v in e.summary.value if v.tag == "train/loss"}
    assert plotted == pytest.approx(losses(unbroken))


def test_a_line_is_the_mean_since_the_line_before(train, workdir, unbroken):
    result = train(workdir, log_every=5)
    each = list(losses(unbroken).values())
    expected = {1: each[0], 5: np.mean(each[1:5]), 10: np.mean(each[5:10]), 12: np.mean(each[10:])}
    assert losses(workdir) == pytest.approx(expected)
    assert "Step 10/12: loss" in result.stderr and "ETA" in result.stderr and "\r" not in result.stderr


@pytest.mark.parametrize("name, status", [("SIGTERM", 143), ("SIGINT", 130)])
def test_a_signal_saves_and_stops_and_the_run_resumes_exactly(train, workdir, unbroken, name, status):
    stopped = train(workdir, mishaps=f"{name}@5")
    assert stopped.returncode == status
    assert workdir.steps() == [4, 6] and "saved at step 6" in stopped.stderr

    resumed = train(workdir)
    assert resumed.returncode == 0 and "Resuming from step 6 of 12" in resumed.stderr
    assert_same_run(workdir, unbroken)
    seconds = [line["seconds"] for line in workdir.read_log()]
    assert seconds == sorted(seconds)


def test_a_second_ctrl_c_does_not_wait(train, workdir):
    assert train(workdir, mishaps="SIGINT@5 SIGINT@6").returncode == 130
    assert workdir.steps() == [4]


def test_the_latest_checkpoints_and_the_best_are_kept(train, workdir):
    settings = {"checkpoint_every": 1, "keep_checkpoints": 2, "validate_every": 3}
    assert train(workdir, scores="0.2 0.7", mishaps="SIGTERM@7", **settings).returncode == 143
    assert train(workdir, scores="0.5", **settings).returncode == 0
    assert [(line["step"], line["ap50"]) for line in workdir.read_validation()] == [(3, 0.2), (6, 0.7), (9, 0.5)]
    assert workdir.steps() == [6, 11, 12]
    assert [restore_variables(workdir, step)[1] for step in ("best", None, 11)] == [6, 12, 11]


def test_a_validation_that_was_cut_off_is_made_up(train, workdir):
    assert train(workdir, validate_every=6, mishaps="SIGTERM@6").returncode == 143
    assert workdir.steps()[-1] == 6 and not workdir.read_validation()
    assert train(workdir, validate_every=6, scores="0.4").returncode == 0
    assert workdir.best_step() == 6


def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(train, finished, unbroken):
    largest = max((finished.checkpoints / "12").rglob("*"), key=lambda path: path.is_file() and path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-100])
    result = train(finished)
    assert "12 is damaged" in result.stderr and "Resuming from step 8" in result.stderr
    assert_same_run(finished, unbroken)
    assert (finished.checkpoints / "12.damaged").is_dir()


def test_a_run_with_only_damaged_checkpoints_is_not_started_over(train, finished):
    for record in finished.checkpoints.glob("*/record.json"):
        record.write_text("")
    result = train(finished)
    assert result.returncode == 2 and "There is no older one" in result.stderr
    assert finished.steps() == [4, 8, 12] and len(finished.read_log()) == 12


def test_a_finished_run_is_left_alone(train, finished, unbroken):
    result = train(finished, log_every=3)
    assert result.returncode == 0 and "has finished" in result.stderr
    assert finished.log.read_bytes() == unbroken.log.read_bytes()
    train(finished, "--config.predict.nms=0.4")
    assert finished.read_config().predict.nms == 0.4  # as in the evaluation that follows


def test_more_steps_extend_a_run_on_the_new_schedule(train, finished):
    result = train(finished, steps=24)
    assert "Extending the run from 12 to 24 steps" in result.stderr
    rates = {line["step"]: line["learning_rate"] for line in finished.read_log()}
    assert list(rates) == list(range(1, 25))
    assert [rates[step] for step in (12, 13, 17, 24)] == pytest.approx([0.0002, 0.02, 0.002, 0.0002])
    assert finished.read_config().train.steps == 24


def test_a_heads_caps_on_prediction_may_change_and_those_on_training_may_not(train, finished):
    assert train(finished, "--config.model.rpn.proposals=77").returncode == 0
    assert train(finished, "--config.model.rpn.train_proposals=77").returncode == 2


def test_another_config_is_refused_and_its_keys_are_named(train, finished, unbroken):
    result = train(finished, "--config.seed=3", momentum=0.5, log_every=2)
    assert result.returncode == 2
    assert "seed: was 0, is now 3" in result.stderr and "train.momentum: was 0.9, is now 0.5" in result.stderr
    assert "log_every" not in result.stderr

    shorter = train(finished, steps=10)
    assert shorter.returncode == 2 and "train.steps=12" in shorter.stderr
    assert finished.config.read_bytes() == unbroken.config.read_bytes()


def test_imported_weights_are_not_trained_over(train, workdir, unbroken):
    workdir.write_config(unbroken.read_config())
    save_variables(workdir, stand_in.initial_variables())
    result = train(workdir)
    assert result.returncode == 2 and "train.init_from" in result.stderr


def test_a_second_live_run_is_refused(train, workdir):
    with workdir.lock():
        result = train(workdir)
    assert result.returncode == 2 and "Another run is training" in result.stderr


def test_a_disk_that_fills_under_the_log_is_named(train, workdir, monkeypatch):
    monkeypatch.setattr(
        "jaxrot.checkpoints.workdir.Workdir.append_log", Mock(side_effect=OSError(errno.ENOSPC, "No space left"))
    )
    result = train(workdir)
    assert result.returncode == 2 and "No space left. Make room" in result.stderr


def test_a_non_finite_step_is_skipped_and_named(train, workdir):
    result = train(workdir, mishaps="bad-loss@2 bad-gradient@4", max_non_finite=2)
    assert result.returncode == 0
    assert "Step 2 was skipped" in result.stderr and "tile-8; tile-9" in result.stderr
    assert list(losses(workdir)) == [1, 3, *range(5, 13)]
    assert all(np.isfinite(value).all() for value in jax.tree.leaves(final_state(workdir)))


def test_non_finite_steps_in_a_row_stop_the_run(train, workdir, unbroken):
    result = train(workdir, mishaps="bad-loss@5 bad-gradient@6 bad-loss@7", max_non_finite=3, checkpoint_every=2)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "from step 5 to step 7" in result.stderr and "Step 5 had the tiles tile-32;" in result.stderr
    jax.tree.map(np.testing.assert_array_equal, restore_variables(workdir)[0], restore_variables(unbroken, 4)[0])


def test_weights_that_overflow_are_not_saved(train, workdir):
    result = train(workdir, learning_rate=1e30, weight_decay=1e30, checkpoint_every=1)
    assert result.returncode == 1 and "overflowed" in result.stderr
    assert workdir.steps() == []
