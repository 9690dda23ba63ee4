"""`data.heading_classes`: the classes whose labels say which way they face."""

import logging
from collections.abc import Sequence

from ml_collections import ConfigDict

from data_pipeline.dataset import Scene
from data_pipeline.errors import InputError
from data_pipeline.labels.headings import classes_with_headings
from data_pipeline.labels.objects import ClassFinder

logger = logging.getLogger(__name__)


def resolve_heading_classes(data: ConfigDict, scenes: Sequence[Scene]) -> None:
    """Fills the key in, in a config's `data` section that has its classes. Refuses labels that have no headings."""
    if not data.heading:
        return
    if data.heading_classes:
        found = {name: ClassFinder(data.classes).find(name) for name in data.heading_classes}
        if unknown := [name for name in found if found[name] is None]:
            raise InputError(f"data.heading_classes has {unknown[0]!r}. Choose among {', '.join(data.classes)}.")
        data.heading_classes = tuple(name for name in data.classes if name in found.values())
        return

    labels = [scene.objects for scene in scenes if scene.objects]
    data.heading_classes = classes_with_headings(labels, data.classes)
    labelled = {name for objects in labels for name in objects.names}
    lacking = ", ".join(name for name in data.classes if name in labelled and name not in data.heading_classes)
    cause = (
        f"The labels of {lacking} give no headings: their first edges all face one half of the compass, as when the "
        "top left corner always comes first, or the format has no order of corners."
    )
    remedy = "If they do all face that way, list every class that has a front in --config.data.heading_classes."
    if not data.heading_classes:
        raise InputError(
            f"{cause} Begin each label with its two front corners, or set --config.data.heading=False. {remedy}"
        )
    if lacking:
        logger.warning("%s Their predicted headings will mean nothing, and are not scored. %s", cause, remedy)
