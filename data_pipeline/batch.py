"""What the training step is fed."""

from typing import NamedTuple

import numpy as np


class Batch(NamedTuple):
    """One host's share of a batch. N is the tile set's capacity, so no object is left out."""

    images: np.ndarray  # [B, H, W, 3] uint8
    extents: np.ndarray  # [B, 2] int32: the height and width of the content; the rest is padding
    quads: np.ndarray  # [B, N, 4, 2] float32, in input pixels
    labels: np.ndarray  # [B, N] int32
    valid: np.ndarray  # [B, N] bool
    tiles: np.ndarray  # [B] int32: indices into the tile set
