"""`:demo` and `:cpu` for `model.rpn` and `model.roi`, which every config has, for any head that makes proposals."""

from ml_collections import ConfigDict


def shrink(config: ConfigDict, variant: str) -> None:
    """Few proposals, many positives among them, and narrow RoI stages."""
    rpn, roi = config.model.rpn, config.model.roi
    rpn.update(scales=(4.0,), positive_iou=0.5, inside_only=False)
    roi.update(grid=1, finest_size=20.0, positive_share=0.5)
    for stage in (roi.stage1, roi.stage2, roi.stage3):
        stage.stds = (*stage.stds[:4], stage.stds[0])

    if variant == "demo":
        rpn.update(samples=64, train_candidates=100, train_proposals=100, candidates=3000, proposals=800)
        roi.update(hidden=128, samples=32)
    elif config.data.fit:  # a few large objects
        rpn.update(scales=(2.5,), samples=64, train_candidates=100, train_proposals=100, candidates=400, proposals=200)
        roi.update(hidden=256, samples=48, pool=5, finest_size=32.0)
        roi.stage1.stds = (*roi.stage1.stds[:4], 0.025)  # about 9°, in its unit of 2π
    else:
        rpn.update(train_candidates=300, train_proposals=300, candidates=3000, proposals=800)
        roi.update(hidden=256, samples=64)
