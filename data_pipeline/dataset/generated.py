"""Aerial-looking scenes, drawn from a seed and saved as an ordinary DOTA folder, for demos and tests."""

import math
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
import shapely
from PIL import ImageDraw

from data_pipeline.boxes import front_first, turn_vector
from data_pipeline.errors import InputError
from data_pipeline.parallel import map_in_threads

Colour = tuple[int, int, int]
Outline = list[tuple[float, float]]  # in an object's own frame, where its box spans -1 to 1 along both axes


class Kind(NamedTuple):
    """A class of object: its size, and its parts from the lowest up."""

    length: tuple[float, float]  # in pixels
    aspect: tuple[float, float]
    parts: list[tuple[Colour, Outline]]
    has_front: bool = False  # at the end of its first axis


def _rectangle(left: float, top: float, right: float, bottom: float) -> Outline:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


_WHOLE = _rectangle(-1, -1, 1, 1)
KINDS = {
    "boat": Kind(
        (38, 56),
        (2.6, 3.3),
        [
            ((240, 240, 235), [(-1, -1), (0.55, -1), (0.85, -0.6), (1, 0), (0.85, 0.6), (0.55, 1), (-1, 1)]),
            ((70, 90, 130), _rectangle(-0.55, -0.5, 0.15, 0.5)),
        ],
        has_front=True,
    ),
    "truck": Kind(
        (28, 42),
        (2.1, 2.7),
        [((240, 195, 45), _WHOLE), ((120, 85, 25), _rectangle(0.45, -1, 0.6, 1))],
        has_front=True,
    ),
    "pool": Kind(
        (24, 40),
        (1.4, 1.8),
        [((170, 220, 235), _WHOLE), ((30, 160, 225), _rectangle(-0.88, -0.8, 0.88, 0.8))],
    ),
    "house": Kind(
        (18, 30),
        (1.0, 1.15),
        [((210, 75, 55), _WHOLE), ((165, 50, 40), [(-1, 1), (-0.3, 0), (0.3, 0), (1, 1)])],
    ),
}

_SIDES = (256, 385)
_OBJECTS = (12, 26)
_FINE = 3  # scenes are drawn this many times larger and then reduced, which smooths the edges
_CLEARANCE = 4.0  # pixels between objects
_FIELDS = [(92, 112, 70), (110, 120, 78), (122, 112, 86), (80, 102, 72), (104, 98, 80), (70, 94, 88)]


def generate_dataset(root: Path, scenes: int, seed: int = 0, heading: bool = False) -> None:
    """Writes `scenes` scenes under `root`, four in `train` for one in `val`. The folder appears whole or not at all.

    With `heading`, labels begin with the front, or else with the top as DOTA's do.
    """
    root = Path(root)
    if scenes < 2:
        raise InputError(f"data.generated_scenes is {scenes}. At least 2 are needed, to train and to score.")
    try:
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{root.name}-", dir=root.parent) as scratch:
            draft = Path(scratch) / "dataset"
            training = scenes - max(1, round(scenes / 5))

            def write(index: int) -> None:
                _write_scene(draft / ("train" if index < training else "val"), index, seed, heading)

            map_in_threads(write, range(scenes), "Drawing scenes")
            draft.rename(root)
    except OSError as error:
        if not (root / "train").is_dir():  # or else another process has just done the same work
            raise InputError(f"{root}: {error.strerror}. Name a new folder for the generated scenes.") from error


def _write_scene(split: Path, index: int, seed: int, heading: bool) -> None:
    image, objects = draw_scene(np.random.default_rng([seed, index]))
    if heading:
        objects = [(_from_the_front(quad[None], KINDS[name])[0], name) for quad, name in objects]
    for folder in ("images", "labelTxt"):
        (split / folder).mkdir(parents=True, exist_ok=True)
    image.save(split / "images" / f"scene{index:04d}.png", compress_level=1)
    lines = [f"{' '.join(f'{value:.2f}' for value in quad.ravel())} {name} 0\n" for quad, name in objects]
    (split / "labelTxt" / f"scene{index:04d}.txt").write_text("".join(lines))


def _from_the_front(quads: np.ndarray, kind: Kind) -> np.ndarray:
    """Drawn objects' corners [N, 4, 2], which begin with their left side, renumbered."""
    return np.roll(quads, -1, axis=1) if kind.has_front else front_first(quads, np.full(len(quads), -math.pi / 2))


def draw_scene(random: np.random.Generator) -> tuple[PIL.Image.Image, list[tuple[np.ndarray, str]]]:
    """One scene, and each object's corners [4, 2] and class."""
    size = random.integers(*_SIDES, size=2)
    canvas = PIL.Image.new("RGB", tuple(size * _FINE), _FIELDS[random.integers(len(_FIELDS))])
    draw = ImageDraw.Draw(canvas)

    def fill(points: np.ndarray, colour: np.ndarray | Colour) -> None:
        # Pillow fills the pixel that holds a point, and so agrees with our pixel grid.
        draw.polygon((points * _FINE).ravel().tolist(), tuple(int(value) for value in np.clip(colour, 0, 255)))

    for shade, outline in _clutter(random, size):
        fill(outline, shade)
    objects = []
    for name, centre, axes in _place_objects(random, size):
        tint = random.uniform(0.9, 1.05) + random.uniform(-0.03, 0.03, 3)
        parts = KINDS[name].parts
        fill(np.array(parts[0][1]) @ axes + centre + 1.2, (48, 56, 48))  # its shadow
        for colour, part in parts:
            fill(np.array(part) @ axes + centre, np.array(colour) * tint)
        objects.append((np.array(_WHOLE) @ axes + centre, name))

    pixels = np.asarray(canvas.reduce(_FINE)) + _texture(random, size)[..., None]
    return PIL.Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8)), objects


def _axes(length: float, width: float, angle: float) -> np.ndarray:
    """[2, 2]: maps an object's own frame to offsets in pixels."""
    along, across = np.diag([length, width])
    return np.column_stack(turn_vector(along, across, np.float64(angle))) / 2


def _clutter(random: np.random.Generator, size: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Fields, roads and trees, as colours [3] and outlines [K, 2]. None of them is labelled."""
    box = np.array(_WHOLE)
    shapes = []
    grain = random.uniform(0, math.pi)
    for _ in range(10):
        outline = box @ _axes(random.uniform(70, 220), random.uniform(70, 160), grain) + random.uniform(0, size)
        shapes.append((_FIELDS[random.integers(len(_FIELDS))] + random.uniform(-8, 8, 3), outline))
    for _ in range(random.integers(1, 4)):
        angle, centre = random.uniform(0, math.pi), random.uniform(0, size)
        shapes.append((np.full(3, random.uniform(95, 125)), box @ _axes(1200, random.uniform(8, 14), angle) + centre))
        shapes.append((np.full(3, 150.0), box @ _axes(1200, 0.6, angle) + centre))
    turns = np.linspace(0, 2 * math.pi, 10, endpoint=False)
    circle = np.stack([np.cos(turns), np.sin(turns)], axis=-1)
    for grove in random.uniform(0, size, (6, 2)):
        for centre in random.normal(grove, 14, (random.integers(2, 8), 2)):
            crown = circle * random.uniform(3, 7) * random.uniform(0.85, 1.15, (len(circle), 1)) + centre
            shapes += [(np.array([44, 56, 42]), crown + 1.5), (random.uniform((44, 76, 40), (62, 100, 56)), crown)]
    return shapes


def _place_objects(random: np.random.Generator, size: np.ndarray) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """The class, centre [2] and axes [2, 2] of objects that lie apart, and wholly on the scene."""
    placed: list[tuple[str, np.ndarray, np.ndarray]] = []
    taken: list[shapely.Polygon] = []
    for name in random.choice(list(KINDS), random.integers(*_OBJECTS)):
        length = random.uniform(*KINDS[name].length)
        axes = _axes(length, length / random.uniform(*KINDS[name].aspect), random.uniform(0, 2 * math.pi))
        reach = np.abs(axes).sum(axis=0) + 1
        for _ in range(30):
            centre = random.uniform(reach, size - reach)
            outline = shapely.polygons(np.array(_WHOLE) @ axes + centre)
            if not shapely.dwithin(outline, taken, _CLEARANCE).any():
                placed.append((str(name), centre, axes))
                taken.append(outline)
                break
    return placed


def _texture(random: np.random.Generator, size: np.ndarray) -> np.ndarray:
    """Changes of brightness [H, W]: broad patches, and fine grain."""
    patches = PIL.Image.fromarray(random.normal(0, 4, (14, 14)).astype(np.float32)).resize(tuple(size))
    return np.asarray(patches) + 3 * random.standard_normal(tuple(size[::-1]), np.float32)
