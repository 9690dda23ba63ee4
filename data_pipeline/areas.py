"""The part of a scene whose labels are complete. Nothing else is trained on or scored."""

import functools
from collections.abc import Set
from dataclasses import replace

import numpy as np
import PIL.Image
import shapely
from numpy.typing import ArrayLike
from PIL import ImageDraw

from data_pipeline import limits
from data_pipeline.polygons import to_polygons
from data_pipeline.scene import Scene, fingerprint

_VEIL = 150  # its opacity, of 255
_PLANE = shapely.box(*(2 * limits.COORDINATE * np.array([-1, -1, 1, 1])))


def in_area(area: shapely.Geometry, quads: np.ndarray) -> np.ndarray:
    """Which objects [N, 4, 2] have their centres in `area`: [N] bool. Of areas that adjoin, just one has each."""
    x, y = quads.mean(axis=1).T
    return shapely.intersects_xy(area, x + 1e-6, y + 1.4e-6)


def confine(scene: Scene, area: shapely.Geometry) -> Scene:
    """The scene within `area`. Objects whose centres lie outside become ignored regions, if they reach into it."""
    area = area if scene.area is None else scene.area & area
    scene = replace(scene, area=shapely.MultiPolygon(list(polygon_parts(area))))
    return _keep(scene, in_area(scene.area, scene.objects.quads)) if scene.objects else scene


def without_ignored(scene: Scene) -> Scene:
    """The scene without the objects that lie mostly in its ignored regions."""
    if not (scene.ignored and scene.objects):
        return scene
    shapes, ignored = to_polygons(scene.objects.quads), shapely.union_all(polygon_parts(np.array(scene.ignored)))
    kept = ~shapely.intersects(ignored, shapes)
    kept[~kept] = 2 * shapely.area(shapes[~kept] & ignored) <= shapely.area(shapes[~kept])
    return _keep(scene, kept)


def _keep(scene: Scene, kept: np.ndarray) -> Scene:
    assert scene.objects is not None
    others = polygon_parts(to_polygons(scene.objects.quads[~kept]))
    objects = scene.objects[kept]
    if scene.area is not None:
        reach = shapely.STRtree([scene.area, *to_polygons(objects.quads)])
        others = others[np.unique(reach.query(others, "intersects")[0])]
    return replace(scene, objects=objects, ignored=(*scene.ignored, *others))


@functools.lru_cache(maxsize=8)
def unlabelled(scene: Scene) -> shapely.Geometry | None:
    """What is outside the scene's area or ignored, in its pixels. None if nothing is.

    An object that crosses the edge is labelled ground all over, but for smaller ignored things that lie on it.
    """
    if scene.area is None and not scene.ignored:
        return None
    ignored = polygon_parts(np.array(scene.ignored, object))
    unknown = shapely.union_all([*ignored, outside(scene.area)])
    if not scene.objects:
        return _prepared(unknown)
    shapes = to_polygons(scene.objects.quads)
    crossing = shapes[shapely.STRtree(shapes).query(unknown, "intersects")]
    for own, other in shapely.STRtree(ignored).query(crossing, "intersects").T.tolist():
        if ignored[other].area < crossing[own].area:
            crossing[own] -= ignored[other]
    return _prepared(unknown - shapely.union_all(polygon_parts(crossing)))


def _prepared(region: shapely.Geometry) -> shapely.Geometry:
    shapely.prepare(region)
    return region


def labelled_pixels(scene: Scene) -> float:
    """How much of the scene is trained on or scored."""
    whole = shapely.box(0, 0, scene.width, scene.height)
    if scene.objects is None:
        return 0.0
    return (whole if (unknown := unlabelled(scene)) is None else whole - unknown).area


def labelled_extent(scene: Scene) -> shapely.Geometry | None:
    """The scene's area with all of each of its objects. None for the whole scene."""
    if scene.area is None or not scene.objects:
        return scene.area
    shapes = polygon_parts(to_polygons(scene.objects.quads))
    return shapely.union_all([scene.area, *shapes[shapely.STRtree(shapes).query(scene.area.boundary, "intersects")]])


def to_text(region: shapely.Geometry) -> str:
    """WKT to a tenth of a pixel, which does not depend on where each outline starts."""
    return shapely.to_wkt(shapely.normalize(region), rounding_precision=1)


def region_texts(scene: Scene) -> list:
    """The scene's ignored regions and its area, for a hash of its labels. Empty if it has neither."""
    return [*sorted(map(to_text, scene.ignored)), *([] if scene.area is None else [["area", to_text(scene.area)]])]


def training_record(scene: Scene) -> str:
    """What is remembered of a scene that is trained on: its fingerprint, and then its area if it has one."""
    return fingerprint(scene) + ("" if scene.area is None else f" {to_text(scene.area)}")


def seen_area(scene: Scene, trained_on: Set[str]) -> shapely.Geometry | None:
    """The part of a scene's image that some `training_record`s hold. None if they hold none of it."""
    if (image := fingerprint(scene)) in trained_on:
        return _PLANE
    parts = [record.removeprefix(image) for record in trained_on if record.startswith(image)]
    return shapely.union_all(shapely.make_valid(shapely.from_wkt(parts))) if parts else None


def was_seen(scene: Scene, trained_on: Set[str]) -> bool:
    """Whether some `training_record`s hold any of the scene's area."""
    return (seen := seen_area(scene, trained_on)) is not None and _overlap(seen, scene.area)


def are_apart(scene: Scene, other: Scene) -> bool:
    """Whether two scenes are separate parts of one image."""
    return not _overlap(scene.area, other.area) and fingerprint(scene) == fingerprint(other)


def _overlap(area: shapely.Geometry | None, other: shapely.Geometry | None) -> bool:
    """Whether two areas of one image overlap by more than rounding. None is the whole image."""
    return area is None or other is None or not (area & other).buffer(-0.5).is_empty


def outside(area: shapely.Geometry | None) -> shapely.Geometry | None:
    """All that is not in `area`. None is everywhere as an area, and nowhere as its outside."""
    return None if area is None else _PLANE - area


def veil(
    picture: PIL.Image.Image, region: shapely.Geometry | None, factors: np.ndarray | float, corner: ArrayLike = (0, 0)
) -> None:
    """Darkens a `region` of an image, on a picture that shows it from `corner` on at `factors` times its size."""
    if region is not None:
        region = shapely.transform(region, lambda points: (points - corner) * factors)
        mask = rasterise(shapely.clip_by_rect(region, 0, 0, *picture.size), picture.height, picture.width)
        picture.paste("black", mask=PIL.Image.fromarray(mask * np.uint8(_VEIL)))


def polygon_parts(shapes: shapely.Geometry | np.ndarray) -> np.ndarray:
    """The polygons [K] in some geometries, without the lines and points that cutting leaves."""
    parts = shapely.get_parts(shapely.get_parts(shapes))
    return parts[shapely.area(parts) > 0]


def rasterise(region: shapely.Geometry, height: int, width: int) -> np.ndarray:
    """[H, W] bool: the pixels of `region`, and those that its edge passes through, to within one."""
    mask = PIL.Image.new("1", (width, height))
    draw = ImageDraw.Draw(mask)
    parts = polygon_parts(region)
    for part in sorted(parts, key=lambda part: -shapely.envelope(part).area):  # An island follows its hole.
        for fill, ring in zip([1] + [0] * len(part.interiors), shapely.get_rings(part), strict=True):
            points = np.floor(ring.coords).ravel().tolist()
            draw.polygon(points, fill)
            draw.line(points, 1)
    return np.asarray(mask)
