"""The training tiles of a split: which windows, with which objects. Planning them needs only the labels."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from data_pipeline.errors import InputError
from data_pipeline.images import Radiometry, open_image
from data_pipeline.polygons import Coverage
from data_pipeline.scene import Scene
from data_pipeline.tiling import PAD_COLOUR, TileSpec, Window, plan_windows, read_content

MIN_SHARE = 0.7  # of an object's area must lie in a window. It is then kept whole, not clipped.
_MIN_FILLED = 0.6
_CAPACITY_STEP = 8  # so that a small change of labels does not change the compiled step


@dataclass(frozen=True, eq=False)
class Tile:
    """One training example, without its pixels."""

    scene: Scene
    window: Window
    quads: np.ndarray  # [N, 4, 2] float32, in input pixels
    labels: np.ndarray  # [N] int32


@dataclass(frozen=True, eq=False)
class TileSet:
    """The tiles to train on, in a fixed order."""

    tiles: tuple[Tile, ...]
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
        return f"{scene.image} ({window.width} × {window.height} px at x={window.x}, y={window.y})"


def windows_with_objects(scene: Scene, spec: TileSpec) -> Iterator[tuple[Window, np.ndarray]]:
    """Each training window of a labelled scene, as MMRotate picks them, with the indices [N] of its objects."""
    assert scene.objects is not None
    coverage = Coverage(scene.objects.quads)
    windows = plan_windows(scene.width, scene.height, spec)
    filled = np.array([min(1, scene.width / each.width) * min(1, scene.height / each.height) for each in windows])
    # Of several scales, those that leave a small scene's tiles largely padding are skipped, unless all do.
    wanted = filled > _MIN_FILLED if filled.max() > _MIN_FILLED else filled > filled.max() - 0.01
    for window in itertools.compress(windows, wanted):
        shares = coverage.shares(window.x, window.y, window.width, window.height)
        yield window, np.flatnonzero(shares > 0 if spec.fit else shares >= MIN_SHARE)


def plan_tiles(
    scenes: Sequence[Scene], classes: Sequence[str], spec: TileSpec, empty_share: float = 0.0, seed: int = 0
) -> TileSet:
    """Every tile that has objects, and a seeded `empty_share` of the others."""
    if not 0 <= empty_share <= 1:
        raise InputError(f"data.empty_share is {empty_share}. Give a share from 0 to 1.")
    label_of = {name: label for label, name in enumerate(classes)}
    tiles = []
    for scene in scenes:
        if scene.objects is None:
            raise InputError(f"{scene.image}: its split has no labels. Train on one that has (data.train_splits).")
        labels = np.array([label_of[name] for name in scene.objects.names], np.int32)
        for window, kept in windows_with_objects(scene, spec):
            quads = window.to_input(scene.objects.quads[kept]).astype(np.float32)
            tiles.append(Tile(scene, window, quads, labels[kept]))
    empty = [index for index, tile in enumerate(tiles) if len(tile.labels) == 0]
    if len(empty) == len(tiles):
        raise InputError(
            f"{scenes[0].image.parent if scenes else 'The training split'}: no tile holds an object. Check the "
            "labels with the inspect command; for objects larger than a tile, lower data.scales."
        )
    skipped = set(np.random.default_rng(seed).permutation(empty)[round(empty_share * len(empty)) :].tolist())
    return TileSet(tuple(tile for index, tile in enumerate(tiles) if index not in skipped), spec)


def cut_tiles(tiles: Sequence[Tile], radiometry: Radiometry) -> Iterator[np.ndarray]:
    """The content [h, w, 3] uint8 of each tile. Neighbouring tiles of one scene share its decoding."""
    for path, group in itertools.groupby(tiles, lambda tile: tile.scene.image):
        with open_image(path, radiometry) as image:
            for tile in group:
                content = read_content(image, tile.window)
                yield np.array([[PAD_COLOUR]], np.uint8) if content is None else content
