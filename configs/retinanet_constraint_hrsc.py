"""RetinaNet-R with the constraint loss on HRSC2016: ResNet-50, Eq. 9, schedule G4 and the paper's augmentation.

python run.py --config=configs/retinanet_constraint_hrsc.py
"""

from ml_collections import ConfigDict

from jaxrot.config import retinanet_recipes
from jaxrot.config.schema import default_config
from jaxrot.config.variants import apply_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    retinanet_recipes.retinanet_constraint(config)
    retinanet_recipes.hrsc2016(config)
    return apply_variant(config, variant)
