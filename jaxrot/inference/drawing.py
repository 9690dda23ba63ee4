"""Oriented boxes drawn on a picture."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from data_pipeline.images import Image as OpenImage
from data_pipeline.images import Radiometry, open_image
from jaxrot.inference.predictions import Predictions

READABLE_SCORE = 0.3  # pictures leave out weaker detections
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


def draw_legend(picture: Image.Image, entries: Sequence[tuple[str, str]]) -> None:
    """Lists (text, colour) entries in the picture's top left corner."""
    size = max(11, max(picture.size) // 90)
    font, pen, row = ImageFont.load_default(size), ImageDraw.Draw(picture, "RGBA"), round(size * 1.35)
    texts = [" ".join(text.split()) for text, _ in entries]
    width = max((pen.textlength(text, font) for text in texts), default=0)
    pen.rectangle((0, 0, width + row + size // 2, row * len(entries) + size // 3), fill=(0, 0, 0, 150))
    for k, (text, (_, colour)) in enumerate(zip(texts, entries, strict=True)):
        top = k * row + size // 4
        pen.rectangle((size // 3, top + size // 4, size, top + size), fill=colour)
        pen.text((row, top), text, fill="white", font=font)


def shrink(image: OpenImage, max_side: int) -> tuple[Image.Image, np.ndarray]:
    """An image at no more than `max_side` pixels, and the (x, y) factors from its pixels to the picture's."""
    picture = Image.fromarray(image.preview(max_side))
    return picture, np.divide(picture.size, (image.width, image.height))


def open_picture(source: Path, radiometry: Radiometry, max_side: int) -> tuple[Image.Image, np.ndarray]:
    """`shrink` for a file."""
    with open_image(source, radiometry) as image:
        return shrink(image, max_side)


def draw_predictions(picture: Image.Image, factors: np.ndarray, found: Predictions) -> None:
    """Outlines detections in their classes' colours, the best on top. `factors` is from `shrink`."""
    found = found.best_first()[::-1]
    draw_quads(picture, found.quads * factors, [class_colour(label) for label in found.labels])


def annotate(picture: Image.Image, factors: np.ndarray, found: Predictions, classes: Sequence[str]) -> None:
    """`draw_predictions` with a legend."""
    draw_legend(picture, legend_entries(found.labels, classes))  # first: it hides no outline
    draw_predictions(picture, factors, found)


def legend_entries(labels: np.ndarray, classes: Sequence[str]) -> list[tuple[str, str]]:
    """The (text, colour) of each class among `labels` [N], with its count, the commonest first."""
    counts = np.bincount(labels, minlength=len(classes))
    common = [k for k in np.argsort(-counts, kind="stable").tolist() if counts[k]]
    entries = [(f"{classes[k][:40]}: {counts[k]:,}", class_colour(k)) for k in common[:MAX_LEGEND_ROWS]]
    if len(common) > MAX_LEGEND_ROWS:
        entries.append((f"and {len(common) - MAX_LEGEND_ROWS} more classes", _CLEAR))
    return entries or [("no confident detection", _CLEAR)]
