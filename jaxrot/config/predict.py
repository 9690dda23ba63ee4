"""The `predict` section."""

from ml_collections import ConfigDict


def defaults() -> ConfigDict:
    """From a network's outputs to a scene's detections."""
    c = ConfigDict()
    c.score_threshold = 0.05
    c.nms = 0.1  # within a tile, per class
    c.candidates = 4000  # per tile, into that NMS
    c.max_detections = 2000  # per tile
    c.merge_nms = 0.1  # between tiles, per class
    c.merge_nms_by_class = ()  # (class name, threshold) pairs that replace `merge_nms`
    return c
