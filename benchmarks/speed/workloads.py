"""The inputs that both sides are timed on. MMRotate's Python imports this too, so it uses NumPy alone."""

import numpy as np

from benchmarks.parity.cases import Tiles

OBJECTS = 60  # in a training tile
CANDIDATES = 2000  # of each tile, into the last NMS
NMS_THRESHOLD = 0.1
LEARNING_RATE = 1e-3  # about that of a warm-up's first step
CALIBRATION_SIZE = 256
TILE, GAP = 1024, 200


def tile_size(small: bool) -> int:
    return 128 if small else TILE


def box_count(full: int, small: bool) -> int:
    return full // 20 if small else full


def random_boxes(count: int, extent: float = TILE, seed: int = 0) -> np.ndarray:
    """[count, 5] le90 boxes anywhere in a square, 16 to 96 pixels long and up to four times as long as wide."""
    random = np.random.RandomState(seed)
    x, y, length, aspect, angle = random.uniform(
        (0, 0, 16, 1, -np.pi / 2), (extent, extent, 96, 4, np.pi / 2), (count, 5)
    ).T
    return np.column_stack([x, y, length, length / aspect, angle]).astype(np.float32)


def distinct_scores(count: int) -> np.ndarray:
    return ((np.random.RandomState(1).permutation(count) + 1) / count).astype(np.float32)


def noise_tiles(size: int, classes: int, batch: int = 1, objects: int = OBJECTS) -> Tiles:
    """Tiles of noise with about ImageNet's mean and spread, and boxes at random."""
    images = np.random.RandomState(0).randint(15, 215, (batch, size, size, 3)).astype(np.uint8)
    boxes = np.stack([random_boxes(objects, size, seed) for seed in range(batch)])
    labels = np.tile(np.arange(objects, dtype=np.int32) % classes, (batch, 1))
    return Tiles(images, np.full((batch, 2), size, np.int32), boxes, labels, np.ones((batch, objects), bool))
