"""What both sides of a comparison share: the models, seeded weights and tiles, and the sampling order.

MMRotate's Python imports this too, so it uses NumPy alone, and the generator whose streams never change.
"""

import zlib
from typing import NamedTuple

import numpy as np

STEPS = 3
Arrays = dict[str, np.ndarray]


class Case(NamedTuple):
    ours: str  # a shipped config
    theirs: str  # one of MMRotate's
    depth: int = 50
    narrow: bool = False  # few channels, classes and proposals, and only a sample of each output is recorded


_ROI_TRANSFORMER = "roi_trans/roi_trans_r50_fpn_1x_dota_le90.py"
_RETINANET = "rotated_retinanet/rotated_retinanet_obb_r50_fpn_1x_dota_le90.py"
FULL = {
    "redet": Case("redet", "redet/redet_re50_refpn_1x_dota_le90.py"),
    "roi_transformer": Case("roi_transformer", _ROI_TRANSFORMER),
    "retinanet": Case("retinanet", _RETINANET),
}
NARROW = {
    "redet_hrsc": Case("redet", "redet/redet_re50_refpn_3x_hrsc_le90.py", 18, True),
    "roi_transformer": Case("roi_transformer", _ROI_TRANSFORMER, 18, True),
    "retinanet": Case("retinanet", _RETINANET, 18, True),
    "retinanet_hbb_le135": Case("retinanet", _RETINANET.replace("obb", "hbb").replace("le90", "le135"), 50, True),
}


class Tiles(NamedTuple):
    images: np.ndarray  # [B, H, W, 3] uint8
    extents: np.ndarray  # [B, 2]
    boxes: np.ndarray  # [B, N, 5] le90; the valid ones come first
    labels: np.ndarray  # [B, N]
    valid: np.ndarray  # [B, N] bool


def seeded_tiles() -> Tiles:
    """Two small tiles of coloured blocks and noise, with boxes at random."""
    random = np.random.RandomState(0)
    blocks = random.randint(0, 160, (2, 12, 16, 3)).repeat(8, axis=1).repeat(8, axis=2)
    images = (blocks + random.randint(0, 96, blocks.shape)).astype(np.uint8)
    boxes = random.uniform((15, 15, 30, 14, -np.pi / 2), (105, 75, 70, 30, np.pi / 2), (2, 6, 5)).astype(np.float32)
    extents = np.array([[96, 128], [90, 116]], np.int32)
    return Tiles(images, extents, boxes, random.randint(0, 3, (2, 6)), np.arange(6) < np.array([[6], [4]]))


def seeded_tensors(shapes: dict[str, list[int]], gains: Arrays, seed: int = 0) -> Arrays:
    """A state dict in which no norm is the identity and no bias is zero. `gains` multiply tensors by name."""
    last_norm = ".bn3." if any(".bn3." in name for name in shapes) else ".bn2."
    tensors = {}
    for name, shape in shapes.items():
        random = np.random.RandomState([seed, zlib.crc32(name.encode())])
        if name.endswith(("bias", "running_mean")):
            values = 0.1 * random.standard_normal(shape)
        elif name.endswith("weights") or len(shape) > 1:
            values = random.standard_normal(shape)
        else:
            values = random.uniform(0.7, 1.4, shape)
        # A random network amplifies rounding errors unless its residual branches are weak.
        damping = 0.1 if last_norm in name and name.endswith(("weight", "bias")) else 1.0
        tensors[name] = (damping * values).astype(np.float32) * np.float32(gains.get(name, 1.0))
    return tensors


def priorities(count: int, shuffled: bool) -> np.ndarray:
    """[count] in [0, 1): both sides' samplers take the candidates with the highest first.

    Anchors are shuffled. RoIs are taken in their order, so that two proposals whose scores are equal but for rounding
    can swap places without changing the sample.
    """
    ranks = np.random.RandomState(0).permutation(count) if shuffled else np.arange(count)[::-1]
    return (ranks / count).astype(np.float32)


def thin(values: np.ndarray, case: Case) -> np.ndarray:
    """All of `values`, or for a narrow case 16 of them."""
    values = np.asarray(values)
    return values.ravel()[np.random.RandomState(0).randint(values.size, size=16)] if case.narrow else values
