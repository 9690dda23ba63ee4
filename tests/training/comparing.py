"""Comparisons of two runs."""

import jax
import numpy as np

from jaxrot.checkpoints.saved_steps import latest_checkpoint


def final_state(workdir):
    return latest_checkpoint(workdir).read("params", "batch_stats", "optimizer")


def losses(workdir):
    return {line["step"]: line["loss"] for line in workdir.read_log()}


def assert_same_run(found, expected, tolerance=0.0):
    """The same weights, statistics and moments, and the same loss for each step, logged once."""
    assert [line["step"] for line in found.read_log()] == list(losses(expected))
    np.testing.assert_allclose(list(losses(found).values()), list(losses(expected).values()), rtol=tolerance)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max()),
        final_state(found),
        final_state(expected),
    )
