"""The exact head's part of `:demo` and `:cpu`."""

from ml_collections import ConfigDict


def shrink(config: ConfigDict, variant: str) -> None:
    """One narrow tower, few proposals with many positives among them, and narrow RoI stages."""
    head = config.model.exact
    head.dense.update(towers=1, channels=32, hidden=96, samples=96, weight=0.6)
    head.update(pool=5, grid=1, finest_size=20.0, positive_share=0.5, candidates=1500, proposals=600)
    head.update(train_proposals=96, samples=32, hidden=128 if variant == "demo" else 192)
    for stage in (head.stage1, head.stage2):
        stage.stds = (*stage.stds[:4], stage.stds[0])
    config.model.pyramid.passes = 0
    config.loss.update(weight=0.35, beta=0.3)
    config.train.update(base_learning_rate=6e-3, plain_rate_factor=0.125)
