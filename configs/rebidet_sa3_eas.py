"""ReBiDet + SA³ + EAS on DOTA-v1.5 at one scale: 12 epochs of SGD at batch 4.

python run.py --config=configs/rebidet_sa3_eas.py
"""

from ml_collections import ConfigDict

from jaxrot.config.schema import default_config
from jaxrot.configs.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.data.update(name="dota-v1.5", tile=(1024, 1024), gap=200, scales=(1.0,))

    # Our reconstruction of ReBiDet: ReDet with ReBiFPN, anchor ratios by K-means and the DPRL sampler.
    config.model.backbone.update(steerable=True, depth=50, weights="weights/re_resnet50_c8_batch256-25b16846.pth")
    config.model.pyramid.passes = 1
    config.model.rpn.update(ratios=(), clusters=5)
    config.model.rpn.scales = (4.0, 8.0)  # DOTA-v1.5's smallest objects reach no IoU of 0.3 with anchors of 32 pixels
    config.model.roi.sampler = "dprl"

    config.model.roi.update(stages=3, class_aware=True)  # SA³
    config.loss.name = "eas"
    config.train.update(epochs=12.0, batch_size=4, optimizer="sgd", base_learning_rate=0.01, base_batch_size=4)
    return apply_variant(config, variant)
