"""The steerable filter basis of the group C8 (Weiler and Cesa, "General E(2)-Equivariant Steerable CNNs", 2019).

Its elements have e2cnn's order and scale, so ReDet's released weights are coefficients of this basis.
"""

import collections
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxrot.ops.roi_align import ORIENTATIONS

_RING_WIDTHS = {1: (0.005,), 3: (0.005, 0.4), 7: (0.005, 0.6, 0.6, 0.4)}
_IRREPS = range(ORIENTATIONS // 2 + 1)


class Basis(NamedTuple):
    filters: np.ndarray  # [N, k, k, input orientations, output orientations]
    variances: np.ndarray  # [N]: the initial variance of each coefficient, times the number of input fields
    irreps: np.ndarray  # [N]: the irreducible representation that each filter's output lies in


@functools.cache
def steerable_basis(size: int, regular_input: bool) -> Basis:
    """The filters from one field to one regular field. An input that is not regular is one plain channel."""
    row, column = np.indices((size, size)) - size // 2
    radius, azimuth = np.hypot(column, row), np.arctan2(-row, column)
    filters, pairs = [], []
    for ring, width in enumerate(_RING_WIDTHS[size]):
        profile = np.exp(-((radius - ring) ** 2) / (2 * width**2))
        for source, target in itertools.product(_IRREPS if regular_input else [0], _IRREPS):
            into, out_of = _embedding(target), _embedding(source) if regular_input else np.ones((1, 1))
            for frequency, block in _angular_blocks(source, target, 3 * ring, azimuth):
                # A filter that varies with the azimuth has no value at the centre.
                taps = profile * ((radius > 0) | (frequency == 0))
                element = np.einsum("pm,mnyx,qn,yx->yxqp", into, block, out_of, taps)
                filters.append(element * np.sqrt(into.shape[1] / np.sum(element**2)))
                pairs.append((source, target))
    elements = collections.Counter(pairs)
    sources = collections.Counter(target for _, target in elements)
    variances = [1 / (sources[target] * elements[source, target]) for source, target in pairs]
    return Basis(np.array(filters, np.float32), np.array(variances, np.float32), np.array(pairs)[:, 1])


@functools.cache
def irrep_frames(count: int) -> np.ndarray:
    """For the basis of `count` filters, the maps [irreps, 2, K, count] from its coefficients to each output irrep's.

    The first of each pair picks them out, padded to K. The second also multiplies them by i, if the irrep is complex.
    """
    bases = (steerable_basis(size, regular) for size in _RING_WIDTHS for regular in (True, False))
    filters, _, irreps = next(basis for basis in bases if len(basis.filters) == count)
    frames = np.zeros((len(_IRREPS), 2, np.bincount(irreps).max(), count), np.float32)
    for irrep in np.unique(irreps):
        (own,) = np.nonzero(irreps == irrep)
        frames[irrep, 0, np.arange(len(own)), own] = 1
        if _dimension(irrep) == 2:
            cos, sin = _embedding(irrep).T
            turned = filters[own] @ (np.outer(cos, sin) - np.outer(sin, cos))
            before, after = (x.reshape(len(own), -1).T for x in (filters[own], turned))
            mixing = np.linalg.lstsq(before, after, rcond=None)[0]
            frames[irrep, 1, : len(own)] = mixing @ frames[irrep, 0, : len(own)]
    return frames


def _embedding(irrep: int) -> np.ndarray:
    """The orthonormal columns [8, d] that carry an irreducible representation inside the regular one."""
    phase = 2 * np.pi * irrep * np.arange(ORIENTATIONS) / ORIENTATIONS
    columns = np.stack([np.cos(phase), np.sin(phase)], axis=1)[:, : _dimension(irrep)]
    return columns / np.linalg.norm(columns, axis=0)


def _dimension(irrep: int) -> int:
    return 1 if irrep in (0, ORIENTATIONS // 2) else 2


def _angular_blocks(source: int, target: int, limit: int, azimuth: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each frequency up to `limit` that steers between two irreps, with its block [d_target, d_source, k, k]."""
    rows, columns = _dimension(target), _dimension(source)
    signs = {(2, 2): (1, -1), (1, 1): (1,)}.get((rows, columns), (-1,))
    for phase, sign, frequency in itertools.product((0, np.pi / 2), signs, range(-limit, limit + 1)):
        redundant = rows == columns == 1 and (frequency < 0 or (frequency == 0 and phase > 0))
        if (frequency - target + sign * source) % ORIENTATIONS == 0 and not redundant:
            cos, sin = np.cos(frequency * azimuth + phase), np.sin(frequency * azimuth + phase)
            yield frequency, np.array([[cos, -sign * sin], [sin, sign * cos]])[:rows, :columns]
