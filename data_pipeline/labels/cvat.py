"""CVAT's own XML, for images and for video. A video's frames are the files that CVAT exports: `frame_000000`."""

from collections import defaultdict
from functools import partial
from xml.etree.ElementTree import Element

from data_pipeline import limits
from data_pipeline.labels.entries import Entry
from data_pipeline.labels.objects import BadLabel, LabelFile, in_form_of, is_set, parse_numbers
from data_pipeline.labels.shapes import turned_rect
from data_pipeline.labels.xml import parse_tree
from data_pipeline.labels.xml_shapes import child_text


def read_cvat(file: LabelFile) -> list[Entry]:
    """Every <image>, which is empty if it has no shape; and each frame that a <track> passes through."""
    root, lines = parse_tree(file.read_bytes(limits.CATALOGUE_BYTES))
    entries = []
    for image in root.iterfind("image"):
        add = partial(_add_objects, [(lines[shape], shape.get("label", ""), shape) for shape in image])
        size = image.get("width"), image.get("height")
        entries.append(Entry(file.path, (image.get("name", ""),), size, add, image.get("subset", "")))

    if len({track.get("task_id") for track in root.iterfind("track")}) > 1:
        raise BadLabel("its tracks are of several videos. Export the project as `CVAT for images`.")
    frames = defaultdict(list)
    for track in root.iterfind("track"):
        for shape in (shape for shape in track if "frame" in shape.attrib and not is_set(shape.get("outside"))):
            frames[shape.attrib["frame"].strip().zfill(6)].append((lines[shape], track.get("label", ""), shape))
    video = child_text(root, "meta//original_size/width"), child_text(root, "meta//original_size/height")
    return entries + [Entry(file.path, (f"frame_{n}",), video, partial(_add_objects, own)) for n, own in frames.items()]


def _add_objects(shapes: list[tuple[int, str, Element]], file: LabelFile) -> None:
    for line, name, shape in shapes:
        with file.entry(line), in_form_of("CVAT"):
            flags = (each.text for each in shape.iterfind("attribute") if each.get("name", "").lower() == "difficult")
            difficult = any(map(is_set, flags))
            (degrees,) = parse_numbers([shape.get("rotation") or "0"])
            if shape.tag == "box":
                left, top, right, bottom = parse_numbers([shape.attrib[key] for key in ("xtl", "ytl", "xbr", "ybr")])
                file.add(turned_rect(left, top, right, bottom, degrees), name, difficult)
            elif shape.tag == "ellipse":
                x, y, across, down = parse_numbers([shape.attrib[key] for key in ("cx", "cy", "rx", "ry")])
                file.add(turned_rect(x - across, y - down, x + across, y + down, degrees), name, difficult)
            elif shape.tag == "polygon":
                points = shape.attrib["points"].strip("; ").split(";")
                file.add_outline([parse_numbers(point.split(",")) for point in points], name, difficult)
            elif shape.tag != "tag":  # which is of the whole image
                file.refuse_shape(f"<{shape.tag}>", name)
