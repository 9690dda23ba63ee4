"""RetinaNet-R with the constraint loss on HRSC2016: ResNet-50, Eq. 9, schedule G4 and the paper's augmentation.

python run.py --config=configs/retinanet_constraint_hrsc.py
"""

from ml_collections import ConfigDict

import jaxrot.configs.retinanet_constraint as base
from jaxrot.configs.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = base.get_config()
    config.data.update(name="hrsc2016", protocol="hrsc2016", fit=True, tile=(800, 800), scales=(1.0,), oversample=0.0)
    config.train.epochs = 227.0  # the paper's 140,000 images seen, over the 617 of trainval
    config.predict.update(nms=0.1, merge_nms=0.1, merge_nms_by_class=())
    return apply_variant(config, variant)
