"""Which of its node's GPUs a Slurm task takes. JAX alone would take the one numbered as the task, and no other."""

import re
from collections.abc import Mapping

from data_pipeline.errors import InputError

_NEEDED = ("SLURM_JOB_ID", "SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")
_REMEDY = "Start one task for each GPU, or one for each node with --ntasks-per-node=1."


def own_gpus(environ: Mapping[str, str]) -> list[int] | None:
    """This task's GPUs, numbered among those that it can see, or None for all that it sees.

    Together, a node's tasks use each GPU that Slurm has granted there once. If they cannot, this raises an InputError.
    """
    if unset := [name for name in _NEEDED if name not in environ]:
        raise InputError(f"--slurm was given, but {unset[0]} is not set. Start the command with srun.")
    task, tasks = int(environ["SLURM_LOCALID"]), _tasks_on_node(environ)
    granted = max(_length(environ.get("SLURM_STEP_GPUS", "")), int(environ.get("SLURM_GPUS_ON_NODE", 0)))
    visible = _length(environ["CUDA_VISIBLE_DEVICES"]) if "CUDA_VISIBLE_DEVICES" in environ else granted
    if not (granted or visible):  # If the node has GPUs, Slurm does not manage them.
        return None if tasks == 1 else [task]

    # With --gpus-per-task or --gpu-bind, each task sees only its own GPUs. Otherwise each sees all.
    if visible < granted and visible * tasks != granted:
        raise InputError(
            f"Slurm granted {granted} GPU(s) on this node, but its {tasks} task(s) see {visible} each. {_REMEDY}"
        )
    if visible < granted or environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2] == str(visible):
        return None
    if visible % tasks:
        raise InputError(f"This node's {visible} GPU(s) do not divide among its {tasks} tasks. {_REMEDY}")
    share = visible // tasks
    return list(range(task * share, (task + 1) * share))


def _length(listed: str) -> int:
    return len([item for item in listed.split(",") if item.strip() not in ("", "-1", "NoDevFiles")])


def _tasks_on_node(environ: Mapping[str, str]) -> int:
    """Slurm writes each node's count in a list such as "4(x2),3"."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
    if counts:
        return counts[int(environ.get("SLURM_NODEID", 0))]
    return -(-int(environ["SLURM_NTASKS"]) // int(environ.get("SLURM_STEP_NUM_NODES", environ.get("SLURM_NNODES", 1))))
