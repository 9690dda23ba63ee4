"""Anchors on a level's grid, and their aspect ratios by K-means."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxrot.geometry.arrays import columns, from_columns


def grid_anchors(shape: Sequence[int], stride: int, cell: np.ndarray, origin: float = 0.0) -> jax.Array:
    """The anchors `cell` in each cell of a level of `shape` (rows, columns), as boxes [rows · columns, A, 5].

    `cell` [A, 3] is (w, h, θ), with sides in cells. The first cell's centre is at (`origin`, `origin`), in pixels.
    """
    y, x = jnp.indices(tuple(shape), jnp.float32).reshape(2, -1, 1) * stride + origin
    w, h, angle = columns(jnp.asarray(cell))
    return from_columns(x, y, w * stride, h * stride, angle)


def anchor_rects(shape: tuple[int, ...], stride: int, scales: Sequence[float], ratios: Sequence[float]) -> jax.Array:
    """The RPN's upright anchors on a level of `shape` (rows, columns), as [rows · columns · A, 4].

    They are ordered by row, column, ratio (height over width) and scale, and centred on (column, row) · stride.
    """
    root = np.sqrt(np.asarray(ratios, np.float32))[:, None]
    sides = np.asarray(scales, np.float32)
    cell = np.stack([1 / root * sides, root * sides, 0 * root * sides], axis=-1).reshape(-1, 3)
    x, y, w, h, _ = columns(grid_anchors(shape, stride, cell).reshape(-1, 5))
    return from_columns(x - w / 2, y - h / 2, x + w / 2, y + h / 2)


def cluster_ratios(sides: np.ndarray, clusters: int) -> tuple[float, ...]:
    """Anchor ratios for boxes of widths and heights `sides` [N, 2], by K-means on ln(height / width).

    Each value's negative is added, since an object can lie either way, so the ratios come in reciprocal pairs.
    Equal ratios are given once. SciPy's K-means cannot keep its centres paired, and loses some where boxes are square.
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
