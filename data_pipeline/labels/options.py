"""What a folder cannot say about its own labels."""

from dataclasses import dataclass

BOX_FORMS = tuple(  # of COCO's five numbers
    f"{origin}-{unit}-{way}"
    for origin in ("centre", "corner")
    for unit in ("radians", "degrees")
    for way in ("clockwise", "anticlockwise")
)


@dataclass(frozen=True)
class LabelOptions:
    """docs/configs.md describes the config keys of the same names."""

    train_splits: tuple[str, ...] = ("train",)  # these must have labels
    dota_version: str = ""  # which to read of several, such as "dota-v1.5"; empty: the latest
    min_score: float | None = None  # objects that have a score are labels from this one up; None: they are refused
    class_property: str = ""  # a layer's column, "layer" for its name, or "none"; empty: the usual column
    coco_boxes: str = ""  # what five numbers mean, such as "centre-radians-clockwise"; empty: as the file shows
    rename_classes: tuple[str, ...] = ()  # "OLD=NEW"
    drop_classes: tuple[str, ...] = ()  # their objects are background
    ignore_classes: tuple[str, ...] = ()  # their objects are regions to ignore
    aoi: str = ""  # a file of the areas where labels are complete, in place of those so named; "all": guess none
    model_classes: tuple[str, ...] = ()  # a model has these, so they are classes even if called `DontCare`
    heading: bool = False  # the first edge is the front, so corners are numbered by what the label says of that


DEFAULT_OPTIONS = LabelOptions()
