"""Detections that know their image and their classes, and so can draw and describe themselves."""

import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import PIL.Image

from data_pipeline.errors import InputError
from data_pipeline.images import Radiometry
from jaxrot.inference.drawing import READABLE_SCORE, annotate, legend_entries, shrink
from jaxrot.inference.geojson import features
from jaxrot.inference.predictions import Predictions
from jaxrot.inference.sources import Source, open_source


@dataclass(frozen=True, eq=False, repr=False)
class ImagePredictions(Predictions):
    """What a detector returns. It refers to the image that it was given, and reads that again only to draw it."""

    classes: tuple[str, ...] = ()
    image: Source = ""
    radiometry: Radiometry = field(default_factory=Radiometry)

    def plot(self, min_score: float = READABLE_SCORE, max_side: int = 2048) -> PIL.Image.Image:
        """The image, shrunk if need be to `max_side`, with the outlines of the detections from `min_score` up."""
        with open_source(self.image, self.radiometry) as image:
            picture, factors = shrink(image, max_side)
        annotate(picture, factors, self[self.scores >= min_score], self.classes)
        return picture

    def to_records(self) -> list[dict[str, Any]]:
        """One dict of plain values per detection, as `pandas.DataFrame` and `json.dump` take them.

        Each has `class`, `score`, the box as `cx`, `cy`, `w`, `h` and `angle` in pixels and radians, and its corners
        as `pixels`. A georeferenced image adds `length_m`, `width_m` and `bearing_deg`.
        """
        records = []
        for feature, box in zip(features(self, self.classes), self.boxes.tolist(), strict=True):
            known = {key: value for key, value in feature["properties"].items() if value is not None}
            records.append(known | dict(zip(("cx", "cy", "w", "h", "angle"), box, strict=True)))
        return records

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """The features of `write_geojson`, in longitude and latitude. Without a georeference they have no geometry."""
        return {"type": "FeatureCollection", "features": list(features(self, self.classes))}

    def __repr__(self) -> str:
        counts = ", ".join(text for text, _ in legend_entries(np.asarray(self.labels), self.classes))
        return f"<{len(self):,} detection(s){f': {counts}' * bool(len(self))}>"

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows. If the image is gone, it falls back on the text."""
        buffer = io.BytesIO()
        try:
            self.plot(max_side=1024).save(buffer, "PNG", compress_level=1)
        except InputError:
            return None
        return buffer.getvalue()
