"""The training tiles of a split: which windows, with which objects. Planning them needs only the labels."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from data_pipeline.areas import polygon_parts, rasterise, unlabelled
from data_pipeline.errors import InputError
from data_pipeline.images import Radiometry, open_image
from data_pipeline.polygons import Coverage
from data_pipeline.resolution import resample_scene
from data_pipeline.scene import Scene, image_facts
from data_pipeline.tiling import PAD_COLOUR, TileSpec, Window, plan_windows, read_content, spans

MIN_SHARE = 0.7  # of an object's area must lie in a window. It is then kept whole, not clipped.
_MIN_FILLED = 0.6
_SMALL_SHARE = 0.05  # of a class's objects are under its smallest usual size
_CAPACITY_STEP = 8  # so that a small change of labels does not change the compiled step


@dataclass(frozen=True, eq=False)
class TrainingTile:
    """One training example, without its pixels."""

    scene: Scene  # at the tile set's resolution
    window: Window
    quads: np.ndarray  # [N, 4, 2] float32, in input pixels
    labels: np.ndarray  # [N] int32
    hidden: shapely.Geometry | None = None  # unlabelled ground, in input pixels: it takes the padding's colour


@dataclass(frozen=True, eq=False)
class TileSet:
    """The tiles to train on, in a fixed order."""

    tiles: tuple[TrainingTile, ...]
    spec: TileSpec

    def __len__(self) -> int:
        return len(self.tiles)

    @property
    def capacity(self) -> int:
        """The object slots of a batch: enough for the most crowded tile."""
        most = max(1, *(len(tile.labels) for tile in self.tiles))
        return -(-most // _CAPACITY_STEP) * _CAPACITY_STEP

    def describe(self, index: int) -> str:
        """Where a tile comes from, for messages."""
        scene, window = self.tiles[index].scene, self.tiles[index].window
        facts = image_facts(scene.image) if self.spec.resolution else scene
        steps = np.divide((facts.width, facts.height), (scene.width, scene.height))
        (width, height), (x, y) = np.rint(steps * [(window.width, window.height), (window.x, window.y)]).astype(int)
        return f"{scene.image} ({width} × {height} px at x={x}, y={y})"


def windows_with_objects(scene: Scene, spec: TileSpec) -> Iterator[tuple[Window, np.ndarray]]:
    """Each training window of a resampled scene, as MMRotate picks them, with the indices [N] of its objects."""
    assert scene.objects is not None
    coverage = Coverage(scene.objects.quads)
    planned = plan_windows(scene.width, scene.height, spec)
    windows = [window for window in planned if not window.min_span]
    filled = np.array([min(1, scene.width / each.width) * min(1, scene.height / each.height) for each in windows])
    # Of several scales, those that leave a small scene's tiles largely padding are skipped, unless all do.
    wanted = filled > _MIN_FILLED if filled.max() > _MIN_FILLED else filled > filled.max() - 0.01
    unknown = unlabelled(scene)
    for window in itertools.compress(windows, wanted):
        if unknown is not None and unknown.covers(_outline(window, scene)):
            continue
        shares = coverage.shares(window.x, window.y, window.width, window.height)
        yield window, np.flatnonzero(shares > 0 if spec.fit else shares >= MIN_SHARE)
    for window in (window for window in planned if window.min_span):
        kept = np.flatnonzero(coverage.shares(window.x, window.y, window.width, window.height) >= MIN_SHARE)
        if window.serves(scene.objects.quads[kept]).any():
            yield window, kept


def _outline(window: Window, scene: Scene) -> shapely.Geometry:
    right, bottom = min(window.x + window.width, scene.width), min(window.y + window.height, scene.height)
    return shapely.box(window.x, window.y, right, bottom)


def _hidden(scene: Scene, window: Window) -> shapely.Geometry | None:
    if (unknown := unlabelled(scene)) is None:
        return None
    parts = polygon_parts(shapely.clip_by_rect(unknown, *_outline(window, scene).bounds))
    return shapely.transform(shapely.multipolygons(parts), window.to_input) if len(parts) else None


def plan_tiles(
    scenes: Sequence[Scene], classes: Sequence[str], spec: TileSpec, empty_share: float = 0.0, seed: int = 0
) -> TileSet:
    """Every tile that has objects, and a seeded `empty_share` of the others."""
    if not 0 <= empty_share <= 1:
        raise InputError(f"data.empty_share is {empty_share}. Give a share from 0 to 1.")
    label_of = {name: label for label, name in enumerate(classes)}
    tiles = []
    for scene in (resample_scene(scene, spec) for scene in scenes):
        if scene.objects is None:
            raise InputError(f"{scene.image}: its split has no labels. Train on one that has (data.train_splits).")
        labels = np.array([label_of[name] for name in scene.objects.names], np.int32)
        for window, kept in windows_with_objects(scene, spec):
            quads = window.to_input(scene.objects.quads[kept]).astype(np.float32)
            tiles.append(TrainingTile(scene, window, quads, labels[kept], _hidden(scene, window)))
    tiles = _without_specks(tiles)
    empty = [index for index, tile in enumerate(tiles) if len(tile.labels) == 0]
    if len(empty) == len(tiles):
        raise InputError(
            f"{scenes[0].image.parent if scenes else 'The training split'}: no tile holds an object. Check the "
            "labels with the inspect command; for objects larger than a tile, lower data.scales."
        )
    skipped = set(np.random.default_rng(seed).permutation(empty)[round(empty_share * len(empty)) :].tolist())
    return TileSet(tuple(tile for index, tile in enumerate(tiles) if index not in skipped), spec)


def _without_specks(tiles: list[TrainingTile]) -> list[TrainingTile]:
    """A tile for long objects sees others as specks, whose labels would teach false positives and slow each step.

    So it keeps only objects of a size that their class has in the ordinary tiles, and no more than those hold.
    """
    ordinary = [tile for tile in tiles if not tile.window.min_span]
    if len(ordinary) == len(tiles):
        return tiles
    room = max(len(tile.labels) for tile in ordinary)
    labels, sizes = np.concatenate([t.labels for t in ordinary]), spans(np.concatenate([t.quads for t in ordinary]))
    smallest = {label: np.quantile(sizes[labels == label], _SMALL_SHARE) for label in np.unique(labels).tolist()}

    def thin_out(tile: TrainingTile) -> TrainingTile:
        sizes, long = spans(tile.quads), tile.window.serves(tile.window.to_scene(tile.quads))
        usual = np.flatnonzero(long | (sizes >= [smallest.get(label, np.inf) for label in tile.labels.tolist()]))
        kept = np.sort(usual[np.argsort(-sizes[usual], kind="stable")[: max(room, long.sum())]])
        return replace(tile, quads=tile.quads[kept], labels=tile.labels[kept])

    return [thin_out(tile) if tile.window.min_span else tile for tile in tiles]


def cut_tiles(tiles: Sequence[TrainingTile], radiometry: Radiometry) -> Iterator[np.ndarray]:
    """The content [h, w, 3] uint8 of each tile. Neighbouring tiles of one scene share its decoding."""
    for path, group in itertools.groupby(tiles, lambda tile: tile.scene.image):
        with open_image(path, radiometry) as image:
            for tile in group:
                content = read_content(image, tile.window, (tile.scene.width, tile.scene.height))
                if content is not None and tile.hidden is not None:
                    content = content.copy()  # It may be a view of the decoded image.
                    content[rasterise(tile.hidden, *content.shape[:2])] = PAD_COLOUR
                yield np.array([[PAD_COLOUR]], np.uint8) if content is None else content
