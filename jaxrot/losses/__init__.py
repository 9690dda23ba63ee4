"""Box losses: pure functions that give one value per box, and `BoxLoss`, through which the detectors use them."""

from jaxrot.losses.box_loss import BoxLoss, build_box_loss
from jaxrot.losses.constraint import constraint_loss
from jaxrot.losses.eas import eas_loss
from jaxrot.losses.focal import focal_loss
from jaxrot.losses.gaussian import gaussian_skew_iou, gwd_loss, kld_loss
from jaxrot.losses.iou import ciou_loss, diou_loss, giou_loss, iou_loss
from jaxrot.losses.pairs import BoxPairs, Parts
from jaxrot.losses.penalties import smooth_l1

__all__ = [
    "BoxLoss",
    "BoxPairs",
    "Parts",
    "build_box_loss",
    "ciou_loss",
    "constraint_loss",
    "diou_loss",
    "eas_loss",
    "focal_loss",
    "gaussian_skew_iou",
    "giou_loss",
    "gwd_loss",
    "iou_loss",
    "kld_loss",
    "smooth_l1",
]
