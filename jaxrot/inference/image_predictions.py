"""Detections that know their image and their classes, and so can draw and describe themselves."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import PIL.Image
import shapely

from data_pipeline.areas import outside, veil
from data_pipeline.boxes import front_first
from data_pipeline.errors import InputError
from data_pipeline.images import Radiometry
from jaxrot.inference.cuts import MinScore, class_cuts
from jaxrot.inference.drawing import annotate, legend_entries, shrink
from jaxrot.inference.geojson import features
from jaxrot.inference.predictions import Predictions
from jaxrot.inference.sources import Source, open_source

BOX_FIELDS = ("cx", "cy", "w", "h", "angle")


@dataclass(frozen=True, eq=False, repr=False)
class ImagePredictions(Predictions):
    """What a detector returns. It refers to the image that it was given, and reads that again only to draw it."""

    classes: tuple[str, ...] = ()
    image: Source = ""
    radiometry: Radiometry = field(default_factory=Radiometry)
    size: tuple[int, int] = (0, 0)  # the image's width and height
    min_scores: Mapping[str, float] = field(default_factory=dict)  # the model's score cuts, by class
    area: shapely.Geometry | None = None  # the area of interest, in its pixels; None for all of it
    heading_classes: tuple[str, ...] = ()  # those that have a front, if not all do

    @property
    def has_front(self) -> np.ndarray:
        return super().has_front & np.isin(self.classes, self.heading_classes or self.classes)[self.labels]

    def without_false_fronts(self) -> Self:
        """Boxes of a class that has no front begin at the top. In any other order, as labels, they would teach one."""
        if not self.directed:
            return self
        upright = front_first(self.quads, np.full(len(self), -np.pi / 2))
        return replace(self, quads=np.where(self.has_front[:, None, None], self.quads, upright))

    def confident(self, min_score: MinScore = "best") -> Self:
        """The detections from `min_score` up: by default from their class's own cut, which validation chose."""
        return self[self.scores >= class_cuts(self.classes, self.min_scores, min_score)[self.labels]]

    def counts(self, min_score: MinScore = "best") -> dict[str, int]:
        """How many detections of each class are `confident`."""
        counts = np.bincount(self.confident(min_score).labels, minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def plot(self, min_score: MinScore = "best", max_side: int = 2048) -> PIL.Image.Image:
        """The image, shrunk if need be to `max_side`, with the outlines and scores of the `confident` detections."""
        with open_source(self.image, self.radiometry) as image:
            picture, factors = shrink(image, max_side)
        veil(picture, outside(self.area), factors)
        annotate(picture, factors, self.confident(min_score), self.classes)
        return picture

    def to_records(self) -> list[dict[str, Any]]:
        """One dict of plain values per detection, as `pandas.DataFrame` and `json.dump` take them.

        Each has `class`, `score`, the box as `cx`, `cy`, `w`, `h` and `angle` in pixels and radians, and its corners
        as `pixels`. A georeferenced image adds `length_m`, `width_m` and `bearing_deg`. A class with a front adds
        `heading`, and on the ground `heading_deg`.
        """
        records = []
        for feature, box in zip(features(self, self.classes), self.boxes.tolist(), strict=True):
            known = {key: value for key, value in feature["properties"].items() if value is not None}
            records.append(known | dict(zip(BOX_FIELDS, box, strict=True)))
        if (headings := self.headings) is not None:
            for k in np.flatnonzero(self.has_front):
                records[k]["heading"] = float(headings[k])
        return records

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """The features of `write_geojson`, in longitude and latitude. Without a georeference they have no geometry."""
        return {"type": "FeatureCollection", "features": list(features(self, self.classes))}

    def __repr__(self) -> str:
        confident = self.confident()
        counts = ", ".join(text for text, _ in legend_entries(confident.labels, self.classes))
        weak = f", and {len(self) - len(confident):,} under the score cut" * (len(confident) < len(self))
        return f"<{len(confident):,} detection(s){f': {counts}' * bool(len(confident))}{weak}>"

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows. If the image is gone, it falls back on the text."""
        buffer = io.BytesIO()
        try:
            self.plot(max_side=1024).save(buffer, "PNG", compress_level=1)
        except InputError:
            return None
        return buffer.getvalue()
