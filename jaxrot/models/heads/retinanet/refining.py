"""A RetinaNet whose boxes are scored and moved again, on features that are read where those boxes lie."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrot.models.heads.retinanet.head import Level, RetinaNetHead, by_anchor, on_content
from jaxrot.models.heads.retinanet.matches import Matches
from jaxrot.models.heads.retinanet.settings import RefiningConfig
from jaxrot.ops.anchor_assignment import assign_anchors
from jaxrot.ops.structures import Candidates, Means, Targets


class RefiningHead(RetinaNetHead):
    """The first stage has RetinaNet's variables. Only the last stage predicts.

    `refiner(settings, spec, num_classes)` is a refining stage. From a level's number, its features [B, h, w, C] and a
    box for each cell [B, h · w, 5], it gives logits [B, h, w, classes] and deltas [B, h, w, 5]. Those boxes are
    measured in cells, with whole numbers at the cells' centres.
    """

    settings: RefiningConfig
    refiner: type[nn.Module]

    def setup(self) -> None:
        super().setup()
        shared = self.settings, self.spec, self.num_classes
        count = len(self.settings.refine_positive_ious)
        self.refiners = [self.refiner(*shared, name=f"refine{number + 1}") for number in range(count)]

    def stages(self, features: Sequence[jax.Array]) -> list[list[Level]]:
        """Each stage's outputs. A later stage's anchors are the boxes of the one before, and carry no gradient."""
        stages = [self(features)]
        for refiner in self.refiners:
            levels = []
            for number, (x, before) in enumerate(zip(features, stages[-1], strict=False)):
                boxes, stride = self._cell_boxes(before), self.spec.strides[number]
                origin = self.family.origin(stride)
                in_cells = (boxes - jnp.array([origin, origin, 0, 0, 0])) / jnp.array([stride] * 4 + [1])
                levels.append(Level(boxes[:, :, None], *by_anchor(refiner(number, x, in_cells), 1)))
            stages.append(levels)
        return stages

    def losses(
        self, features: Sequence[jax.Array], extents: jax.Array, targets: Targets, keys: jax.Array, progress: jax.Array
    ) -> tuple[Means, Means]:
        """RetinaNet's for each stage, under its name. The last stage's diagnostics have no prefix."""
        c, (first, *later) = self.settings, self.stages(features)
        found = {"first_": self.stage_losses(first, self.match(first, targets), progress)}
        thresholds = zip(c.refine_positive_ious, c.refine_negative_ious, strict=True)
        for refiner, levels, ious in zip(self.refiners, later, thresholds, strict=True):
            anchors = jnp.concatenate([level.anchors for level in levels], axis=1)
            assignment = assign_anchors(anchors, targets.boxes, targets.valid, *ious, c.rescue)
            matches = Matches(anchors[:, :, 0], assignment, targets.boxes, targets.labels)
            found[f"{refiner.name}_"] = self.stage_losses(levels, matches, progress)
        *earlier, (_, (_, last)) = found.items()
        losses = {prefix + name: term for prefix, (terms, _) in found.items() for name, term in terms.items()}
        return losses, {prefix + name: mean for prefix, (_, means) in earlier for name, mean in means.items()} | last

    def candidates(self, features: Sequence[jax.Array], extents: jax.Array) -> Candidates:
        """The last stage's boxes in the best `candidates` cells of each level."""
        first, *_, last = self.stages(features)
        return self.best_of(last, [on_content(level.anchors, extents).any(-1) for level in first], extents)

    def _cell_boxes(self, level: Level) -> jax.Array:
        """The box of each cell's anchor of highest score [B, cells, 5], named as the next stage's deltas name it."""
        anchors, logits, deltas = jax.lax.stop_gradient(level)
        shape = len(logits), *anchors.shape[-3:-1], -1
        deltas = deltas.reshape(shape)
        if shape[2] > 1:  # With one anchor the scores go unread, so prediction never runs their tower.
            best = logits.reshape(shape).max(-1).argmax(-1)[..., None, None]
            anchors, deltas = (jnp.take_along_axis(x, best, axis=2) for x in (anchors[None], deltas))
        return self.coder.align(self.coder.move(anchors, deltas))[:, :, 0]
