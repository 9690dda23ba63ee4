"""The detector that turns exactly with the image."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from data_pipeline.boxes import box_corners
from data_pipeline.errors import InputError
from jaxrot.config.loading import load_config
from jaxrot.losses.gaussian import hellinger_distance
from jaxrot.models.build import build_model, variable_shapes
from jaxrot.models.heads.exact.cells import Grid, decode, object_odds
from jaxrot.models.heads.exact.matching import match_cells
from jaxrot.models.heads.exact.voting import vote
from jaxrot.ops.levels import Levels
from jaxrot.ops.structures import Targets

NARROW = (
    "data.classes=a,b data.heading=True model.pyramid.channels=16 model.exact.hidden=16 model.exact.pool=3 "
    "model.exact.dense.channels=16 model.exact.dense.towers=1 model.exact.dense.hidden=16 model.exact.min_score=0.0 "
    "model.exact.candidates=120 model.exact.proposals=80 model.exact.finest_size=8.0 model.dtype=float32"
)
RESNET = "model.backbone.depth=18 model.backbone.width=8"
SLIM = "model.backbone.kind=slim model.backbone.stem=16 model.backbone.widths=16,16 model.backbone.depths=0,1"
STRIDED = f"{SLIM} model.backbone.widths=16,16,16,16 model.backbone.depths=0,1,0,1 model.backbone.strided=2"


def network(settings):
    return build_model(load_config("exact_sa3", f"{NARROW} {settings}".split())[0])


def drawn_variables(model):
    """Nothing is at its initial value, so no symmetry comes from zeros and ones."""
    random = np.random.default_rng(0)

    def draw(path, leaf):
        if path[-1].key in ("var", "scale"):
            return random.uniform(0.8, 1.2, leaf.shape).astype(np.float32)
        if path[-1].key == "bias" and "norm" in path[-2].key:  # A cell whose features are all 0 has no direction.
            return random.uniform(0.3, 0.8, leaf.shape).astype(np.float32)
        inputs = leaf.size / leaf.shape[0 if path[-1].key == "weights" else -1]
        return (random.normal(size=leaf.shape) * (1.2 * inputs**-0.5 if leaf.ndim > 1 else 0.1)).astype(np.float32)

    return jax.tree.map_with_path(draw, variable_shapes(model))


def turning_errors(settings):
    """For each candidate in an image, how far its corners, scores and heading are from its twin's in the turned one."""
    model, image = network(settings), np.random.default_rng(1).uniform(0, 255, (64, 64, 3)).astype(np.float32)

    def candidates(model, images):
        return model.head.candidates(model.features(images), jnp.full((2, 2), 64))

    found = jax.jit(functools.partial(model.apply, method=candidates))(
        drawn_variables(model), np.stack([image, np.rot90(image)])
    )
    live = np.asarray(found.scores).sum(-1) > 0
    corners, turned = (box_corners(np.asarray(found.boxes[i, :, 0], float))[live[i]] for i in (0, 1))
    wanted = np.stack([corners[..., 1], 64 - corners[..., 0]], -1)
    distances = np.linalg.norm(wanted[:, None, :, None] - turned[None, :, None], axis=-1).min(-1).max(-1)
    twins = distances.argmin(1)
    assert len(twins) > 30 and np.ptp(found.scores[0][live[0]]) > 1e-4
    scores = np.abs(found.scores[0][live[0]] / found.scores[1][live[1]][twins] - 1).max(-1)
    swing = np.exp(1j * (found.headings[0][live[0]] - np.pi / 2 - found.headings[1][live[1]][twins]))
    return distances.min(1), scores, np.abs(np.angle(swing))


@pytest.mark.parametrize("settings", [RESNET, f"{STRIDED} model.exact.stages=0"], ids=["two stages", "one stage"])
def test_boxes_scores_and_headings_turn_with_the_image(settings):
    corners, scores, headings = turning_errors(settings)
    assert corners.max() < 0.01 and scores.max() < 1e-3 and headings.max() < 1e-3


def test_redets_strides_break_that():
    assert np.median(turning_errors(f"{RESNET} model.backbone.exact=False model.exact.stages=0")[0]) > 1


def test_redets_imagenet_weights_fit_the_exact_backbone():
    exact, usual = (variable_shapes(network(f"{RESNET} model.backbone.exact={flag}")) for flag in (True, False))
    assert exact == usual


def test_a_plain_backbone_is_refused():
    with pytest.raises(InputError, match="steerable"):
        network("model.backbone.exact=False model.backbone.steerable=False")


sides, angles, places = st.floats(2, 200), st.floats(-4, 4), st.floats(-30, 30)
boxes = st.tuples(places, places, sides, sides, angles)


@given(boxes, boxes)
def test_the_hellinger_distance_is_that_of_the_boxes_gaussians(a, b):
    def covariance(box):
        cos, sin = np.cos(box[4]), np.sin(box[4])
        turn = np.array([[cos, -sin], [sin, cos]])
        return turn @ np.diag(np.square(box[2:4]) / 12) @ turn.T

    mean, apart = (covariance(a) + covariance(b)) / 2, np.subtract(a[:2], b[:2])
    spread = np.linalg.det(mean) / np.sqrt(np.linalg.det(covariance(a)) * np.linalg.det(covariance(b)))
    bhattacharyya = apart @ np.linalg.solve(mean, apart) / 8 + np.log(spread) / 2
    assert jax.jit(hellinger_distance)(np.array(a), np.array(b)) ** 2 == pytest.approx(
        1 - np.exp(-bhattacharyya), abs=1e-4
    )


GRID = Grid(Levels(((16, 24), (8, 12)), (4, 8)), (2.0, 4.0))
CENTRES = np.array(
    [(s * (x + 0.5), s * (y + 0.5)) for s in (4, 8) for y in range(64 // s) for x in range(96 // s)], np.float32
)


def test_a_silent_cell_gives_its_anchors():
    index, axis = np.arange(len(CENTRES)), np.arange(len(CENTRES)) % 4
    found = np.asarray(decode(np.zeros((len(index), 48), np.float32), index, GRID, axis))
    np.testing.assert_allclose(found[:, :2], CENTRES)
    np.testing.assert_allclose(found[:, 4], -axis * np.pi / 4, atol=1e-6)
    np.testing.assert_allclose(found[[0, -1], 2:4], [(20, 8.8), (40, 17.6)], rtol=1e-6)


def test_every_object_gets_cells_of_its_own_and_padding_gets_none(target):
    """48 objects, more than a CPU takes at a time, from specks between the cells' centres to ones of several cells."""
    random = np.random.default_rng(2)
    x, y = np.meshgrid(np.arange(8, 96, 16), np.arange(8, 64, 16))
    centres = np.stack([x.ravel(), y.ravel()], -1) + random.uniform(-1, 1, (2, 24, 2))
    lengths = random.uniform(2, 11, (2, 24, 1))
    objects = np.concatenate([centres, lengths, lengths * 0.6, random.uniform(-1.5, 1.5, (2, 24, 1))], -1)
    slots = np.repeat(objects, 2, axis=1).astype(np.float32)  # Each has a twin that is not valid.
    valid = np.arange(48) % 2 == np.arange(2)[:, None]
    outputs = random.normal(size=(2, len(CENTRES), 48)).astype(np.float32)

    owner, score = jax.jit(lambda *given: match_cells(given[0], GRID, given[1], 3))(
        outputs, Targets(slots, np.zeros((2, 48), np.int32), valid)
    )
    assert score.min() == 0 and score.max() <= 1
    for image in range(2):
        chosen = np.asarray(score[image] > 0)
        counts = np.bincount(owner[image][chosen], minlength=48)
        assert (counts[~valid[image]] == 0).all() and set(counts[valid[image]]) <= {1, 2, 3}
        reach = slots[image, owner[image][chosen]].astype(float)
        reach[:, 2:4] = np.maximum(reach[:, 2:4], 5.77)
        assert shapely.intersects_xy(shapely.polygons(box_corners(reach)), CENTRES[chosen]).all()


def test_a_cell_that_two_objects_want_goes_to_the_one_that_its_box_fits():
    objects = np.array([[[42, 30, 8, 4, 1.5], [42, 30, 20, 9, 0]]], np.float32)  # The second is the anchor's size.
    targets = Targets(objects, np.zeros((1, 2), np.int32), np.ones((1, 2), bool))
    owner, score = jax.jit(lambda t: match_cells(jnp.zeros((1, len(CENTRES), 48)), GRID, t, 6))(targets)
    (cell,) = np.flatnonzero((CENTRES == (42, 30)).all(1))
    assert owner[0, cell] == 1 and score[0, cell] == score.max() > 0.95


def outputs_for(boxes):
    """Outputs [T, 48] with which the cells that are the keys of `boxes` find those, on their nearest axes."""
    outputs = np.zeros((len(CENTRES), 6, 8), np.float32)
    outputs[:, 0] = -40
    for centre, (x, y, w, h, angle) in boxes.items():
        (cell,), axis = np.flatnonzero((centre == CENTRES).all(1)), round(-angle / (np.pi / 4))
        shift = complex(x - centre[0], y - centre[1]) * np.exp(1j * axis * np.pi / 4) / 4
        turn = np.arctanh(angle / (np.pi / 4) + axis)
        outputs[cell, 0, [axis, axis + 4]] = 7
        outputs[cell, 1:, axis] = 4 * shift.real, 8 * shift.imag, *(8 * np.log([w / 20, h / 8.8])), 8 * turn
    return outputs.reshape(-1, 48)


@jax.jit
def voted(outputs, boxes):
    return vote(outputs, object_odds(outputs), GRID, boxes)


def test_votes_average_out_their_errors_whichever_side_they_name_first():
    box = np.array([[40, 30, 20, 10, 0]], np.float32)
    near = {(38, 30): (41, 30.5, 22, 11, 0.05), (42, 30): (41, 29.5, 11, 22, -0.05 - np.pi / 2)}
    elsewhere = {(42, 26): (42, 10, 20, 10, 0), (42, 38): (40, 30, 30, 10, 0)}  # a neighbour's, and a cell outside
    outputs = outputs_for(near | elsewhere)
    (cell,) = np.flatnonzero((CENTRES == (42, 30)).all(1))
    np.testing.assert_allclose(decode(outputs[cell], np.array(cell), GRID), near[42, 30], atol=1e-4)
    np.testing.assert_allclose(voted(outputs, box), [[41, 30, 22, 11, 0]], atol=0.01)


@pytest.mark.parametrize("votes", [{}, {(42, 30): (40, 30, 12, 12, -np.pi / 4 + 0.001)}], ids=["none", "at 45°"])
def test_a_square_stays_where_no_vote_agrees_with_it(votes):
    box = np.array([[40, 30, 12.01, 12, 0]], np.float32)
    np.testing.assert_allclose(voted(outputs_for(votes), box), box, atol=0.01)
