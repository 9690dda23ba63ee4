"""The variants that every config has: `:demo`, `:cpu`, `:cpu_fit` and `:submit`.

This folder sets what holds for any detector. The network's parts shrink themselves, in their settings' `shrink`,
and a config can change what it likes after `apply_variant`.
"""

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.config.parts import backbone_config, head_config, neck_config
from jaxrot.configs.variants import proposals


def apply_variant(config: ConfigDict, variant: str) -> ConfigDict:
    """Turns a paper's recipe into one of its variants, in place. The empty variant leaves it as it is."""
    if variant == "cpu_fit":  # `:cpu` in its form for whole images, whatever the recipe does
        config.data.update(fit=True, scales=(1.0,))
        variant = "cpu"
    variants = {"": lambda _: None, "demo": _demo, "cpu": _cpu, "submit": _submit}
    if variant not in variants:
        raise InputError(
            f"There is no variant ':{variant}'. Use :demo, :cpu, :cpu_fit or :submit, or none for the paper's recipe."
        )
    variants[variant](config)
    if variant in ("demo", "cpu"):
        proposals.shrink(config, variant)
        backbone_config(config).shrink(config, variant)
        neck_config(config).shrink(config, variant)
        head_config(config).shrink(config, variant)
    return config


def _submit(config: ConfigDict) -> None:
    """Trains on all labelled scenes and predicts the test split, as the papers do for their test figures."""
    config.data.update(train_splits=("train", "val"), eval_split="test")


def _cpu(config: ConfigDict) -> None:
    """The same architecture, narrow and from scratch, with the input's scale taken from the data."""
    _from_scratch(config)
    config.model.pyramid.channels = 64
    config.data.update(gap=96, oversample=0.2)
    config.augment.update(rotate=0.5, zoom=0.3, shift=0.1, colour=0.2)
    config.predict.update(candidates=4000, max_detections=1000)
    if config.data.fit:
        _few_large_objects(config)
    else:
        config.data.update(tile=(256, 256), scales=())
        config.train.steps = 5000


def _few_large_objects(config: ConfigDict) -> None:
    """For images that are fitted whole. Most of each is background, so the steps are spent on crops around objects.

    The input is sized by its objects, so the heads' sizes in pixels hold for any data.
    """
    config.data.update(tile=(), object_size=43.0)
    config.augment.update(crop=-1, focus=0.6, shift=0.15, rotate=0.75, grey=0.0, swap_channels=0.0)
    config.model.pyramid.first_level = 3
    config.predict.update(nms=0.2, merge_nms=0.2)  # ships lie side by side
    config.train.update(steps=12_000, checkpoint_every=1000)
    config.train.update(base_learning_rate=6e-3, plain_rate_factor=0.125)  # without it, most hidden units die


def _demo(config: ConfigDict) -> None:
    """The same architecture, narrower still, on generated scenes."""
    _from_scratch(config)
    config.model.pyramid.channels = 32
    config.data.update(name="demo", generated_scenes=150, protocol="", oversample=0.0)
    config.data.update(fit=False, tile=(128, 128), gap=48, scales=(1.0,))
    config.augment.update(rotate=0.0, grey=0.0, swap_channels=0.0)
    config.predict.update(candidates=2000, max_detections=200)
    config.train.steps = 1000


def _from_scratch(config: ConfigDict) -> None:
    """What a few minutes of training without pretrained weights need: AdamW."""
    config.augment.update(flips=(0.25, 0.25, 0.25), min_side=2.0)
    config.train.update(optimizer="adamw", schedule="cosine", weight_decay=0.05, clip_norm=10.0)
    config.train.update(batch_size=4, base_batch_size=4, base_learning_rate=2e-3, bias_gradient_factor=1.0)
    config.train.update(warmup_share=0.04, warmup_start=0.05, log_every=50, checkpoint_every=500)
