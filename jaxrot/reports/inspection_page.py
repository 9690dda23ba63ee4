"""The files that `inspect` writes: dataset.json, and a page of counts, problems, plots and pictures."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from PIL import Image

from data_pipeline.areas import unlabelled, veil
from data_pipeline.boxes import le90_boxes
from data_pipeline.dataset import Scene
from data_pipeline.errors import InputError
from data_pipeline.images import Radiometry, open_image
from data_pipeline.images.calibration import fit_radiometry
from data_pipeline.parallel import map_in_threads
from data_pipeline.tiles import MIN_SHARE
from data_pipeline.tiles.dropped_objects import REASONS
from jaxrot.config.tiles import radiometry
from jaxrot.inference.drawing import class_colour, draw_quads, open_picture
from jaxrot.reports.inspection import Inspection, class_names
from jaxrot.reports.page import data_uri, render
from jaxrot.reports.plots import histogram

INSPECTION_FILES = ("dataset.json", "report.html")
_SAMPLES = 12
_SAMPLE_SIDE = 1024
_CLOSE_UPS = 5  # for each reason to leave an object out
_CLOSE_UP_SIDE = 256
_LARGEST_VIEW = 4096  # scene pixels: a larger scene is shown by a part of it, or its labels would be dots
_CALIBRATED = 1000  # images at most, that the pictures' stretch is fitted on without a config
_LISTED = 500  # problems of one kind on the page; dataset.json has all


def inspection_files(inspection: Inspection) -> dict[str, str]:
    """The text of both `INSPECTION_FILES`."""
    summary, dataset = inspection.summary, inspection.dataset

    scenes = list(dict.fromkeys(scene for split in dataset.splits.values() for scene in split))
    colours = {name: class_colour(label) for label, name in enumerate(class_names(summary))}
    values = radiometry(inspection.config) if inspection.config else _own_radiometry(scenes)

    def draw(sample: tuple[str, Scene, bool]) -> tuple[str, str]:
        split, scene, whole = sample
        picture, part = _draw_scene(scene, values, colours, whole)
        return f"{split}: {scene.name}, {scene.width:,} × {scene.height:,} px{part}", data_uri(picture)

    samples = []
    for split, scene in _choose_samples(dataset.splits):
        needs_map = scene.area is not None and max(scene.width, scene.height) > _LARGEST_VIEW
        samples += [(split, scene, True)] * needs_map + [(split, scene, False)]

    page = render(
        "inspection.html",
        title=f"Dataset {dataset.root.resolve().name}",
        summary=summary,
        images=len({scene.image for scene in scenes}),
        colours=colours,
        problems=inspection.problems,
        listed=_LISTED,
        charts=_charts(scenes),
        left_out=_left_out(inspection, values),
        samples=map_in_threads(draw, samples, "Drawing"),
    )
    return dict(zip(INSPECTION_FILES, (json.dumps(summary, indent=1) + "\n", page), strict=True))


def _own_radiometry(scenes: Sequence[Scene]) -> Radiometry:
    try:
        return fit_radiometry([scene.image for scene in scenes[:: 1 + len(scenes) // _CALIBRATED]])
    except InputError:  # the images do not share a range, so each is shown by its own
        return Radiometry()


def _charts(scenes: Sequence[Scene]) -> list[Markup]:
    labels = [scene.objects for scene in scenes if scene.objects is not None]
    *_, long, short, angle = le90_boxes(np.concatenate([np.zeros((0, 4, 2)), *(each.quads for each in labels)])).T
    long, short, angle = long[short > 0], short[short > 0], angle[short > 0]
    return [
        histogram(np.sqrt(long * short), "Object size", "√area, pixels", log_x=True),
        histogram(long / short, "Aspect ratio", "long side / short side", log_x=True),
        histogram(np.degrees(angle), "Angle of the long side", "degrees, clockwise from the x axis", limits=(-90, 90)),
        histogram(short, "Short side", "pixels", log_x=True),
        histogram([len(each) for each in labels], "Objects per image", "objects", "images"),
        histogram([max(s.width, s.height) for s in scenes], "Image size", "long side, pixels", "images", log_x=True),
    ]


def _choose_samples(splits: dict[str, tuple[Scene, ...]]) -> list[tuple[str, Scene]]:
    """Scenes from each split in turn, each showing the most classes that have not been shown yet."""
    remaining = {
        name: {scene: set(scene.objects.names) for scene in scenes if scene.objects} for name, scenes in splits.items()
    }
    shown: set[str] = set()
    chosen: list[tuple[str, Scene]] = []
    while len(chosen) < _SAMPLES and any(remaining.values()):
        for name, candidates in remaining.items():
            if candidates:
                scene = max(candidates, key=lambda scene: len(candidates[scene] - shown))
                shown |= candidates.pop(scene)
                chosen.append((name, scene))
    return chosen


def _draw_scene(scene: Scene, values: Radiometry, colours: dict[str, str], whole: bool) -> tuple[Image.Image, str]:
    """The picture, and a remark on which part of the scene it shows."""
    assert scene.objects is not None
    quads, outlines = scene.objects.quads, [colours[name] for name in scene.objects.names]
    if max(scene.width, scene.height) > _LARGEST_VIEW and not whole:
        centre = quads[len(quads) // 2].mean(axis=0)
        return _draw_part(scene, values, centre, _LARGEST_VIEW // 2, _SAMPLE_SIDE, quads, outlines), " (a part)"
    picture, factors = open_picture(scene.image, values, _SAMPLE_SIDE)
    veil(picture, unlabelled(scene), factors)
    draw_quads(picture, quads * factors, outlines)
    return picture, ""


def _draw_part(
    scene: Scene, values: Radiometry, centre: np.ndarray, side: int, shown: int, quads: np.ndarray, outlines: list[str]
) -> Image.Image:
    """A square of `side` scene pixels near `centre` [2], at `shown` pixels, with `quads` [N, 4, 2] drawn on it."""
    x, y = (
        int(np.clip(at - side / 2, 0, max(0, end - side)))
        for at, end in zip(centre, (scene.width, scene.height), strict=True)
    )
    part = Image.new("RGB", (side, side))
    with open_image(scene.image, values) as image:
        part.paste(Image.fromarray(image.read(x, y, side, side)[0]))
    picture = part.resize((shown, shown))
    veil(picture, unlabelled(scene), shown / side, (x, y))
    draw_quads(picture, (quads - (x, y)) * (shown / side), outlines)
    return picture


def _left_out(inspection: Inspection, values: Radiometry) -> list[dict[str, Any]]:
    """For each reason that applies: what it means, its count per class, and close-ups."""
    if inspection.config is None:
        return []
    meanings = {
        "no_area": "Their corners lie on one line.",
        "off_image": "Their centres are off the image.",
        "cut_by_every_tile": f"No tile holds {MIN_SHARE:.0%} of one. Raise data.gap, or lower data.scales.",
        "too_small": f"They are thinner than {inspection.config.augment.min_side:g} input pixels. Raise data.scales.",
    }

    def close_up(place: tuple[Scene, int]) -> tuple[str, str]:
        scene, index = place
        assert scene.objects is not None
        quad = scene.objects.quads[index]
        side = int(np.clip(1.4 * np.ptp(quad, axis=0).max(), 48, _LARGEST_VIEW))
        picture = _draw_part(scene, values, quad.mean(axis=0), side, _CLOSE_UP_SIDE, quad[None], [class_colour(0)])
        return f"{scene.objects.names[index]}: {scene.name}, line {scene.objects.lines[index]}", data_uri(picture)

    sections = []
    for reason in REASONS:
        places = [
            (scene, int(i))
            for scene, found in inspection.dropped.items()
            for i in np.flatnonzero(found.reasons == reason)
        ]
        if places:
            spread = [] if reason == "off_image" else places[:: -(-len(places) // _CLOSE_UPS)]
            sections.append(
                {
                    "title": f"{reason.replace('_', ' ').capitalize()}: {len(places):,}",
                    "meaning": meanings[reason],
                    "classes": Counter(s.objects.names[index] for s, index in places if s.objects).most_common(),
                    "pictures": map_in_threads(close_up, spread, None),
                }
            )
    return sections
