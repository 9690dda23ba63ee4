import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.errors import InputError
from jaxrot.devices.slurm import own_gpus
from tests.training.launch import ROOT, free_port


def task(number, tasks, granted, visible=None, **more):
    """The variables of a task on the second of three nodes."""
    variables = {"JOB_ID": 1, "STEP_NODELIST": "n[1-3]", "NTASKS": 1 + 2 * tasks, "PROCID": 1 + number, "NODEID": 1}
    variables |= {"LOCALID": number, "STEP_TASKS_PER_NODE": f"1,{tasks}(x2)", "GPUS_ON_NODE": granted, **more}
    seen = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(granted) if visible is None else visible))}
    return {f"SLURM_{name}": str(value) for name, value in variables.items()} | seen


@given(st.integers(1, 8), st.integers(1, 8), st.booleans())
def test_a_nodes_tasks_use_each_granted_gpu_once_or_refuse(tasks, granted, bound):
    share = max(granted // tasks, 1)
    views = [[(n * share + i) % granted for i in range(share)] if bound else range(granted) for n in range(tasks)]
    if granted % tasks:
        with pytest.raises(InputError, match="one task for each GPU, or one for each node"):
            own_gpus(task(0, tasks, granted, views[0]))
        return
    picks = [own_gpus(task(n, tasks, granted, view)) or range(len(view)) for n, view in enumerate(views)]
    assert sorted(view[i] for view, pick in zip(views, picks, strict=True) for i in pick) == list(range(granted))


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        (task(0, 1, 4), [0, 1, 2, 3]),
        (task(3, 4, 4), [3]),
        (task(3, 4, 4, [0], GPUS_PER_TASK=1), None),
        (task(3, 4, 1, [0], GPUS_PER_TASK="h100:1"), None),  # the count is the task's own
        (task(3, 4, 1, [0], STEP_GPUS="4,5,6,7"), None),
        (task(3, 4, 4, GPUS_PER_TASK=1), [3]),  # with --gpu-bind=none
        (task(0, 1, 0), None),
        (task(1, 2, 0), [1]),
    ],
)
def test_the_usual_ways_of_asking_for_gpus(variables, wanted):
    assert own_gpus(variables) == wanted


def test_one_task_that_sees_only_some_of_its_nodes_gpus_is_refused():
    with pytest.raises(InputError, match=r"granted 4 GPU.* 1 task.* see 1 each"):
        own_gpus(task(0, 1, 4, [0]))


@pytest.mark.parametrize(("visible", "wanted"), [("0,1,2,3", "0,1,2,3"), ("", "all")])
def test_jax_is_told_the_gpus_and_no_process_waits_for_anothers_tuning(visible, wanted, monkeypatch, tmp_path):
    script = f"""
import jax
from jaxrot.devices import hosts

hosts.connect("127.0.0.1:{free_port()}", None, None, slurm=True, timeout=20)
jax.jit(abs)(1.0)
print(jax.config.values["jax_cuda_visible_devices"])
"""
    alone = {"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "CUDA_VISIBLE_DEVICES": visible, "JAX_PLATFORMS": "cpu"}
    for name, value in (task(0, 1, 0) | alone).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("XLA_FLAGS", f"--xla_dump_to={tmp_path}")
    script = "from tests.training.launch import stay_on_loopback; stay_on_loopback()" + script
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines()[-1:] == [wanted], done.stderr
    assert "xla_gpu_shard_autotuning: false" in next(tmp_path.glob("*abs*.debug_options")).read_text()
