"""Picks the reader for a label file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from data_pipeline.images import ANY_VALUES, Image, open_image
from data_pipeline.labels.dota import parse_dota
from data_pipeline.labels.foreign import foreign_format, read_start
from data_pipeline.labels.objects import BadLabel, LabelFile, Objects
from data_pipeline.labels.xml import parse_xml
from data_pipeline.labels.yolo import parse_yolo
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene

GEOJSON_SUFFIXES = (".geojson", ".json")
LABEL_SUFFIXES = (".txt", ".xml", *GEOJSON_SUFFIXES)

_SIGNS = re.compile(
    rb'(?:(?<![\d.])[-+]?[\d.]+[ \t]+){8}\S|imagesource:|<annotation\b|<HRSC_Image|"Feature(?:Collection)?"',
    re.IGNORECASE,
)
_STAC_BYTES = 2**20


def looks_like_labels(path: Path) -> bool:
    """Tells label files from the notes, lists and metadata that share their suffixes."""
    start = read_start(path, 4096)
    return not start.strip() or _SIGNS.search(start) is not None


def is_stac(path: Path) -> bool:
    """Whether a file is a catalogue's record of an image. It is GeoJSON too, but its polygon is the footprint."""
    start = read_start(path, _STAC_BYTES) if path.suffix.lower() in GEOJSON_SUFFIXES else b""
    return b'"stac_version"' in start and (b'"assets"' in start or b'"links"' in start)


def is_dota_folder(name: str) -> bool:
    """Whether a folder has the name that DOTA or MMRotate gives to its labels."""
    return name.lower() in ("labeltxt", "annfiles")


def read_labels(
    scene: Scene,
    problems: Problems,
    yolo_names: Mapping[int, str],
    shared: bool = False,
    min_score: float | None = None,
) -> Objects:
    """The objects in a scene's label file, of any format. What cannot be read is left out and put in `problems`.

    Text is YOLO-OBB where a data.yaml gave `yolo_names`. A `shared` file labels other scenes too. Objects that have
    a score are labels from `min_score` up.
    """
    assert scene.label_file is not None
    file = LabelFile(scene.label_file, problems, min_score)
    suffix = file.path.suffix.lower()
    with file.reading():
        if suffix != ".txt" and not looks_like_labels(file.path) and (kind := foreign_format(file.path)):
            raise BadLabel(f"this is {kind}.")
        if suffix == ".xml":
            parse_xml(file, scene.width, scene.height)
        elif suffix in GEOJSON_SUFFIXES:
            from data_pipeline.labels.geojson import parse_geojson

            with open_image(scene.image, ANY_VALUES) as image:
                parse_geojson(file, image, shared)
        elif yolo_names and not is_dota_folder(file.path.parent.name):
            parse_yolo(file, yolo_names, scene.width, scene.height)
        else:
            parse_dota(file)
    return file.objects()


def check_shared_layer(path: Path, images: Sequence[Path], min_score: float | None, problems: Problems) -> None:
    """Reports the objects of a GeoJSON file that lie on none of the `images` that it labels."""
    from data_pipeline.labels.geojson import report_strays

    def opened() -> Iterator[Image]:
        for image_path in images:
            with open_image(image_path, ANY_VALUES) as image:
                yield image

    file = LabelFile(path, problems, min_score)
    with file.reading():
        report_strays(file, opened())
