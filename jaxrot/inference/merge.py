"""One list of detections for a scene from the lists of its overlapping windows.

NMS alone goes wrong at seams. A small piece of an object overlaps the whole too little to be suppressed, a confident
piece suppresses the whole, and an object longer than the overlap is whole in no window. So pieces are dealt with
first. Two windows have found the same object if their boxes agree in the part of the scene that both of them see.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from data_pipeline.boxes import front_first
from data_pipeline.components import connected_groups
from jaxrot.inference.convex import areas, clipped
from jaxrot.inference.neighbours import (
    envelopes,
    greedy_groups,
    intersect,
    neighbours,
    one_vote_each,
    polygons,
    shared_area,
)
from jaxrot.inference.predictions import Predictions, concatenate, quad_bounds, rect_corners

SAME_OBJECT_IOU = 0.5  # of two boxes, within what both windows see
SEAM_MARGIN = 0.1  # of a box's √area: how far short of a seam the box of a cut object may stop
CREDIBLE_SHARE = 0.3  # of a piece's score: a weaker detection neither replaces nor extends it
JOIN_SAMPLES = 64  # along each side, to measure a union of pieces
_NO_AREA = 1e-9
_MORE = 1 + 1e-4  # two windows with a seam in common may see the same piece, and rounding must not choose one


@dataclass(frozen=True)
class Merger:
    """Joins the detections of a scene's windows."""

    thresholds: Sequence[float]  # per class, the IoU above which NMS suppresses
    mend_seams: bool = True
    horizontal: bool = False  # the boxes are horizontal, and joined ones must be too

    def __call__(
        self, parts: Sequence[Predictions], windows: np.ndarray, scales: np.ndarray | None = None
    ) -> Predictions:
        """`parts[k]` was found in `windows[k]`, [K, 4] (x1, y1, x2, y2). Both are in scene pixels.

        Without the windows' `scales` [K], those of one size are taken to have one scale.
        """
        pooled = concatenate(parts)
        if len(parts) < 2:
            return pooled.best_first()
        if scales is None:
            scales = np.unique(windows[:, 2:] - windows[:, :2], axis=0, return_inverse=True)[1]
        source = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        order = _by_geometry(pooled, windows)
        pooled, source, windows = pooled[order], source[order], _open_outwards(windows)
        found, keep = self._mend(pooled, windows[source]) if self.mend_seams else (pooled, np.ones(len(pooled), bool))
        order = np.flatnonzero(keep)[np.argsort(-found.scores[keep], kind="stable")]
        found, source = found[order], source[order]
        leaders = greedy_groups(found.quads, np.asarray(self.thresholds)[found.labels], found.labels)
        if self.mend_seams:
            found = replace(found, scores=_mean_scores(found, leaders, source, windows, scales))
        return found[leaders == np.arange(len(found))].best_first()

    def _mend(self, found: Predictions, windows: np.ndarray) -> tuple[Predictions, np.ndarray]:
        """Replaces cut objects by a whole view where there is one, and else by their joined pieces.

        Returns all N detections, mended, and [N] bool for those that remain.
        """
        bounds, margin = quad_bounds(found.quads), SEAM_MARGIN * np.sqrt(areas(found.quads))
        piece, other = _same_objects(found, bounds, windows, cut=_overhang(bounds, windows) > -margin)
        visible = shared_area(bounds, windows)
        credible = found.scores[other] >= CREDIBLE_SHARE * found.scores[piece]
        goes_on = credible & (_overhang(bounds[other], windows[piece]) > 0)
        adds_nothing = _overhang(bounds[piece], windows[other]) <= margin[piece]

        quads, scores, keep = found.quads.copy(), found.scores.copy(), np.ones(len(found), bool)
        # Smallest first, so that a piece of a piece hands its score all the way up; and to the best of its wholes.
        replaced = goes_on & adds_nothing & (visible[other] > _MORE * visible[piece])
        order = np.lexsort((-found.scores[other], visible[piece]))
        for part, whole in np.column_stack([piece, other])[order][replaced[order]]:
            if keep[part]:
                keep[part] = False
                scores[whole] = max(scores[whole], scores[part])

        mutual = found.scores[piece] >= CREDIBLE_SHARE * found.scores[other]
        joined = goes_on & mutual & ~adds_nothing & keep[piece] & keep[other]
        for members in connected_groups(piece[joined], other[joined]):
            best = members[np.argmax(scores[members])]
            keep[members] = members == best
            heading = np.angle(found[members].heading_votes().sum(keepdims=True))
            quads[best] = front_first(self._join(polygons(found.quads[members]))[None], heading)[0]
        return replace(found, quads=quads, scores=scores), keep

    def _join(self, pieces: np.ndarray) -> np.ndarray:
        """The corners [4, 2] of a box for the union of some geometries.

        The smallest box around them would grow with each piece's error. So it gives only the direction, and the
        centre and the sides are those of a rectangle with the union's mean and variance along that direction.
        """
        union = shapely.union_all(pieces)
        around = shapely.get_coordinates((shapely.envelope if self.horizontal else shapely.oriented_envelope)(union))
        origin, axes = around[0], around[[1, 3]] - around[0]
        grid = (np.indices((JOIN_SAMPLES, JOIN_SAMPLES)).reshape(2, -1).T + 0.5) / JOIN_SAMPLES
        inside = grid[shapely.contains_xy(union, *(origin + grid @ axes).T)]
        if not len(inside):
            return around[:4]
        half = np.sqrt(12 * inside.var(0) + JOIN_SAMPLES**-2) / 2
        return origin + rect_corners(np.concatenate([inside.mean(0) - half, inside.mean(0) + half])[None])[0] @ axes


def _by_geometry(found: Predictions, windows: np.ndarray) -> np.ndarray:
    """The order [N] that settles equal scores: by size, then by distance from the middle of the `windows` [K, 4].

    Neither changes with the windows' order, or when the scene is turned.
    """
    middle = (windows[:, :2].min(0) + windows[:, 2:].max(0)) / 2
    centres = found.quads.mean(1)
    sizes = np.square(found.quads - centres[:, None]).sum((1, 2))
    return np.lexsort((np.square(centres - middle).sum(1).round(4), -sizes.round(4)))


def _mean_scores(
    found: Predictions, leaders: np.ndarray, source: np.ndarray, windows: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """For each of NMS's `leaders` [N], the mean score over the windows that found it or had all of it in view.

    The best score would favour objects that happen to lie where windows overlap, so counts would move with the grid.
    `found` is best first, from the windows `source` [N] of `windows` [K, 4]. A window that missed an object counts
    only if it has the same entry in `scales` [K], since one at another may be unable to see it.
    """
    votes = one_vote_each(leaders, source)
    total, finders = (np.bincount(leaders[votes], weights, len(found)) for weights in (found.scores[votes], None))
    bounds = quad_bounds(found.quads)
    box, window = neighbours(envelopes(bounds), envelopes(windows))
    sees = (scales[window] == scales[source[box]]) & (_overhang(bounds[box], windows[window]) <= 0)
    viewers = np.bincount(box[sees], minlength=len(found))
    return total / np.maximum(finders, viewers).clip(1)


def _open_outwards(windows: np.ndarray) -> np.ndarray:
    """Moves the windows' [K, 4] outermost edges far out: the scene's own border is no seam."""
    scene = np.concatenate([windows[:, :2].min(0), windows[:, 2:].max(0)])
    return np.where(windows == scene, windows + np.array([-1, -1, 1, 1]) * scene.max(), windows)


def _same_objects(
    found: Predictions, bounds: np.ndarray, windows: np.ndarray, cut: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs ([P], [P]) of a `cut` box and one of its class from another window that agree where both see."""
    pieces, shapes = np.flatnonzero(cut), envelopes(bounds)

    def agree(i: np.ndarray, other: np.ndarray) -> np.ndarray:
        piece = pieces[i]
        common = intersect(windows[piece], windows[other])
        rows = (windows[piece] != windows[other]).any(1) & (common[:, 2:] > common[:, :2]).all(1)
        rows &= found.labels[piece] == found.labels[other]
        own, others, strips = found.quads[piece[rows]], found.quads[other[rows]], rect_corners(common[rows])
        seen = clipped(own, strips)
        shared = areas(clipped(seen, others))
        rows[rows] = shared > SAME_OBJECT_IOU * (areas(seen) + areas(clipped(others, strips)) - shared) + _NO_AREA
        return rows

    i, other = neighbours(shapes[pieces], shapes, agree)
    return pieces[i], other


def _overhang(rects: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """How far [N] each rectangle [N, 4] reaches out of its window [N, 4]: negative if it stays clear of the edges."""
    return np.maximum(windows[:, :2] - rects[:, :2], rects[:, 2:] - windows[:, 2:]).max(1)
