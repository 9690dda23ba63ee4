"""One recipe for any data."""

from ml_collections import ConfigDict

from jaxrot.config.schema import default_config


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.model.kind, config.model.backbone.kind = "exact", "slim"
    config.model.backbone.stem_stride = 4
    config.model.pyramid.update(channels=48, norm=True, extra_levels="none")
    head = config.model.exact
    head.update(hidden=192, pool=5, grid=1, samples=16, positive_share=0.5, train_proposals=48, finest_size=20.0)
    head.update(candidates=500, proposals=200, stages=0 if variant == "fast" else 2)
    head.dense.update(towers=1, channels=32, hidden=96, samples=48, weight=0.6)
    for stage in (head.stage1, head.stage2):
        stage.stds = (*stage.stds[:4], stage.stds[0])
    config.loss.update(name="eas", weight=0.35, beta=0.3)
    config.data.update(tile=(256, 256), gap=64, scales=(), oversample=0.3)
    config.augment.update(crop=128, shift=0.25, inside=True, balance=0.7, rotate=0.5, zoom=0.3, colour=0.2)
    config.train.update(optimizer="adamw", schedule="cosine", weight_decay=0.05, clip_norm=10.0, minutes=15.0)
    config.train.update(batch_size=8, base_batch_size=8, base_learning_rate=8e-3, plain_rate_factor=0.125)
    config.train.update(warmup_share=0.04, warmup_start=0.05, cpu_bfloat16=True)
    config.predict.update(nms=0.3, merge_nms=0.3, candidates=500, max_detections=250, window=-1, turn_windows=True)
    return config
