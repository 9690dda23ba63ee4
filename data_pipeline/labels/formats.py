"""Tells a label file's format, and picks its reader."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from data_pipeline import limits
from data_pipeline.labels.coco import read_coco
from data_pipeline.labels.cvat import read_cvat
from data_pipeline.labels.dota import parse_dota
from data_pipeline.labels.entries import Entry
from data_pipeline.labels.label_studio import read_label_studio
from data_pipeline.labels.labelme import parse_labelme
from data_pipeline.labels.layers import parse_layers
from data_pipeline.labels.objects import LabelFile, Objects
from data_pipeline.labels.options import DEFAULT_OPTIONS, LabelOptions
from data_pipeline.labels.vector_files import VECTOR_SUFFIXES
from data_pipeline.labels.xml import parse_xml
from data_pipeline.labels.yolo import parse_yolo
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene

LABEL_SUFFIXES = (".txt", ".xml", *VECTOR_SUFFIXES)

_GEOJSON = re.compile(rb'"Feature(?:Collection)?"|"features"\s*:\s*\[\s*[{\]]', re.IGNORECASE)
_LABELME = re.compile(rb'"(?:shapes|imagePath|imageData)"\s*:', re.IGNORECASE)
_SIGNS = re.compile(rb"(?:(?<![\d.])[-+]?[\d.]+[ \t]+){8}\S|imagesource:|<annotation\b|<HRSC_Image", re.IGNORECASE)
_XML_ROOT = re.compile(rb"<(?:annotations?|HRSC_Image)\b", re.IGNORECASE)
_JSON_CATALOGUES = {  # by the patterns that all occur in one. A list of test images, with no annotation, is none.
    read_coco: (rb'"images"\s*:\s*\[', rb'"annotations?"\s*:', rb'"category_id"\s*:'),
    read_label_studio: (rb'"original_width"\s*:',),
}
_STAC_BYTES = 2**20


def read_start(path: Path, size: int = 4096) -> bytes:
    """A file's first bytes. None are given for one that cannot be opened: its reader will say what is wrong."""
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""


def looks_like_labels(path: Path) -> bool:
    """Tells label files from the notes, lists and metadata that share their suffixes."""
    start = read_start(path)
    has_sign = not start.strip() or any(sign.search(start) for sign in (_SIGNS, _GEOJSON, _LABELME))
    return has_sign or path.suffix.lower() in (".shp", ".gpkg")


def is_layer(path: Path) -> bool:
    """Whether a label file is a GIS's, whose polygons lie on the ground and not on an image."""
    suffix = path.suffix.lower()
    return bool(_GEOJSON.search(read_start(path))) if suffix == ".json" else suffix in VECTOR_SUFFIXES


def is_stac(path: Path) -> bool:
    """Whether a file is an archive's record of an image. It is GeoJSON too, but its polygon is the footprint."""
    start = read_start(path, _STAC_BYTES) if path.suffix.lower() in (".geojson", ".json") else b""
    return b'"stac_version"' in start and (b'"assets"' in start or b'"links"' in start)


def is_dota_folder(name: str) -> bool:
    """Whether a folder has the name that DOTA or MMRotate gives to its labels."""
    return name.lower() in ("labeltxt", "annfiles")


def catalogue_reader(path: Path) -> Callable[[LabelFile], list[Entry]] | None:
    """The reader of a file that labels many images by their names. None for any other file."""
    suffix = path.suffix.lower()
    if suffix == ".xml":
        root = _XML_ROOT.search(read_start(path))
        return read_cvat if root and root[0].lower() == b"<annotations" else None
    if suffix != ".json" or any(sign.search(read_start(path)) for sign in (_GEOJSON, _LABELME)):
        return None
    content = read_start(path, limits.CATALOGUE_BYTES).lower()
    return next((read for read, signs in _JSON_CATALOGUES.items() if all(re.search(s, content) for s in signs)), None)


def read_labels(
    scene: Scene,
    problems: Problems,
    yolo_names: Mapping[int, str],
    options: LabelOptions = DEFAULT_OPTIONS,
    shared: bool = False,
    alone: bool = True,
) -> Objects:
    """The objects in a scene's label file. What cannot be read is left out and put in `problems`.

    Text is YOLO-OBB where there are `yolo_names`. A `shared` layer labels other scenes too, and one that is not
    `alone` adds to other files.
    """
    assert scene.label_file is not None
    file = LabelFile(scene.label_file, problems, options)
    suffix = file.path.suffix.lower()
    with file.reading():
        if suffix == ".json" and not is_layer(file.path) and _LABELME.search(read_start(file.path)):
            parse_labelme(file, scene.width, scene.height)
        elif suffix in VECTOR_SUFFIXES:
            parse_layers(file, scene, shared, alone)
        elif suffix == ".xml":
            parse_xml(file, scene.width, scene.height)
        elif yolo_names:
            parse_yolo(file, yolo_names, scene.width, scene.height)
        else:
            parse_dota(file)
    return file.objects()


def read_entry(scene: Scene, entry: Entry, problems: Problems, options: LabelOptions) -> Objects:
    """As `read_labels`, from a catalogue."""
    file = LabelFile(entry.catalogue, problems, options)
    with file.reading():
        entry.add_objects(file)
        file.check_size(entry.size, scene.width, scene.height, scene.image.name)
    return file.objects()
