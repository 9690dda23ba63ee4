"""What a detector asks of its network, whichever library runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import numpy as np

from data_pipeline.boxes import box_corners, front_first
from jaxrot.inference.predictions import Predictions
from jaxrot.inference.windows import Shape

Extent = tuple[int, int]  # the height and width of an input's content
# (images [B, H, W, 3] uint8, extents [B, 2] int32) -> the fields of `Detections` in their order, as NumPy arrays
Program = Callable[[np.ndarray, np.ndarray], Sequence[Any]]


class Network(ABC):
    """A model with its weights, as one program for each shape of input and each room, the factor on its caps."""

    def __init__(self, shapes: Sequence[Shape], threads: int = 1):
        """`shapes` are those of its inputs, as `window_shapes` gives them."""
        self.shapes = tuple((height, width) for height, width in shapes)
        self._threads = ThreadPoolExecutor(threads, "jaxrot-network")

    @abstractmethod
    def program(self, shape: Shape, room: int) -> Program:
        """It is asked for before each batch, so keep what is costly to make."""

    def batch_size(self, shape: Shape, room: int) -> int:
        """The inputs in one call of that program."""
        return 1

    def with_variables(self, variables: Any) -> Self:
        """The same programs with other weights."""
        raise NotImplementedError(f"The weights of {type(self).__name__} are fixed.")

    def start(self, pixels: Sequence[np.ndarray], extents: Sequence[Extent], room: int) -> Future[list[Predictions]]:
        """Starts on up to a batch of inputs [H, W, 3] of one shape. Their detections will be in their own pixels."""
        shape = pixels[0].shape[:2]
        program, size = self.program(shape, room), self.batch_size(shape, room)

        def detect() -> list[Predictions]:
            images, sizes = np.zeros((size, *shape, 3), np.uint8), np.full((size, 2), shape, np.int32)
            for row, given in enumerate(zip(pixels, extents, strict=True)):
                images[row], sizes[row] = given
            fields = [field for field in program(images, sizes) if field is not None]
            return [_to_predictions(*(field[row] for field in fields)) for row in range(len(pixels))]

        return self._threads.submit(detect)

    def predict(self, pixels: Sequence[np.ndarray], extents: Sequence[Extent], room: int) -> list[Predictions]:
        """The detections in any number of inputs of one shape."""
        size = self.batch_size(pixels[0].shape[:2], room) if len(pixels) else 1
        running = [self.start(pixels[i : i + size], extents[i : i + size], room) for i in range(0, len(pixels), size)]
        return [found for batch in running for found in batch.result()]


def _to_predictions(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    valid: np.ndarray,
    capped: np.ndarray,
    headings: np.ndarray | None = None,
) -> Predictions:
    real = valid & np.isfinite(boxes).all(1) & (boxes[:, 2:4] > 0).all(1)
    quads = box_corners(boxes[real].astype(np.float64))
    if headings is not None:
        quads = front_first(quads, headings[real])
    return Predictions(quads, scores[real].astype(np.float64), labels[real], int(capped), directed=headings is not None)
