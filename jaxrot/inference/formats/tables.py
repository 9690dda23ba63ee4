"""Detections and their counts as tables. Each image gives a part, and a file joins the parts by the images' paths."""

import itertools
from collections.abc import Mapping

import numpy as np

from jaxrot.inference.cuts import MinScore, class_cuts, uncertainty
from jaxrot.inference.geojson import ground_measures, unwrap
from jaxrot.inference.image_predictions import BOX_FIELDS, ImagePredictions
from jaxrot.outputs.spreadsheets import csv_text

Columns = dict[str, list]
CORNER_FIELDS = tuple(f"{axis}{number}" for number in range(1, 5) for axis in "xy")


def detection_columns(found: ImagePredictions, located: np.ndarray | None) -> Columns:
    """A row for each detection. `located` are its corners [N, 4, 2] in longitude and latitude, if it has them."""
    boxes = found.boxes
    numbers = {"score": found.scores.round(6), **dict(zip(BOX_FIELDS, boxes.T.round(2), strict=True))}
    numbers["angle"] = boxes[:, 4].round(6)
    if found.headings is not None:
        numbers["heading"] = np.where(found.has_front, found.headings.round(6).astype(object), np.array(None))
    numbers |= dict(zip(CORNER_FIELDS, found.quads.reshape(-1, 8).T.round(2), strict=True))
    if located is not None:
        longitude, latitude = unwrap(located).mean(1).T
        numbers |= {"longitude": ((longitude + 180) % 360 - 180).round(8), "latitude": latitude.round(8)}
        numbers |= ground_measures(located, found)
    names = [found.classes[label] for label in found.labels]
    return {"class": names, **{field: column.tolist() for field, column in numbers.items()}}


def join_columns(parts: Mapping[str, Columns]) -> Columns:
    """The images' rows one after another, with their `image`. A column that only others have holds None."""
    places = sorted(parts)
    lengths = [len(parts[place]["class"]) for place in places]
    joined: Columns = {"image": [place for place, rows in zip(places, lengths, strict=True) for _ in range(rows)]}
    for field in dict.fromkeys(field for place in places for field in parts[place]):
        columns = (parts[place].get(field, [None] * rows) for place, rows in zip(places, lengths, strict=True))
        joined[field] = list(itertools.chain.from_iterable(columns))
    return joined


def columns_csv(parts: Mapping[str, Columns]) -> str:
    columns = join_columns(parts)
    return csv_text([list(columns), *zip(*columns.values(), strict=True)])


def count_part(found: ImagePredictions, min_score: MinScore, is_new: bool) -> dict:
    """From all of an image's detections, its counts, and how unsure they are if it `is_new` to the model."""
    cuts, counts = class_cuts(found.classes, found.min_scores, min_score), found.counts(min_score)
    return {
        "counts": {"class": list(counts), "count": list(counts.values()), "min_score": cuts.tolist()},
        "uncertainty": round(uncertainty(found.scores, cuts[found.labels]), 3) if is_new else None,
    }


def by_uncertainty(parts: Mapping[str, dict]) -> list[str]:
    """The images of some `count_part`s that are new to the model, the most worth labelling first."""
    new = [place for place, part in parts.items() if part["uncertainty"] is not None]
    return sorted(new, key=lambda place: (-parts[place]["uncertainty"], place))


def count_tables(parts: Mapping[str, dict]) -> list[str]:
    """counts.csv and label-next.csv."""
    ranking = [(p, parts[p]["uncertainty"], sum(parts[p]["counts"]["count"])) for p in by_uncertainty(parts)]
    counts = columns_csv({place: part["counts"] for place, part in parts.items()})
    return [counts, csv_text([("image", "uncertainty", "count"), *ranking])]
