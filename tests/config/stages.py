"""How many RoI stages a config asks for."""

from jaxrot.config.parts import head_config
from jaxrot.config.settings import walk


def roi_stages(config):
    """None if its head has no key for that."""
    values = {key: value for key, value, _ in walk(head_config(config))}
    return values.get("roi.stages", values.get("stages") if "train_proposals" in values else None)
