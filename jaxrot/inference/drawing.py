"""Oriented boxes drawn on a picture."""

import colorsys
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from data_pipeline.images import Image as OpenImage
from data_pipeline.images import Radiometry, open_image
from jaxrot.inference.predictions import Predictions, quad_bounds

MAX_LEGEND_ROWS = 16
_CLEAR = "#00000000"
_PALETTE = ("#ff3b30", "#00c2e8", "#f5c400", "#b455ff", "#2fd158", "#ff8c1a", "#ff5fc1", "#3f7bff")


def class_colour(label: int) -> str:
    """A class's colour, `#rrggbb`: the same in every picture and plot."""
    if label < len(_PALETTE):
        return _PALETTE[label]
    rgb = colorsys.hsv_to_rgb(label * 0.618034 % 1, (0.95, 0.55, 0.75)[label % 3], (0.95, 0.75)[label % 2])
    return "#" + bytes(round(255 * value) for value in rgb).hex()


def draw_quads(picture: Image.Image, quads: np.ndarray, colours: Sequence[str], width: int = 2) -> None:
    """Outlines quads [N, 4, 2], given in the picture's own pixels, each in its colour."""
    pen = ImageDraw.Draw(picture)
    reach = 2 * max(picture.size)  # Pillow walks the whole of a line, on the picture or not.
    for quad, colour in zip((quads.clip(-reach, reach) - 0.5).round().tolist(), colours, strict=True):
        pen.line([tuple(point) for point in quad + quad[:1]], fill=colour, width=width, joint="curve")


def draw_arrows(picture: Image.Image, quads: np.ndarray, colours: Sequence[str]) -> None:
    """Draws an arrow from the centre of each of `quads` [N, 4, 2] to the middle of its first edge."""
    pen = ImageDraw.Draw(picture)
    quads = quads.clip(-2 * max(picture.size), 2 * max(picture.size)) - 0.5
    for quad, colour in zip(quads, colours, strict=True):
        centre, tip = quad.mean(0), quad[:2].mean(0)
        length = max(float(np.linalg.norm(tip - centre)), 1e-9)
        back = (centre - tip) * min(0.6, np.clip(np.linalg.norm(quad[1] - quad[0]) * 0.6, 5, 16) / length)
        aside = back[::-1] * (0.5, -0.5)
        pen.line([tuple(centre), tuple(tip + back)], fill=colour, width=1 + (length > 20))
        pen.polygon([tuple(tip), tuple(tip + back + aside), tuple(tip + back - aside)], fill=colour)


def draw_scores(picture: Image.Image, quads: np.ndarray, scores: np.ndarray, reserved: Sequence[float]) -> None:
    """Writes scores [N] at quads [N, 4, 2], wherever one hides no outline, other score or the `reserved` rectangle.

    In a crowd there is not room for all, so the lowest go first: they are the ones in doubt.
    """
    plan = Image.new("L", picture.size)
    pen, size = ImageDraw.Draw(plan), _text_size(picture, 140)
    pen.rectangle(reserved, fill="white")
    draw_quads(plan, quads, ["white"] * len(quads))
    taken = np.array(plan)
    for k in np.argsort(scores, kind="stable"):
        stamp = _score_stamp(f"{scores[k]:.2f}", size)
        (left, top, right, bottom), (x, y) = quad_bounds(quads[k, None])[0], quads[k].mean(0)
        top_x, bottom_x = quads[k, [quads[k, :, 1].argmin(), quads[k, :, 1].argmax()], 0]
        dx, dy = stamp.width / 2 + 2, stamp.height / 2 + 2
        for centre in ((top_x, top - dy), (bottom_x, bottom + dy), (right + dx, y), (left - dx, y), (x, y)):
            column, row = round(centre[0] - stamp.width / 2), round(centre[1] - stamp.height / 2)
            room = taken[max(row, 0) : max(row + stamp.height, 0), max(column, 0) : max(column + stamp.width, 0)]
            if room.shape == stamp.size[::-1] and not room.any():
                room[:] = 1
                picture.paste(stamp, (column, row), stamp)
                break


@functools.lru_cache(1024)
def _score_stamp(text: str, size: int) -> Image.Image:
    font = ImageFont.load_default(size)
    left, top, right, bottom = map(int, font.getbbox(text))
    stamp = Image.new("RGBA", (right - left + 3, bottom - top + 3), (0, 0, 0, 150))
    ImageDraw.Draw(stamp).text((2 - left, 1 - top), text, fill="white", font=font)
    return stamp


def _text_size(picture: Image.Image, lines: int) -> int:
    return max(11, max(picture.size) // lines)


def draw_legend(picture: Image.Image, entries: Sequence[tuple[str, str]]) -> Sequence[float]:
    """Lists (text, colour) entries in the picture's top left corner, and returns the rectangle that they fill."""
    size = _text_size(picture, 90)
    font, pen, row = ImageFont.load_default(size), ImageDraw.Draw(picture, "RGBA"), round(size * 1.35)
    texts = [" ".join(text.split()) for text, _ in entries]
    width = max((pen.textlength(text, font) for text in texts), default=0)
    rectangle = (0, 0, width + row + size // 2, row * len(entries) + size // 3)
    pen.rectangle(rectangle, fill=(0, 0, 0, 150))
    for k, (text, (_, colour)) in enumerate(zip(texts, entries, strict=True)):
        top = k * row + size // 4
        pen.rectangle((size // 3, top + size // 4, size, top + size), fill=colour)
        pen.text((row, top), text, fill="white", font=font)
    return rectangle


def shrink(image: OpenImage, max_side: int) -> tuple[Image.Image, np.ndarray]:
    """An image at no more than `max_side` pixels, and the (x, y) factors from its pixels to the picture's."""
    picture = Image.fromarray(image.preview(max_side))
    return picture, np.divide(picture.size, (image.width, image.height))


def open_picture(source: Path, radiometry: Radiometry, max_side: int) -> tuple[Image.Image, np.ndarray]:
    """`shrink` for a file."""
    with open_image(source, radiometry) as image:
        return shrink(image, max_side)


def draw_predictions(
    picture: Image.Image, factors: np.ndarray, found: Predictions, reserved: Sequence[float] = (0, 0, 0, 0)
) -> None:
    """Outlines detections in their classes' colours, the best on top, with scores. `factors` is from `shrink`."""
    found = found.best_first()[::-1]
    quads, colours = found.quads * factors, [class_colour(label) for label in found.labels]
    draw_quads(picture, quads, colours)
    draw_scores(picture, quads, found.scores, reserved)
    draw_arrows(picture, quads[found.has_front], list(itertools.compress(colours, found.has_front)))


def annotate(picture: Image.Image, factors: np.ndarray, found: Predictions, classes: Sequence[str]) -> None:
    """`draw_predictions` with a legend."""
    legend = draw_legend(picture, legend_entries(found.labels, classes))  # first: it hides no outline
    draw_predictions(picture, factors, found, legend)


def legend_entries(labels: np.ndarray, classes: Sequence[str]) -> list[tuple[str, str]]:
    """The (text, colour) of each class among `labels` [N], with its count, the commonest first."""
    counts = np.bincount(labels, minlength=len(classes))
    common = [k for k in np.argsort(-counts, kind="stable").tolist() if counts[k]]
    entries = [(f"{classes[k][:40]}: {counts[k]:,}", class_colour(k)) for k in common[:MAX_LEGEND_ROWS]]
    if len(common) > MAX_LEGEND_ROWS:
        entries.append((f"and {len(common) - MAX_LEGEND_ROWS} more classes", _CLEAR))
    return entries or [("no confident detection", _CLEAR)]
