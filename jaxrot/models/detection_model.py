"""A whole network: backbone, pyramid, head and NMS."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from data_pipeline.errors import InputError
from jaxrot.models.interfaces import Backbone, Head, Neck
from jaxrot.ops.selection import Selection, detect
from jaxrot.ops.structures import Detections, Means, Targets

IMAGENET_MEAN = np.array([123.675, 116.28, 103.53], np.float32)
IMAGENET_STD = np.array([58.395, 57.12, 57.375], np.float32)
_BACKBONE_STREAM = 2**31 - 1  # past any number of keys that a head would split one of its own into


class DetectionModel(nn.Module):
    """Images are RGB [B, H, W, 3] on 0 to 255, with H and W multiples of the backbone's `spec.multiple`.

    `extents` [B, 2] holds the height and width of each image's content; the rest is padding.
    """

    backbone: Backbone
    pyramid: Neck
    head: Head
    selection: Selection

    @property
    def normalises_over_batch(self) -> bool:
        """Whether a training pass takes statistics over all images, and so over all devices. It may, unless told."""
        return not all(getattr(part, "frozen_statistics", False) for part in (self.backbone, self.pyramid))

    @nn.nowrap
    def with_room(self, factor: int) -> "DetectionModel":
        """The same network, for the same variables, with room for `factor` times as many objects in an image."""
        head = self.head.with_room(factor) if hasattr(self.head, "with_room") else self.head
        return self.clone(head=head, selection=self.selection.with_room(factor))

    def features(self, images: jax.Array, train: bool = False, keys: jax.Array | None = None) -> list[jax.Array]:
        """The pyramid's levels. `keys` [B] are for a backbone that `takes_keys`."""
        drawing = {"keys": keys} if getattr(self.backbone, "takes_keys", False) else {}
        maps, spec = self.backbone((images - IMAGENET_MEAN) / IMAGENET_STD, train, **drawing), self.backbone.spec
        sides = np.array(images.shape[1:3])
        wanted = [(*(-(-sides // s)).tolist(), c) for s, c in zip(spec.strides, spec.channels, strict=True)]
        if (found := [x.shape[1:] for x in maps]) != wanted:
            raise InputError(
                f"For images of {images.shape[1:3]}, the backbone gives {found}, and its spec promises {wanted}. "
                "Correct its strides or channels, or its padding."
            )
        return self.pyramid(maps, train)

    def losses(
        self, images: jax.Array, extents: jax.Array, targets: Targets, keys: jax.Array, progress: jax.Array
    ) -> tuple[Means, Means]:
        """The loss terms, to be summed, and diagnostics.

        `keys` [B, KEYS_PER_IMAGE] go with their images, so that no draw depends on how a batch is cut up. `progress` is
        the share of the run that is done.
        """
        # Masking a NaN afterwards would still spoil the gradient, so padding becomes a harmless box first.
        boxes = jnp.where(targets.valid[..., None], targets.boxes, jnp.array([0.0, 0.0, 1.0, 1.0, 0.0]))
        headings = None if targets.headings is None else jnp.where(targets.valid, targets.headings, 0.0)
        targets = Targets(boxes, jnp.where(targets.valid, targets.labels, 0), targets.valid, headings)
        backbone_keys = jax.vmap(jax.random.fold_in, (0, None))(keys[:, -1], _BACKBONE_STREAM)
        return self.head.losses(self.features(images, True, backbone_keys), extents, targets, keys, progress)

    def detect(self, images: jax.Array, extents: jax.Array) -> Detections:
        """Each image's detections, in its own pixels."""
        return self.detect_in(self.features(images), extents)

    def detect_in(self, features: list[jax.Array], extents: jax.Array) -> Detections:
        """The same from the pyramid's levels."""
        found = self.head.candidates(features, extents)
        boxes, scores = found.boxes.shape, found.scores.shape
        if len(scores) != 3 or boxes not in ((*scores, 5), (*scores[:2], 1, 5)):
            raise InputError(
                f"The head's candidates have boxes of {boxes} and scores of {scores}. "
                "Give [B, R, 1 or classes, 5] and [B, R, classes]."
            )
        return jax.vmap(detect, (0, None))(found, self.selection)
