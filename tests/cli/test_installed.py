"""The other programs that the docs tell users to run come with the package."""

import subprocess
import sysconfig
from pathlib import Path

from tensorboardX import SummaryWriter


def test_the_tensorboard_command_reads_events(tmp_path):
    with SummaryWriter(str(tmp_path)) as writer:
        writer.add_scalar("train/loss", 0.5, 1)
    command = [Path(sysconfig.get_path("scripts"), "tensorboard"), "--inspect", f"--logdir={tmp_path}"]
    assert "train/loss" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
