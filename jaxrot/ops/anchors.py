"""The RPN's horizontal anchors, and their aspect ratios by K-means."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np


def anchor_rects(shape: tuple[int, ...], stride: int, scales: Sequence[float], ratios: Sequence[float]) -> jax.Array:
    """The anchors of a level of `shape` (rows, columns), as [rows · columns · A, 4].

    They are ordered by row, column, ratio (height over width) and scale, and centred on (column, row) · stride.
    """
    root = np.sqrt(np.asarray(ratios, np.float32))[:, None]
    sides = np.asarray(scales, np.float32)
    halves = np.stack([stride * (1 / root) * sides, stride * root * sides], axis=-1).reshape(-1, 2) / 2
    rows, columns = jnp.indices(shape, jnp.float32) * stride
    centres = jnp.stack([columns, rows, columns, rows], axis=-1).reshape(-1, 1, 4)
    return (centres + np.concatenate([-halves, halves], axis=-1)).reshape(-1, 4)


def cluster_ratios(sides: np.ndarray, clusters: int) -> tuple[float, ...]:
    """Anchor ratios for boxes of widths and heights `sides` [N, 2], by K-means on ln(height / width).

    Each value's negative is added, since an object can lie either way, so the ratios come in reciprocal pairs.
    Equal ratios are given once.
    """
    sides = sides[(sides > 0).all(axis=1)]
    if not len(sides):
        return tuple(2.0 ** (i - (clusters - 1) / 2) for i in range(clusters))
    values = np.log(sides[:, 1] / sides[:, 0])
    values = np.concatenate([values, -values])
    centres = np.quantile(values, (np.arange(clusters) + 0.5) / clusters)
    for _ in range(300):
        nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, values)
        counts = np.bincount(nearest, minlength=clusters)
        means = np.where(counts, np.bincount(nearest, values, clusters) / np.maximum(counts, 1), centres)
        previous, centres = centres, np.sort(means - means[::-1]) / 2
        if np.allclose(previous, centres):
            break
    return tuple(sorted({round(float(ratio), 4) for ratio in np.exp(centres)}))
