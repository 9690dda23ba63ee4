"""Runs in other processes: on several devices and hosts, killed, and out of disk space. They use the stand-in model."""

import signal

import pytest

from jaxrot.checkpoints.saved_steps import restore_variables
from tests.training.comparing import assert_same_run
from tests.training.launch import launch, launch_pair

ROUNDING = 1e-4  # of each array's largest value, after 12 steps


def succeeded(*results):
    for result in results:
        assert result.returncode == 0, result.stderr
    return results[0].stderr


def test_a_run_killed_twice_ends_bit_identical(words, train, workdir, unbroken):
    first = launch(words(workdir), stand_in=True, MISHAPS="SIGKILL@8")
    assert first.returncode == -signal.SIGKILL, first.stderr
    assert workdir.steps() == [4] and workdir.read_log()[-1]["step"] > 4

    in_save = launch(words(workdir), stand_in=True, MISHAPS="SIGKILL-in-save@6")
    assert in_save.returncode == -signal.SIGKILL, in_save.stderr
    assert workdir.steps() == [4] and (workdir.checkpoints / ".partial/params").is_dir()

    assert "Resuming from step 4" in succeeded(train(workdir))
    assert_same_run(workdir, unbroken)
    assert sorted(path.name for path in workdir.checkpoints.iterdir()) == ["12", "4", "8"]


def test_a_full_disk_gives_a_clear_error_and_keeps_the_last_checkpoint(words, train, workdir, unbroken):
    result = launch(words(workdir), stand_in=True, MISHAPS="full-disk@6")
    assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr
    assert "step 8 could not be written" in result.stderr and "step 4 is intact" in result.stderr
    assert [path.name for path in workdir.checkpoints.iterdir()] == ["4"]
    assert restore_variables(workdir)[1] == 4

    succeeded(train(workdir))
    assert_same_run(workdir, unbroken)


def test_a_run_moves_from_four_devices_to_one_and_back(words, train, workdir, unbroken):
    first = launch(words(workdir), stand_in=True, devices=4, MISHAPS="SIGTERM@2")
    assert first.returncode == 143 and "on 4 CPU device(s)" in first.stderr, first.stderr
    assert "Resuming from step 3" in train(workdir, mishaps="SIGTERM@6").stderr
    assert "Resuming from step 7" in succeeded(launch(words(workdir), stand_in=True, devices=4))
    assert_same_run(workdir, unbroken, ROUNDING)


def test_two_slurm_tasks_stop_together_when_one_is_signalled(words, train, workdir, unbroken):
    pair = launch_pair(
        words(workdir), stand_in=True, slurm=True, environments=({}, {"MISHAPS": "SIGTERM@5"}), SAMPLED="2"
    )
    assert "sample_ap50" in workdir.read_log()[1]
    assert [result.returncode for result in pair] == [143, 143], pair
    assert "on 4 CPU device(s)" in pair[0].stderr and "Step" not in pair[1].stderr
    assert workdir.steps() == [4, 6]
    succeeded(train(workdir))
    assert_same_run(workdir, unbroken, ROUNDING)


def test_when_one_process_dies_the_other_exits_and_the_pair_resumes(words, workdir, unbroken):
    for victim, step in ((1, 7), (0, 10)):
        environments = [{}, {}]
        environments[victim] = {"MISHAPS": f"SIGKILL@{step}"}
        pair = launch_pair(words(workdir, "--peer-timeout=20"), stand_in=True, environments=environments)
        assert pair[victim].returncode == -signal.SIGKILL, pair
        assert pair[1 - victim].returncode not in (0, -signal.SIGKILL), pair

    assert "Resuming from step" in succeeded(*launch_pair(words(workdir), stand_in=True))
    assert_same_run(workdir, unbroken, ROUNDING)


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--coordinator=127.0.0.1:1"], "go together"),
        (["--coordinator=127.0.0.1", "--process-count=2", "--process-id=0"], "HOST:PORT"),
        (["--coordinator=127.0.0.1:1", "--process-count=2", "--process-id=2"], "below --process-count=2"),
        (["--slurm"], "SLURM_JOB_ID is not set"),
    ],
)
def test_bad_host_flags_are_refused_before_connecting(train, workdir, monkeypatch, flags, message):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setattr("jax.distributed.initialize", lambda *args, **kwargs: pytest.fail("It tried to connect."))
    result = train(workdir, *flags)
    assert result.returncode == 2 and message in result.stderr
