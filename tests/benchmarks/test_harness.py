"""The harness's own arithmetic and verdicts. Nothing here depends on how long anything takes."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.gpu import report
from benchmarks.speed.flops import count_flops
from benchmarks.speed.rows import ROWS, Measured, format_results, misses
from benchmarks.speed.timing import WorkerError, run


def test_flops_follow_products_convolutions_loops_and_gradients():
    a, b = np.ones((3, 5), np.float32), np.ones((5, 7), np.float32)
    assert count_flops(jax.jit(jnp.matmul), a, b) == 2 * 3 * 5 * 7
    assert count_flops(lambda: jax.lax.map(lambda x: x @ b, np.stack([a] * 4))) == 4 * 2 * 3 * 5 * 7

    def convolve(x, kernel):
        return jax.lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")).sum()

    inputs = np.ones((1, 8, 8, 2), np.float32), np.ones((3, 3, 2, 6), np.float32)
    forward = 2 * (4 * 4 * 6) * (3 * 3 * 2)
    assert count_flops(convolve, *inputs) == forward
    assert count_flops(jax.value_and_grad(convolve, (0, 1)), *inputs) == 3 * forward


@pytest.mark.parametrize(
    ("theirs", "missed"),
    [({}, []), ({"seconds": 9.9}, ["time"]), ({"outside_ops": 6.4}, ["outside ops"]), ({"peak_gb": 2.9}, ["memory"])],
)
def test_each_target_is_judged(theirs, missed):
    row, ours = ROWS["redet_train"], {"seconds": 5.0, "peak_gb": 3.0, "flops": 4e9}
    theirs = {"seconds": 10.0, "outside_ops": 6.5, "peak_gb": 3.0} | theirs
    assert misses(row, ours, theirs) == missed
    header, _, line = format_results([Measured(row, [ours, None], theirs)], ["new", "old"], 2e9).splitlines()
    cells = dict(zip(*(map(str.strip, text.split("|")) for text in (header, line)), strict=True))
    assert (cells["new"], cells["old"], cells["Floor"]) == ("5 s", "failed", "2 s")
    assert cells["Met"].startswith("**no**" if missed else "yes")


def test_a_row_without_a_peer_is_not_judged():
    assert format_results([Measured(ROWS["iou"], [{"seconds": 1, "peak_gb": 1}], None)], ["a"], 1).endswith(
        "not judged |"
    )


def test_a_process_that_fails_or_hangs_is_reported():
    with pytest.raises(WorkerError, match="status 1:\nthe cause"):
        run([sys.executable, "-c", "raise SystemExit('the ' + 'cause')"])
    with pytest.raises(WorkerError, match="ran out of time"):
        run([sys.executable, "-c", "import signal; signal.pause()"], timeout=0.1)


def test_wrong_answers_fail_the_gpu_check():
    good = {"numerics": {"rows": [("IoU", 1e-6, 1e-4)]}, "training": {"first": 5.0, "last": 2.0, "saved": True}}
    assert report.faults(good) == []
    for error in (1e-3, float("nan")):
        assert report.faults(good | {"numerics": {"rows": [("IoU", error, 1e-4)]}}) == ["IoU differs from the CPU's"]
    assert report.faults(good | {"training": {"first": 5.0, "last": 5.0, "saved": True}}) == ["the loss did not fall"]
