"""ReBiDet + SA³ + EAS on HRSC2016, by ReDet's recipe for that set, and scored as ReDet is.

python run.py --config=configs/rebidet_sa3_eas_hrsc.py
"""

from ml_collections import ConfigDict

import jaxrot.configs.rebidet_sa3_eas as base
from jaxrot.configs.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = base.get_config()
    config.data.update(name="hrsc2016", protocol="hrsc2016-redet", fit=True, tile=(512, 800))
    config.augment.flips = (0.5, 0.0, 0.0)  # left-right only
    config.model.rpn.scales = (8.0,)
    for stage in (config.model.roi.stage1, config.model.roi.stage2, config.model.roi.stage3):
        stage.stds = (*stage.stds[:4], stage.stds[4] / 10)  # tighter angle targets
    config.train.update(epochs=36.0, decay_at=(24 / 36, 33 / 36), base_learning_rate=0.01, base_batch_size=2)
    return apply_variant(config, variant)
