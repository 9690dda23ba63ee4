"""The data pipeline's settings, read from a resolved config."""

from ml_collections import ConfigDict

from data_pipeline.images import Radiometry
from data_pipeline.tiling import TileSpec


def tile_spec(config: ConfigDict) -> TileSpec:
    """How scenes are cut and resized into network inputs."""
    data = config.data
    return TileSpec(data.tile, data.gap, data.scales, data.fit, data.long_scales, data.resolution or 0.0)


def radiometry(config: ConfigDict) -> Radiometry:
    """How a raster's values become 8-bit RGB."""
    return Radiometry(bands=config.data.bands, stretch=config.data.stretch)
