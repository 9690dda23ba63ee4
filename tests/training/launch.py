"""Starts jaxrot's command line in other processes, on virtual CPU devices and on loopback only."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parents[2]
TIMEOUT = 600  # Only a hang takes this long.


def launch(words, *, devices=1, stand_in=False, **environment):
    """Runs one process to its end."""
    environment = {key: value for key, value in os.environ.items() if "_proxy" not in key.lower()} | environment
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, "-m", "tests.training.launch", "stand-in" if stand_in else "real", *map(str, words)]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=TIMEOUT)


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def launch_pair(words, *, environments=({}, {}), slurm=False, **options):
    """Runs two processes of two devices each, as one job."""
    port = free_port()

    def one(index):
        flags = [f"--coordinator=127.0.0.1:{port}", "--process-count=2", f"--process-id={index}"]
        variables = {}
        if slurm:
            flags = ["--slurm"]
            variables = {
                "SLURM_JOB_ID": "1",
                "SLURM_STEP_NODELIST": "127.0.0.1",
                "SLURM_NTASKS": "2",
                "SLURM_PROCID": str(index),
                "SLURM_LOCALID": str(index),
                "JAX_COORDINATOR_PORT": str(port),
                "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
            }
        return launch([*words, *flags], devices=2, **options, **variables, **environments[index])

    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(one, range(2)))


def stay_on_loopback():
    from jax._src.lib import _jax

    # JAX has no setting for this, and would listen at whatever address the machine's name has.
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")


def _main():
    import jaxrot.api
    import jaxrot.cli

    stay_on_loopback()
    if sys.argv[1] == "stand-in":
        from tests.training import stand_in

        jaxrot.api.train_and_evaluate = stand_in.train_and_evaluate
    return jaxrot.cli.main(sys.argv[2:])


if __name__ == "__main__":
    sys.exit(_main())
