"""The detector that turns exactly with the image, on DOTA-v1.5 at one scale: 12 epochs of AdamW at batch 4.

python run.py --config=configs/exact_sa3.py
"""

from ml_collections import ConfigDict

from jaxrot.config.schema import default_config
from jaxrot.configs.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.data.update(name="dota-v1.5", tile=(1024, 1024), gap=200, scales=(1.0,))

    # ReBiDet's trunk, with every stride centred. ReDet's ImageNet weights fit it.
    config.model.backbone.update(steerable=True, exact=True, depth=50)
    config.model.backbone.weights = "weights/re_resnet50_c8_batch256-25b16846.pth"
    config.model.pyramid.update(channels=256, passes=1, norm=True, extra_levels="none")

    config.model.kind = "exact"
    config.model.exact.stages = 2  # SA³'s rotated ones
    config.loss.name = "eas"

    config.augment.rotate = 0.5  # quarter turns need no learning, and the angles between them do
    config.train.update(epochs=12.0, batch_size=4, optimizer="adamw", base_learning_rate=4e-4, base_batch_size=4)
    config.train.update(schedule="cosine", weight_decay=0.05, plain_rate_factor=0.25)
    config.predict.update(window=-1, turn_windows=True)
    return apply_variant(config, variant)
