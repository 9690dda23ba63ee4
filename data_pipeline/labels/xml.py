"""XML labels: HRSC2016, DIOR-R, FAIR1M, roLabelImg and PASCAL VOC. Each object's own tags say which of them it is."""

import codecs
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from data_pipeline.labels.objects import SCORE_FIELDS, BadLabel, LabelFile, parse_score
from data_pipeline.labels.xml_shapes import attributes, child_text, object_corners

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "2": True, "true": True}


def parse_xml(file: LabelFile, width: int, height: int) -> None:
    """`width` and `height` are the image's (0: not known), to compare with the size that the file states."""
    root, lines = parse_tree(file.read_bytes())
    if root.tag not in ("annotation", "hrsc_image"):
        raise BadLabel(f"<{root.tag}> does not begin HRSC2016, DIOR-R, FAIR1M or VOC labels. Export one.", 1)
    elements = list(root.iter("hrsc_object" if root.tag == "hrsc_image" else "object"))
    for element in (element for element in elements if file.keeps(_score(element))):
        with file.entry(lines[element]):
            name = "ship" if element.tag == "hrsc_object" else child_text(element, "name", "possibleresult/name")
            flag = child_text(element, "difficult").lower()
            if flag not in _FLAGS:
                raise BadLabel(f"<difficult> is {flag[:20]!r}. Write 0 or 1.")
            file.add_outline(np.reshape(object_corners(element, file.options.heading), (-1, 2)), name, _FLAGS[flag])
    stated = child_text(root, "size/width", "img_sizewidth"), child_text(root, "size/height", "img_sizeheight")
    file.check_size(stated, width, height)


def _score(element: Element) -> float | None:
    fields = attributes(element) | {
        child.tag: child.text for child in (*element, *element.iterfind("possibleresult/*"))
    }
    return parse_score(map(fields.get, SCORE_FIELDS))


def parse_tree(content: bytes) -> tuple[Element, dict[Element, int]]:
    """The tree, with tags in lower case, and the line of each element, which ElementTree alone does not keep."""
    body = content.removeprefix(codecs.BOM_UTF8).lstrip()
    skipped = content.count(b"\n", 0, len(content) - len(body))
    builder, parser = TreeBuilder(), expat.ParserCreate()
    lines: dict[Element, int] = {}

    def start(tag: str, values: dict[str, str]) -> None:
        element = builder.start(tag.lower(), {name.lower(): value for name, value in values.items()})
        lines[element] = skipped + parser.CurrentLineNumber

    def refuse_entity(*declaration: object) -> None:
        raise BadLabel("labels may not declare XML entities. Delete the DOCTYPE.", skipped + parser.CurrentLineNumber)

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(body, True)
    except BadLabel:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:  # the last two: an encoding that expat lacks
        reason = str(error).partition(":")[0]
        message = f"this is not valid XML ({reason}). Mend it, and save it as UTF-8."
        raise BadLabel(message, skipped + parser.CurrentLineNumber) from None
    return builder.close(), lines
