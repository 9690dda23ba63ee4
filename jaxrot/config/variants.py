"""The variants that every config has: `:demo`, `:cpu` and `:submit`."""

from ml_collections import ConfigDict

from data_pipeline.errors import InputError


def apply_variant(config: ConfigDict, variant: str) -> ConfigDict:
    """Turns a paper's recipe into one of its variants, in place. The empty variant leaves it as it is."""
    variants = {"": lambda _: None, "demo": _demo, "cpu": _cpu, "submit": _submit}
    if variant not in variants:
        raise InputError(
            f"There is no variant ':{variant}'. Use :demo, :cpu or :submit, or none for the paper's recipe."
        )
    variants[variant](config)
    if variant in ("demo", "cpu") and config.model.kind == "retinanet":
        from jaxrot.config import retinanet_recipes

        retinanet_recipes.shrink(config, variant)
    return config


def _submit(config: ConfigDict) -> None:
    """Trains on all labelled scenes and predicts the test split, as the papers do for their test figures."""
    config.data.train_splits = ("train", "val")
    config.data.eval_split = "test"


def _cpu(config: ConfigDict) -> None:
    """The same architecture, narrow and from scratch, with the input's scale taken from the data."""
    _small_network(config)
    config.model.backbone.follow_weights = True
    config.data.gap = 96
    config.data.oversample = 0.2
    config.augment.flips = (0.25, 0.25, 0.25)
    config.augment.rotate = 0.5
    config.augment.zoom = 0.3
    config.augment.shift = 0.1
    config.augment.colour = 0.2
    config.train.steps = 5000
    config.train.log_every = 50
    config.train.checkpoint_every = 500
    if config.data.fit:
        _few_large_objects(config)
    else:
        config.data.tile = (256, 256)
        config.data.scales = ()


def _few_large_objects(config: ConfigDict) -> None:
    """For images that are fitted whole. Most of each is background, so the steps are spent on crops around objects.

    The input is sized by its objects, so the sizes below hold for any data.
    """
    config.data.update(tile=(), object_size=43.0)
    config.augment.update(crop=-1, focus=0.6, shift=0.15, rotate=0.75, grey=0.0, swap_channels=0.0)
    config.model.pyramid.first_level = 3
    config.model.rpn.update(scales=(2.5,), samples=64, train_candidates=100, train_proposals=100)
    config.model.rpn.update(candidates=400, proposals=200)
    config.model.roi.update(pool=5, finest_size=32.0, samples=48)
    config.model.roi.stage1.stds = (*config.model.roi.stage1.stds[:4], 0.025)  # about 9°, in its unit of 2π
    config.loss.update(weight=0.35, beta=0.3)
    config.predict.update(nms=0.2, merge_nms=0.2)  # ships lie side by side
    config.train.update(steps=12_000, checkpoint_every=1000, validate_every=0)
    config.train.update(base_learning_rate=6e-3, plain_rate_factor=0.125)  # at the full rate, most hidden units die


def _demo(config: ConfigDict) -> None:
    """The same architecture, narrower still, on generated scenes."""
    _small_network(config)
    config.data.name = "demo"
    config.data.generated_scenes = 150
    config.data.protocol = ""
    config.data.fit = False
    config.data.tile = (128, 128)
    config.data.gap = 48
    config.data.scales = (1.0,)
    config.data.oversample = 0.0
    config.augment.flips = (0.25, 0.25, 0.25)
    config.augment.rotate = config.augment.grey = config.augment.swap_channels = 0.0
    config.model.backbone.width = 16
    config.model.pyramid.channels = 32
    config.model.rpn.update(samples=64, train_candidates=100, train_proposals=100, candidates=1000, proposals=200)
    config.model.roi.update(hidden=128, samples=32)
    config.predict.update(candidates=800, max_detections=200)
    config.train.steps = 1000
    config.train.log_every = 50
    config.train.checkpoint_every = 500


def _small_network(config: ConfigDict) -> None:
    """What a few minutes of training from scratch need: few channels, many positives, and AdamW."""
    config.model.backbone.update(depth=18, width=32, weights="none")
    config.model.pyramid.channels = 64
    config.model.rpn.update(scales=(4.0,), positive_iou=0.5, inside_only=False)
    config.model.rpn.update(train_candidates=300, train_proposals=300, candidates=3000, proposals=800)
    config.model.roi.update(hidden=256, grid=1, finest_size=20.0, samples=64, positive_share=0.5)
    for stage in (config.model.roi.stage1, config.model.roi.stage2, config.model.roi.stage3):
        stage.stds = (*stage.stds[:4], stage.stds[0])
    config.augment.min_side = 2.0
    config.predict.update(candidates=4000, max_detections=1000)
    config.train.update(optimizer="adamw", schedule="cosine", weight_decay=0.05, clip_norm=10.0)
    config.train.update(batch_size=4, base_batch_size=4, base_learning_rate=2e-3, bias_gradient_factor=1.0)
    config.train.update(warmup_share=0.04, warmup_start=0.05)
