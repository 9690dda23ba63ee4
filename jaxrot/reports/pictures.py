"""The pictures of an evaluation: a spread of scenes, the worst ones, and crops of single mistakes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import PIL.Image

from data_pipeline.areas import labelled_extent, unlabelled, veil
from data_pipeline.images import Image, Radiometry, open_image
from data_pipeline.labels.objects import NO_OBJECTS
from data_pipeline.scene import Scene
from data_pipeline.tiling import Window, read_content
from jaxrot.inference.drawing import draw_predictions, draw_quads, legend_entries, shrink
from jaxrot.reports import mistakes
from jaxrot.reports.mistakes import Judged, Mistake
from jaxrot.reports.page import data_uri
from jaxrot.reports.report import Picture

SPREAD = 8
WORST = 4
SCENE_SIDE = 1024
CROP_SIDE = 256
_CROP_PIXELS = (48, 4096)  # the least and the most of a scene along a crop's side
LABELLED, HIT, FALSE, MISSED = "#ffffff", "#2fd158", "#ff3b30", "#00c2e8"


def draw_pictures(judged: Sequence[Judged], classes: Sequence[str], radiometry: Radiometry) -> dict[str, list[Picture]]:
    """The pictures of each of the report's sections. An image is opened once, however many show it."""
    crowds = [len(each.scene.objects or ()) for each in judged]
    ranked = sorted(np.flatnonzero(crowds).tolist(), key=crowds.__getitem__) or list(range(len(judged)))
    spread = [ranked[k] for k in np.unique(np.linspace(0, len(ranked) - 1, SPREAD).round().astype(int))[::-1]]
    errors = np.array([each.false.sum() + each.missed.sum() for each in judged])
    worst = [k for k in np.argsort(-errors, kind="stable")[:WORST].tolist() if errors[k]]
    plan: dict[str, list[tuple[int, Callable[[Image, Judged], Picture]]]] = {
        "spread": [(k, partial(_detections, classes)) for k in spread],
        "worst": [(k, _outcomes) for k in worst],
        "false": [(each.scene, partial(_crop, each, FALSE)) for each in mistakes.false_positives(judged, classes)],
        "missed": [(each.scene, partial(_crop, each, MISSED)) for each in mistakes.misses(judged, classes)],
    }
    wanted = defaultdict(list)
    for section, entries in plan.items():
        for position, (k, draw) in enumerate(entries):
            wanted[k].append((section, position, draw))
    drawn: dict[tuple[str, int], Picture] = {}
    for k, own in wanted.items():
        with open_image(judged[k].scene.image, radiometry) as image:
            drawn |= {(section, position): draw(image, judged[k]) for section, position, draw in own}
    return {section: [drawn[section, position] for position in range(len(plan[section]))] for section in plan}


def _whole(image: Image, scene: Scene) -> tuple[PIL.Image.Image, np.ndarray, np.ndarray]:
    """A picture of the scene's area, the factors [2] from the scene's pixels to it, and its corner [2] in those."""
    if (area := labelled_extent(scene)) is None:
        (picture, factors), corner = shrink(image, SCENE_SIDE), np.zeros(2)
    else:
        corner, end = np.reshape(area.bounds, (2, 2)).clip(0, (image.width, image.height)).astype(int)
        (x, y), (width, height) = corner.tolist(), np.maximum(end - corner, 1).tolist()
        window = Window(x, y, width, height, min(1.0, SCENE_SIDE / max(width, height)))
        pixels = read_content(image, window)
        picture = PIL.Image.new("RGB", (1, 1)) if pixels is None else PIL.Image.fromarray(pixels)
        factors = np.full(2, window.scale)
    veil(picture, unlabelled(scene), factors, corner)
    zoom = SCENE_SIDE // max(picture.size)  # so that outlines do not cover a small scene's objects
    return picture.resize((picture.width * zoom, picture.height * zoom)), factors * zoom, corner


def _detections(classes: Sequence[str], image: Image, judged: Judged) -> Picture:
    objects, counted = judged.scene.objects or NO_OBJECTS, judged.found[judged.hits | judged.false]
    picture, factors, corner = _whole(image, judged.scene)
    draw_quads(picture, (objects.quads - corner) * factors, [LABELLED] * len(objects), width=1)
    draw_predictions(picture, factors, replace(counted, quads=counted.quads - corner))
    caption = f"{judged.scene.name}: {len(objects):,} labelled, {len(counted):,} detected"
    return Picture(caption, data_uri(picture), legend_entries(counted.labels, classes))


def _outcomes(image: Image, judged: Judged) -> Picture:
    kinds = [
        ("found", HIT, 1, judged.found.quads[judged.hits]),
        ("missed", MISSED, 2, (judged.scene.objects or NO_OBJECTS).quads[judged.missed]),
        ("false positives", FALSE, 2, judged.found.quads[judged.false]),
    ]
    picture, factors, corner = _whole(image, judged.scene)
    for _, colour, width, quads in kinds:
        draw_quads(picture, (quads - corner) * factors, [colour] * len(quads), width)
    legend = [(f"{name}: {len(quads):,}", colour) for name, colour, _, quads in kinds]
    return Picture(judged.scene.name, data_uri(picture), legend)


def _crop(mistake: Mistake, colour: str, image: Image, judged: Judged) -> Picture:
    size, centre = np.array([image.width, image.height]), mistake.quad.mean(0)
    side = int(np.clip(2 * np.ptp(mistake.quad, axis=0).max(), *_CROP_PIXELS))
    extent = np.minimum(side, size)
    corner = (centre - extent / 2).clip(0, size - extent).astype(int)
    zoom = CROP_SIDE / extent.max()
    picture = PIL.Image.fromarray(image.read(*corner.tolist(), *extent.tolist())[0])
    picture = picture.resize(np.maximum(extent * zoom, 1).round().astype(int).tolist())
    veil(picture, unlabelled(judged.scene), zoom, corner)
    for quads, own, width in (
        ((judged.scene.objects or NO_OBJECTS).quads, LABELLED, 1),
        (mistake.quad[None], colour, 2),
    ):
        quads = quads[((quads.max(1) > corner) & (quads.min(1) < corner + extent)).all(1)]
        draw_quads(picture, (quads - corner) * zoom, [own] * len(quads), width)
    note = f"{judged.scene.name} at ({centre[0]:.0f}, {centre[1]:.0f}): {mistake.cause}"
    return Picture(mistake.title, data_uri(picture), note=note)
