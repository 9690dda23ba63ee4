"""Finds a dataset's areas of interest, and confines its scenes to them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import shapely

from data_pipeline import limits
from data_pipeline.areas import confine, in_area, without_ignored
from data_pipeline.dataset.label_files import is_image, name_key, named_split
from data_pipeline.dataset.labelled_ground import DRAW_IT, GUESSED, confine_to_labels, ground_around
from data_pipeline.errors import InputError
from data_pipeline.images import read_georeference
from data_pipeline.labels.area_files import AreaFile, open_area
from data_pipeline.labels.formats import is_layer
from data_pipeline.labels.vector_files import VECTOR_SUFFIXES, is_area_name, layer_names
from data_pipeline.problems import Problems
from data_pipeline.scene import Scene

EVERYWHERE = "all"
OUTSIDE = "objects outside the area of interest"


class Areas:
    """Which files say where each image of a dataset is labelled."""

    def __init__(self, root: Path, files: Sequence[Path], aoi: str):
        """`aoi` may name the one file to use, in `root` first. With `EVERYWHERE`, no area is guessed."""
        self.files: set[Path] = set()  # those in `root` that hold nothing else, and so are no labels
        self._root, self._guesses = root, aoi.lower() != EVERYWHERE
        aoi = aoi if self._guesses else ""
        self._by_image: dict[Path, list[AreaFile]] = defaultdict(list)
        self._images = defaultdict(list)
        for image in filter(is_image, files):
            self._images[name_key(image)].append(image)
        for path in (path for path in files if path.suffix.lower() in VECTOR_SUFFIXES):
            if is_area_name(path.stem) and name_key(path) not in self._images:
                self.files.add(path)
                if not aoi:
                    self._add(open_area(path))
            elif path.suffix.lower() == ".gpkg":
                self._add_layers(path)

        self._chosen = None
        if aoi:
            path = Path(aoi).expanduser()
            self._chosen = open_area(path := root / path if (root / path).exists() else path)
            if len(self._chosen.layers) == len(layer_names(path)):
                self.files |= {file for file in files if file.name == path.name and file.resolve() == path.resolve()}

    def _add_layers(self, path: Path) -> None:
        with suppress(InputError):  # Reading it as labels reports that.
            names = layer_names(path)
            if layers := tuple(name for name in names if is_area_name(name) and name != path.stem):
                self._add(AreaFile(path, layers))
                self.files.update([path] * (len(layers) == len(names)))

    def _add(self, file: AreaFile) -> None:
        """It is for the image that it is named after, or else for all those in the nearest folder that has any."""
        stem, split = name_key(file.path), named_split(file.path, self._root)
        images = self._images.get(stem) or self._images.get(re.sub(r".aoi$", "", stem), [])
        images = [image for image in images if image.parent.name == file.path.parent.name] or images
        if not images and not stem.endswith(".aoi"):
            images = [image for namesakes in self._images.values() for image in namesakes]
        images = [image for image in images if split is None or named_split(image, self._root) in (None, split)]
        beside = ([image for image in images if image.is_relative_to(folder)] for folder in file.path.parents)
        for image in next(filter(None, beside), []):
            self._by_image[image].append(file)

    def confine(
        self, scenes: Sequence[Scene], parts: Sequence[Scene], is_unsplit: bool, is_held_out: bool, problems: Problems
    ) -> tuple[Scene, ...]:
        """A split's scenes within their areas, without those that lie outside. `parts` has each label file's own."""
        scenes = [without_ignored(scene) for scene in scenes]
        files = {scene: [self._chosen] if self._chosen else self._by_image.get(scene.image, []) for scene in scenes}
        labelled = [scene for scene in scenes if scene.objects is not None]
        sources = defaultdict(list)
        for part in parts:
            sources[part.image].append(part)
        confined = {s: _confine(s, files[s], sources[s.image], problems) for s in labelled if files[s]}

        is_alone = is_unsplit and len(scenes) == 1
        unsaid = [scene for scene in labelled if self._guesses and not files[scene]]
        drawn = {file for file in {scene.label_file for scene in unsaid} if file and is_layer(file)}
        mosaics = [scene for scene in unsaid if scene.label_file in drawn or (is_alone and is_held_out)]
        confined |= confine_to_labels(mosaics, is_alone, problems)
        kept = tuple(scene for scene in (confined.get(s, s) for s in scenes) if scene.area is None or scene.area.area)
        if scenes and not kept:
            message = "no polygon lies on any labelled image. Check the file's CRS, and that longitude comes first."
            file = next((own[0].path for own in files.values() if own), self._root)
            problems.error("area of interest off the images", file, None, message)
        return kept


def _confine(scene: Scene, files: Sequence[AreaFile], parts: Sequence[Scene], problems: Problems) -> Scene:
    place = read_georeference(scene.image) if scene.image.exists() else None  # Scoring needs no image, nor its size.
    size = (scene.width, scene.height) if scene.width else (int(limits.COORDINATE),) * 2
    area = shapely.union_all([file.on(place, *size, scene.image.name) for file in files])
    # An area that `predict` wrote beside its labels says nothing of a layer that was there before.
    if len(parts) > 1 and all(name_key(file.path).endswith(".aoi") for file in files):
        for part in parts:
            if part.objects and part.label_file and in_area(area, part.objects.quads).mean() < 0.5:
                area |= ground_around(part.objects.quads) & shapely.box(0, 0, *size)
                problems.warning(GUESSED, part.label_file, None, f"the ground around its labels is used. {DRAW_IT}")
    confined = confine(scene, area)
    if lost := len(scene.objects or ()) - len(confined.objects or ()):
        message = (
            f"{lost:,} of the {len(scene.objects or ()):,} objects on {scene.image.name} lie outside the area of "
            "interest, so they are neither trained on nor scored. Extend it where the labels are complete."
        )
        problems.warning(OUTSIDE, files[0].path, None, message)
    return confined
