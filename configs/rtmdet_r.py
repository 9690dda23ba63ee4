"""RTMDet-R on DOTA-v1.0 at one scale, as MMRotate 1.x trains it: 36 epochs of AdamW at batch 8, with a moving average.

python run.py --config=configs/rtmdet_r.py                the tiny size
python run.py --config=configs/rtmdet_r.py:l              or s, m or l
python run.py --config=configs/rtmdet_r.py:l+aug+submit   100 epochs with mosaic and mixup, and any usual variant
"""

from ml_collections import ConfigDict

from data_pipeline.errors import InputError
from jaxrot.config.schema import default_config
from jaxrot.configs.variants import apply_variant

# The stem's channels, the blocks of the backbone's stages and of the neck's layers, and the ImageNet weights.
SIZES = {
    "tiny": (24, (1, 1, 1, 1), 1, "cspnext-tiny_imagenet_600e.pth"),
    "s": (32, (1, 2, 2, 1), 1, "cspnext-s_imagenet_600e.pth"),
    "m": (48, (2, 4, 4, 2), 2, "cspnext-m_8xb256-rsb-a1-600e_in1k-ecb3bbd9.pth"),
    "l": (64, (3, 6, 6, 3), 3, "cspnext-l_8xb256-rsb-a1-600e_in1k-6a760974.pth"),
}


def get_config(variant: str = "") -> ConfigDict:
    words = variant.split("+") if variant else []
    size = next((word for word in words if word in SIZES), "tiny")
    others = [word for word in words if word not in (size, "aug")]
    if len(others) > 1:
        raise InputError(
            f"There is no variant ':{variant}'. Join with + a size (tiny, s, m or l), aug, and one usual variant, "
            "or leave any out: rtmdet_r:l+submit, for example."
        )
    width, blocks, neck_blocks, weights = SIZES[size]

    config = default_config()
    config.data.update(name="dota-v1.0", tile=(1024, 1024), gap=200, scales=(1.0,))
    config.model.kind, config.model.backbone.kind, config.model.pyramid.kind = "rtmdet", "cspnext", "pafpn"
    config.model.backbone.update(width=width, blocks=blocks, weights=f"weights/{weights}")
    config.model.pyramid.update(channels=4 * width, blocks=neck_blocks)
    config.model.rtmdet.exponential = size in ("m", "l")
    config.loss.update(name="iou", weight=2.0)
    config.augment.rotate = 0.5

    config.train.update(epochs=36.0, batch_size=8, optimizer="adamw", base_learning_rate=2.5e-4, base_batch_size=8)
    config.train.update(weight_decay=0.05, warmup_steps=1000, warmup_start=1e-5, ema_rate=2e-4, ema_warmup_steps=2000)
    config.train.update(schedule="cosine", cosine_from=0.5, cosine_end=0.05, clip_norm=1e9)  # no clipping
    config.predict.candidates = 6000
    if "aug" in words:
        config.train.epochs = 100.0
        config.augment.update(zoom=1.0, colour=0.2, mosaic=1.0, mixup=1.0, mix_until=0.9)
    if others == ["cpu_fit"]:  # From scratch, CSPNeXt learns next to nothing from a few hundred images in minutes.
        config.model.backbone.kind, config.model.pyramid.kind = "resnet", "fpn"
        config.model.backbone.steerable, config.model.pyramid.extra_levels = True, "none"
    return apply_variant(config, "".join(others))
