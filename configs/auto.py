"""One recipe for any data: the exact detector from scratch, sized for the objects, the devices and the time.

python run.py train --data=DIR [--minutes=M]
"""

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.config.open_keys import leave_open
from jaxrot.config.schema import default_config


def get_config(variant: str = "") -> ConfigDict:
    if variant not in ("", "fast"):
        raise InputError(f"`auto` has no variant ':{variant}'. Use auto, or auto:fast for its one-stage form.")
    config = default_config()
    config.model.kind, config.model.backbone.kind = "exact", "slim"
    leave_open(config)  # the scales, the finest stride, crops, sampling, augmentation, widths and the batch
    config.train.minutes = 15.0

    config.model.pyramid.update(norm=True, extra_levels="none")
    head = config.model.exact
    head.dense.update(towers=1, hidden=128, samples=48, weight=0.6)
    head.update(stages=2, pool=7, grid=1, dense_share=0.05)
    head.update(train_proposals=48, samples=20, positive_share=0.5)
    for stage, iou in ((head.stage1, 0.55), (head.stage2, 0.68)):
        stage.update(iou=iou, stds=(*stage.stds[:4], stage.stds[0]))
    config.loss.update(name="eas", weight=0.25, beta=0.11)
    config.loss.eas.update(overlap="exact", gradient="full", gamma=3.0, continuous=True)

    config.data.update(name="own", by_objects=0.6)
    config.augment.update(focus=0.7, shift=0.25, inside=True, balance=0.7)
    config.train.update(optimizer="steerable_muon", learning_rate=0.014, plain_rate_factor=0.1, cpu_bfloat16=True)
    config.train.plain_muon_factor = 0.35
    config.train.update(schedule="cosine", warmup_share=0.03, warmup_start=0.05, weight_decay=0.08, clip_norm=10.0)
    config.train.update(log_every=100, checkpoint_every=2000, validate_every=1_000_000)
    config.predict.update(nms=0.4, merge_nms=0.4, window=-1, turn_windows=True)
    config.predict.window_shapes = 4  # Each is compiled, within the minutes.
    if variant == "fast":
        head.update(stages=0, vote=False)
        config.train.plain_muon_factor = 0.0  # It is for the RoI stages.
        config.predict.update(nms=0.3, merge_nms=0.3, window_shapes=8)
    return config
