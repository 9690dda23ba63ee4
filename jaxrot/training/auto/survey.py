"""What `auto` wants to know about the training objects. It sees their shapes and numbers, and no class's name."""

from collections.abc import Sequence

import numpy as np

from data_pipeline.boxes import le90_boxes
from data_pipeline.scene import Scene

_LEAST_SHARE = 0.01  # of the objects, for a class to have a say in the scale
_UPRIGHT = 0.8  # the mean of cos 4θ from which a class's boxes are taken to follow the image's axes
_FEWEST_UPRIGHT = 10  # objects, or that could be chance


class Survey:
    """Lengths are in scene pixels."""

    def __init__(self, scenes: Sequence[Scene]) -> None:
        labelled = [(number, scene.objects) for number, scene in enumerate(scenes) if scene.objects]
        self.scene_sizes = np.array([(scene.width, scene.height) for scene in scenes])  # [S, 2]
        self._scenes = np.concatenate([np.full(len(objects.names), number) for number, objects in labelled])  # [N]
        self._boxes = le90_boxes(np.concatenate([objects.quads for _, objects in labelled]))  # [N, 5]
        self._boxes[:, 2:4] = np.maximum(self._boxes[:, 2:4], 1)
        names = np.concatenate([objects.names for _, objects in labelled])
        self._classes, self._labels, self._counts = np.unique(names, return_inverse=True, return_counts=True)

    def __len__(self) -> int:
        return len(self._labels)

    def size(self, quantile: float) -> float:
        """That quantile of the objects' √area."""
        return float(np.quantile(np.sqrt(self._boxes[:, 2:4].prod(1)), quantile))

    def smallest_class(self) -> tuple[float, float]:
        """The least median √area, and the least median width, of any class that is not very rare."""
        common = np.flatnonzero(self._counts >= min(_LEAST_SHARE * len(self._labels), self._counts.max()))
        sides = [self._boxes[self._labels == label, 2:4] for label in common]
        return min(float(np.sqrt(np.median(x.prod(1)))) for x in sides), min(float(np.median(x[:, 1])) for x in sides)

    def length(self, quantile: float) -> float:
        """That quantile of the long sides. AP weighs all classes alike, so an object of a rare one counts more."""
        order = np.argsort(self._boxes[:, 2])
        ranks = np.cumsum(self._counts[self._labels[order]] ** -0.5)
        return float(self._boxes[order[np.searchsorted(ranks, quantile * ranks[-1])], 2])

    def alignment(self) -> float:
        """The mean of cos 4θ: 1 if all boxes follow the image's axes, and 0 if they lie at any angle."""
        return float(np.cos(4 * self._boxes[:, 4]).mean())

    def upright_classes(self) -> tuple[str, ...]:
        """The classes whose boxes follow the image's axes: round things, and things seen from the side."""
        alignment = np.bincount(self._labels, np.cos(4 * self._boxes[:, 4])) / self._counts
        return tuple(self._classes[(alignment > _UPRIGHT) & (self._counts >= _FEWEST_UPRIGHT)].tolist())

    def crowds(self, side: float) -> tuple[np.ndarray, int]:
        """With the scenes cut into squares of `side`: the objects in each that has any [K], and how many have none."""
        squares = np.column_stack([self._scenes, self._boxes[:, :2] // side])
        counts = np.unique(squares, axis=0, return_counts=True)[1]
        return counts, max(int(np.ceil(self.scene_sizes / side).prod(1).sum()) - len(counts), 0)
