"""The `model.retinanet` section."""

from ml_collections import ConfigDict


def defaults() -> ConfigDict:
    """The one-stage head. The defaults are MMRotate's OBB le90 baseline."""
    c = ConfigDict()
    c.task = "oriented"  # or "horizontal": upright boxes, scored as DOTA's Task 2

    c.levels = 5  # how many of the pyramid's levels carry anchors, from the finest
    c.depth = 4  # convolutions in each of the two towers
    c.width = 256
    c.norm_groups = 0  # above 0: group norm in the towers, which training from scratch needs
    c.steerable = False  # C8-equivariant convolutions in the towers, all but the last, if the backbone has them
    c.field_norm = True  # steerable towers' norms treat a field's orientations alike, which keeps them equivariant

    c.anchors = "mmrotate"  # 9 upright ones a cell; or RotationDetection's "H" (21 upright) or "R" (54 rotated)
    c.scales = (1.0, 2 ** (1 / 3), 2 ** (2 / 3))  # at 1, a square anchor's side is 4 strides
    c.ratios = ()  # height over width; empty: those of `anchors`
    c.clusters = 0  # above 0: empty `ratios` are this many, by K-means on the training boxes
    c.angles = (-90.0, -75.0, -60.0, -45.0, -30.0, -15.0)  # of the R anchors, in degrees

    c.match = "auto"  # by IoU with each object's "rotated" or "enclosing" box; "auto" is enclosing for H alone
    c.positive_iou = 0.5
    c.negative_iou = 0.4
    c.rescue = True  # an object's best anchors are positive, however low their IoU
    c.project = True  # centre deltas run along the anchor's own axes
    c.stds = (1.0,) * 5  # what the five deltas are divided by

    c.focal_alpha = 0.25
    c.focal_gamma = 2.0
    c.candidates = 2000  # anchors per level that go on to NMS
    return c
