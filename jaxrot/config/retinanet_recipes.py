"""The one-stage models and their schedules. Each function changes a config in place."""

from ml_collections import ConfigDict

from jaxrot.config import recipes

_MERGE_NMS = {  # RotationDetection's thresholds between tiles; its other classes take 0.3
    0.2: ("small-vehicle", "ship", "storage-tank", "helicopter"),
    0.1: ("large-vehicle", "roundabout", "swimming-pool"),
    0.0001: ("bridge", "harbor"),
}


def retinanet(config: ConfigDict) -> None:
    """MMRotate's rotated RetinaNet (OBB, le90) on DOTA-v1.0: ResNet-50, levels 3 to 7 and the L1 loss."""
    recipes.plain_resnet(config)
    config.data.name = "dota-v1.0"
    config.model.kind = "retinanet"
    config.model.pyramid.update(first_level=3, extra_levels="on_backbone")
    config.loss.update(name="l1", beta=1 / 9)
    config.train.update(batch_size=2, base_batch_size=2, base_learning_rate=0.0025)
    config.predict.candidates = 10_000


def retinanet_constraint(config: ConfigDict) -> None:
    """RotationDetection's RetinaNet-R with the constraint loss, on 600-pixel tiles enlarged to 800, for 30 epochs."""
    retinanet(config)
    config.model.pyramid.update(extra_levels="on_pyramid", upsample="bilinear")
    config.model.retinanet.update(anchors="R", rescue=False, project=False, candidates=10_000)
    config.loss.update(name="constraint", coder="opencv")  # the coder is that of the paper's baselines

    config.data.update(tile=(800, 800), gap=200, scales=(800 / 600,), oversample=0.05)
    config.augment.update(rotate=0.5, grey=0.1, swap_channels=0.1)

    # The paper counts 20,673 steps an epoch, one for each tile, so we take its rate to be that for one image.
    config.train.update(epochs=30.0, batch_size=8, base_batch_size=1, base_learning_rate=5e-4)
    config.train.update(clip_norm=10.0, bias_gradient_factor=2.0)
    config.train.update(decay_at=(12 / 13,), warmup_share=0.25 / 13, warmup_start=0.1)

    config.predict.update(nms=0.3, merge_nms=0.3, candidates=20_000)
    config.predict.merge_nms_by_class = tuple((name, iou) for iou, names in _MERGE_NMS.items() for name in names)


def hrsc2016(config: ConfigDict) -> None:
    """The constraint paper's HRSC2016: whole images fitted into 800 × 800, for its 140,000 images seen."""
    config.data.update(name="hrsc2016", protocol="hrsc2016", fit=True, scales=(1.0,), oversample=0.0)
    config.train.epochs = 227.0  # over the 617 images of trainval
    config.predict.update(nms=0.1, merge_nms=0.1, merge_nms_by_class=())


def shrink(config: ConfigDict, variant: str) -> None:
    """The head's part of `:demo` and `:cpu`: few anchors, every object rescued, and short towers with norms."""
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
