"""The SA³ paper's DFShip recipe, for any folder of images about 1024 pixels a side: untiled, 36 epochs.

The paper reports all-point AP for it, which stands beside the 11-point AP in every table and in metrics.json.

    python run.py --config=configs/rebidet_sa3_eas_ships.py --data=DIR
"""

from ml_collections import ConfigDict

import jaxrot.configs.rebidet_sa3_eas as base
from jaxrot.configs.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = base.get_config()
    config.data.update(name="ships", fit=True, tile=(1024, 1024))
    config.model.rpn.scales = (8.0,)
    config.train.update(epochs=36.0, decay_at=(24 / 36, 33 / 36))
    return apply_variant(config, variant)
