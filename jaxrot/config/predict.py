"""The `predict` section."""

from ml_collections import ConfigDict


def defaults() -> ConfigDict:
    """From a network's outputs to a scene's detections."""
    c = ConfigDict()
    c.score_threshold = 0.05
    c.nms = 0.1  # within a tile, per class
    c.candidates = 4000  # per tile, into that NMS
    c.max_detections = 2000  # per tile
    c.room = 16  # a tile that fills the caps on proposals or detections is run again, with up to this many times more
    c.merge = "seams"  # "seams" also mends cut objects and averages scores; "nms" is NMS alone
    c.merge_nms = 0.1  # between tiles, per class
    c.merge_nms_by_class = ()  # (class name, threshold) pairs that replace `merge_nms`
    c.zooms = (1.0,)  # predict at each of these multiples of the scales that were trained at
    c.views = "one"  # average over "flips" (4 views), quarter "turns" (4) or "all" (8)
    # The largest side of a window, in input pixels; -1: the quickest on the device; 0: windows are training tiles.
    c.window = 0
    c.window_shapes = 6  # at most, each with a compiled program
    c.image_sizes = ()  # (width, height) of the images that those shapes should suit; training records its own
    c.turn_windows = False  # a window may get a quarter turn to fit a shape, for a network that turns with its input
    c.tiles_per_device = 0  # in each call of the network; 0: one on a CPU, four million pixels on an accelerator
    return c
