"""The data pipeline's settings, read from a resolved config."""

from ml_collections import ConfigDict

from data_pipeline.images import Radiometry
from data_pipeline.tiling import TileSpec


def tile_spec(config: ConfigDict) -> TileSpec:
    """How scenes are cut and resized into network inputs."""
    return TileSpec(tile=config.data.tile, gap=config.data.gap, scales=config.data.scales, fit=config.data.fit)


def radiometry(config: ConfigDict) -> Radiometry:
    """How a raster's values become 8-bit RGB."""
    return Radiometry(bands=config.data.bands, stretch=config.data.stretch)
