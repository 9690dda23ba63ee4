"""Picks the reader for a label file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from data_pipeline.images import ANY_VALUES, Image, open_image
from data_pipeline.labels.dota import parse_dota
from data_pipeline.labels.objects import LabelFile, Objects
from data_pipeline.labels.xml import parse_xml
from data_pipeline.labels.yolo import parse_yolo
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene

GEOJSON_SUFFIXES = (".geojson", ".json")
LABEL_SUFFIXES = (".txt", ".xml", *GEOJSON_SUFFIXES)

_SIGNS = re.compile(
    rb'(?:(?<![\d.])[-+]?[\d.]+[ \t]+){8}\S|imagesource:|<annotation|<HRSC_Image|"Feature(?:Collection)?"',
    re.IGNORECASE,
)


def looks_like_labels(path: Path) -> bool:
    """Tells label files from the notes, lists and metadata that share their suffixes."""
    try:
        with path.open("rb") as file:
            start = file.read(4096)
    except OSError:
        return True  # its reader will say what is wrong
    return not start.strip() or _SIGNS.search(start) is not None


def is_dota_folder(name: str) -> bool:
    """Whether a folder has the name that DOTA or MMRotate gives to its labels."""
    return name.lower() in ("labeltxt", "annfiles")


def read_labels(scene: Scene, problems: Problems, yolo_names: Mapping[int, str], shared: bool = False) -> Objects:
    """The objects in a scene's label file, of any format. What cannot be read is left out and put in `problems`.

    Text is YOLO-OBB where a data.yaml gave `yolo_names`. A `shared` file labels other scenes too.
    """
    assert scene.label_file is not None
    file = LabelFile(scene.label_file, problems)
    suffix = file.path.suffix.lower()
    with file.reading():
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


def check_shared_layer(path: Path, images: Sequence[Path], problems: Problems) -> None:
    """Reports the objects of a GeoJSON file that lie on none of the `images` that it labels."""
    from data_pipeline.labels.geojson import report_strays

    def opened() -> Iterator[Image]:
        for image_path in images:
            with open_image(image_path, ANY_VALUES) as image:
                yield image

    file = LabelFile(path, problems)
    with file.reading():
        report_strays(file, opened())
