"""RetinaNet's part of `:demo` and `:cpu`, in two halves that other one-stage heads can take."""

from ml_collections import ConfigDict


def shrink_run(config: ConfigDict, variant: str) -> None:
    """The keys outside the head: NMS, the input's scale, the loss's gates and the steps."""
    config.predict.update(nms=0.1, merge_nms=0.1, merge_nms_by_class=(), candidates=4000)
    config.loss.gates.scale = 0.25  # objects have far fewer pixels here than in the paper's inputs
    if variant == "demo":
        config.train.steps = 1500
    elif config.data.fit:
        config.loss.gates.scale = 0.5
        config.predict.update(nms=0.2, merge_nms=0.2)
        config.train.steps = 10_000
    else:
        config.data.object_size = 24.0  # the finest level has stride 8, where a two-stage model's has 4


def shrink_head(head: ConfigDict, config: ConfigDict, variant: str) -> None:
    """Few anchors, every object rescued, and short towers with norms. `head` is the section with RetinaNet's keys."""
    head.update(depth=2, width=config.model.pyramid.channels, norm_groups=8, candidates=2000)
    head.update(scales=(0.55, 0.8), angles=(-90.0, -60.0, -30.0))
    head.update(positive_iou=0.4, negative_iou=0.3, rescue=True, project=True)
    if variant == "demo":
        head.levels = 2
    elif config.data.fit:  # a few large objects: anchors of their own shape
        head.update(levels=3, clusters=2, scales=(0.6, 0.85), stds=(0.1, 0.2, 0.2, 0.2, 0.1))
        config.loss.update(weight=0.25, beta=1.0)  # the paper's β of 1/9, in these units
        if "steerable" in config.model.backbone:  # A plain one has to learn each orientation anew, which takes long.
            config.model.backbone.steerable = head.steerable = True
