"""Bringing georeferenced images to one ground resolution, with pixels that are square on the ground."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from data_pipeline.errors import InputError
from data_pipeline.scene import Scene, image_facts
from data_pipeline.tiling import TileSpec

_TOLERANCE = 0.02  # an image this near the resolution is left as it is: resampling would only blur it
_MOST_ENLARGED = 16  # from the image's pixels to the network's
_FEWEST_PIXELS = 8  # along the longer side of an image that has been shrunk as much


def common_resolution(scenes: Sequence[Scene]) -> float | None:
    """The metres per pixel of the median georeferenced scene, along its finer axis. None if there is none."""
    sizes = [min(size) for scene in scenes if (size := image_facts(scene.image).pixel_size)]
    return float(f"{np.quantile(sizes, 0.5, method='lower'):.3g}") if sizes else None


def resampled_size(
    name: object, size: tuple[int, int], pixel_size: tuple[float, float] | None, spec: TileSpec
) -> tuple[int, int]:
    """The width and height at `spec.resolution` of an image of `size`, whose pixels have `pixel_size` in metres."""
    if not (spec.resolution and pixel_size):
        return size
    factors = np.divide(pixel_size, spec.resolution)
    if np.abs(factors - 1).max() <= _TOLERANCE:
        return size
    width, height = (max(1, round(length)) for length in factors * size)
    is_coarse = factors.max() * (1 if spec.fit else max(spec.scales, default=0)) > _MOST_ENLARGED
    if is_coarse or (max(width, height) < _FEWEST_PIXELS and factors.max() < 1 / _MOST_ENLARGED):
        fault = "too coarse to show its objects" if is_coarse else "too small to hold one of its objects"
        raise InputError(
            f"{name}: by its georeference its pixels are {pixel_size[0]:.3g} × {pixel_size[1]:.3g} m, and the model's "
            f"are {spec.resolution:g} m, so the image is {fault}. If the georeference is wrong, correct it, or take "
            "pixels as they are with --config.data.resolution=0."
        )
    return width, height


def resample_scene(scene: Scene, spec: TileSpec) -> Scene:
    """The scene with its size and its labels at `spec.resolution`. Its pixels are resampled as tiles are cut."""
    if not spec.resolution:
        return scene
    facts = image_facts(scene.image)
    width, height = resampled_size(scene.image, (facts.width, facts.height), facts.pixel_size, spec)
    if (width, height) == (scene.width, scene.height):
        return scene
    objects, factors = scene.objects, np.array([width / scene.width, height / scene.height])
    if objects is not None:
        objects = replace(objects, quads=objects.quads * factors)
    area, *ignored = shapely.transform([scene.area, *scene.ignored], lambda points: points * factors)
    return replace(scene, width=width, height=height, objects=objects, ignored=tuple(ignored), area=area)
