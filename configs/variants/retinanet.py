"""RetinaNet's part of `:demo` and `:cpu`."""

from ml_collections import ConfigDict


def shrink(config: ConfigDict, variant: str) -> None:
    """Few anchors, every object rescued, and short towers with norms."""
    head = config.model.retinanet
    head.update(depth=2, norm_groups=8, candidates=2000, scales=(0.55, 0.8), angles=(-90.0, -60.0, -30.0))
    head.update(positive_iou=0.4, negative_iou=0.3, rescue=True, project=True)
    config.predict.update(nms=0.1, merge_nms=0.1, merge_nms_by_class=(), candidates=4000)
    config.loss.gates.scale = 0.25  # objects have far fewer pixels here than in the paper's inputs
    if variant == "demo":
        head.levels = 2
        config.train.steps = 1500
    elif config.data.fit:
        _few_large_objects(config)
    else:
        config.data.object_size = 24.0  # the finest level has stride 8, where a two-stage model's has 4
    head.width = config.model.pyramid.channels


def _few_large_objects(config: ConfigDict) -> None:
    """For images that are fitted whole: anchors of the objects' own shape, on a steerable network.

    A plain one has to learn each orientation anew, which takes far longer than a CPU has.
    """
    config.model.backbone.steerable = True
    head = config.model.retinanet
    head.update(steerable=True, levels=3, clusters=2, scales=(0.6, 0.85), stds=(0.1, 0.2, 0.2, 0.2, 0.1))
    config.loss.update(weight=0.25, beta=1.0)  # the paper's β of 1/9, in these units
    config.loss.gates.scale = 0.5
    config.predict.update(nms=0.2, merge_nms=0.2)
    config.train.steps = 10_000
