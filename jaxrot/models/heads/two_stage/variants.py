"""What `:demo` and `:cpu` set for the heads that have one RoI stage and a plain backbone in their recipes."""

from ml_collections import ConfigDict


def shrink_run(config: ConfigDict, variant: str) -> None:
    if variant == "demo":
        config.train.steps = 600
    elif config.data.fit and "steerable" in config.model.backbone:
        config.model.backbone.steerable = True  # A plain one has to learn each orientation anew, which takes long.
