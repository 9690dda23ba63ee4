"""The SA³ paper's DFShip recipe, for any folder of images about 1024 pixels a side: untiled, 36 epochs.

The paper reports all-point AP for it, which stands beside the 11-point AP in every table and in metrics.json.

    python run.py --config=configs/rebidet_sa3_eas_ships.py --data=DIR
"""

from ml_collections import ConfigDict

from jaxrot.config import recipes
from jaxrot.config.schema import default_config
from jaxrot.config.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    recipes.rebidet_sa3_eas(config)
    recipes.untiled_36_epochs(config, "ships", (1024, 1024))
    return apply_variant(config, variant)
