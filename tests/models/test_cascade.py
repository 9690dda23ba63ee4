import dataclasses
import functools

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

from jaxrot import geometry
from jaxrot.config.loading import load_config
from jaxrot.models.build import build_model, init_variables, trainable_mask, variable_shapes
from jaxrot.ops.levels import flatten_levels
from jaxrot.ops.sampling import Sampler
from jaxrot.ops.structures import KEYS_PER_IMAGE, Targets

CAPACITY = 3000
EXTENTS = np.array([[64, 64], [50, 60]])


def resolved(spec, *overrides, classes=15):
    fixed = ["model.rpn.ratios=0.5,1.0,2.0", "model.backbone.frozen_stages=1", "model.backbone.frozen_statistics=false"]
    config, _ = load_config(spec, [*fixed, *overrides])
    config.data.classes = tuple(map(str, range(classes)))
    return config


def count_parameters(spec, *overrides):
    shapes = variable_shapes(build_model(resolved(spec, *overrides)))
    return sum(leaf.size for leaf in jax.tree.leaves(shapes["params"]))


def test_parameter_counts_are_the_published_ones():
    assert count_parameters("redet") == 31_666_479
    assert count_parameters("redet", "model.roi.stages=3") == 31_666_479 + 13_988_955
    assert count_parameters("redet", "model.roi.stages=3", "model.roi.class_aware=false") == (
        31_666_479 - 13_988_955 + 2 * 13_917_205
    )


def targets(counts, seed=0):
    rng, shape = np.random.default_rng(seed), (len(counts), CAPACITY)
    boxes = np.dstack([rng.uniform(5, 45, (*shape, 2)), rng.uniform(12, 30, shape), rng.uniform(4, 12, shape)])
    boxes = np.dstack([boxes, rng.uniform(-1.5, 1.5, shape)]).astype(np.float32)
    return Targets(boxes, rng.integers(0, 3, shape, np.int32), np.arange(CAPACITY) < np.array(counts)[:, None])


@pytest.fixture(scope="module")
def tiny():
    config = resolved("rebidet_sa3_eas:demo", "model.backbone.width=8", "model.pyramid.channels=8", classes=3)
    model = build_model(config)
    return config, model, init_variables(model, jax.random.key(0))


@pytest.fixture(scope="module")
def step(tiny):
    """Targets -> the loss terms, the diagnostics, the new statistics and the gradient."""
    _, model, variables = tiny
    images = np.random.default_rng(0).uniform(0, 255, (2, 64, 64, 3)).astype(np.float32)

    def loss(params, targets):
        means, updates = model.apply(
            {**variables, "params": params},
            *(images, EXTENTS, targets, jax.random.split(jax.random.key(1), (2, KEYS_PER_IMAGE)), 0.5),
            method="losses",
            mutable=["batch_stats"],
        )
        terms, diagnostics = ({name: mean.value for name, mean in part.items()} for part in means)
        return sum(terms.values()), (terms, diagnostics, updates["batch_stats"])

    gradient = jax.jit(jax.grad(loss, has_aux=True))

    def run(targets):
        grads, rest = jax.device_get(gradient(variables["params"], targets))
        return *rest, grads

    return run


def test_junk_in_padded_slots_changes_neither_loss_nor_gradient(step):
    clean = targets([5, 2])
    junk = np.random.default_rng(0).choice([np.nan, np.inf, -1e30, 0.0, 20.0], clean.boxes.shape).astype(np.float32)
    boxes, labels = np.where(clean.valid[..., None], clean.boxes, junk), np.where(clean.valid, clean.labels, -99)
    wanted = step(clean)
    assert all(value > 0 for value in wanted[0].values())
    jax.tree.map(np.testing.assert_array_equal, step(Targets(boxes, labels, clean.valid)), wanted)


@pytest.mark.parametrize("case", ["empty", "zero area", "crowded"])
def test_hard_tiles_have_finite_gradients(step, case):
    given = targets({"empty": [0, 0], "zero area": [6, 0], "crowded": [CAPACITY, 0]}[case])
    if case == "zero area":
        given.boxes[0, :3, 2:4], given.boxes[0, 3:, 3] = 0, 0
    terms, diagnostics, _, gradient = step(given)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((terms, gradient)))
    assert np.any(gradient["head"]["stages_2"]["classes"]["kernel"])
    assert (diagnostics["stage3_positives"] > 0) == (case != "empty")
    assert all(0 <= diagnostics[f"train_{name}"] <= (case != "empty") for name in ("recall", "iou", "accuracy"))


def test_exactly_the_frozen_stages_stay_as_they_are(tiny, step):
    config, _, variables = tiny
    _, _, statistics, gradient = step(targets([5, 2]))
    mask = flatten_dict(trainable_mask(config, variables["params"]))
    assert {path[1] for path, trains in mask.items() if not trains} == {
        "stem_conv",
        "stem_norm",
        "layer1_0",
        "layer1_1",
    }
    for path, values in flatten_dict(gradient).items():
        if path[0] == "backbone":
            assert np.any(values) == mask[path], path
    for path, values in flatten_dict(statistics).items():
        assert np.any(values != flatten_dict(variables["batch_stats"])[path]) == mask[(*path[:-1], "scale")], path


def test_the_sparse_rpn_loss_is_the_dense_one_in_value_and_gradient(tiny):
    _, model, variables = tiny
    rpn, given, key = model.head.rpn, jax.tree.map(lambda x: x[:, :6], targets([5])), jax.random.key(2)
    rng = np.random.default_rng(0)
    features = [rng.normal(size=(1, 64 // s, 64 // s, 8)).astype(np.float32) for s in rpn.strides]
    params = jax.tree.map(lambda x: rng.normal(0, 0.2, x.shape).astype(np.float32), variables["params"]["head"]["rpn"])

    def sparse(rpn, features):
        terms, _ = rpn.losses(*flatten_levels(features, rpn.strides), EXTENTS[:1], given, key[None])
        return sum(term.value for term in terms.values())

    def dense(rpn, features):
        logits, deltas = (jax.numpy.hstack(part)[0] for part in zip(*map(rpn, features), strict=True))
        anchors = jax.numpy.vstack(rpn.anchors([x.shape[1:3] for x in features]))
        match = rpn.match(anchors, EXTENTS[0], jax.tree.map(lambda x: jax.numpy.asarray(x[0]), given))
        chosen, positive, valid = Sampler(rpn.settings.samples, rpn.settings.positive_share)(key, match)
        wanted = geometry.RectCoder().encode(anchors, geometry.enclosing_rect(given.boxes[0])[match.index])
        box = 9 * optax.huber_loss(deltas, wanted, delta=1 / 9).sum(axis=1)[chosen] * positive
        return ((optax.sigmoid_binary_cross_entropy(logits[chosen], positive) + box) * valid).sum() / valid.sum()

    def run(method):
        function = jax.value_and_grad(lambda params, x: rpn.apply({"params": params}, x, method=method), (0, 1))
        with jax.default_matmul_precision("highest"):
            return jax.jit(function)(params, features)

    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=2e-6, rtol=1e-4), run(sparse), run(dense))


def test_a_class_aware_stage_refines_by_the_true_class_or_else_the_likeliest(tiny):
    stage = tiny[1].head.stages[1]
    rois = np.tile(np.float32([20, 20, 10, 4, 0]), (1, 3, 1))
    deltas = np.zeros((1, 3, 3, 5), np.float32)
    deltas[..., 0] = np.array([1, 2, 30]) / stage.coder.stds[0]  # each class moves by that many widths
    logits = np.float32([[[5, 0, 0, 0], [0, 1, 0, 9], [0, 0, 1, 0]]])
    refine = jax.jit(functools.partial(stage.apply, {}, method="refine"))
    refined = refine(rois, logits, deltas, EXTENTS[1:], np.array([[1, 3, 3]]))
    np.testing.assert_allclose(refined[0, :, 0], [40, 40, 59], rtol=1e-5)  # the last stops at the image's edge


def test_a_least_score_drops_the_unlikely_proposals_and_changes_no_other(tiny):
    _, model, variables = tiny
    image = np.random.default_rng(0).uniform(0, 255, (1, 64, 64, 3)).astype(np.float32)

    def candidates(model):
        def method(model):
            features = model.features(image)
            return model.head.candidates(features, EXTENTS[:1])[:2], model.head.rpn(features[0])[0]

        return jax.jit(lambda variables: model.apply(variables, method=method))(variables)

    (boxes, scores), logits = candidates(model)
    least = float(jax.nn.sigmoid(np.quantile(logits, 0.7)))
    rpn = model.head.rpn.clone(settings=dataclasses.replace(model.head.rpn.settings, min_score=least))
    (fewer_boxes, fewer_scores), _ = candidates(model.clone(head=model.head.clone(rpn=rpn)))
    live = int((fewer_scores.sum(-1) > 0).sum())
    assert 64 < live < 0.6 * (scores.sum(-1) > 0).sum()
    np.testing.assert_allclose(fewer_scores[0, :live], scores[0, :live], atol=1e-5)
    np.testing.assert_allclose(fewer_boxes[0, :live], boxes[0, :live], atol=1e-3)
