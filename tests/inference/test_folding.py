"""What depends on the weights alone is computed once, and changes no result."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrot.inference.folding import fold
from jaxrot.models.layers import BatchNorm, SteerableConv


class Layers(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(BatchNorm(8)(SteerableConv(16, 3, regular_input=False)(x), False))
        gain = self.param("gain", nn.initializers.ones, ())
        looped = jax.lax.while_loop(lambda y: y.max() < 50, lambda y: y * jnp.exp(gain) + 1, SteerableConv(32, 1)(x))
        return {"looped": looped, "of_weights": 2 * gain, "constant": jnp.arange(3), "none": None}


def test_filters_and_norms_leave_the_program_and_the_results_stay_for_any_weights():
    model, rng = Layers(), np.random.default_rng(0)
    x = rng.normal(size=(1, 6, 6, 3)).astype(np.float32)
    shapes = jax.eval_shape(model.init, jax.random.key(0), x)
    folded = fold(model.apply, shapes, x)
    variables = jax.tree.map(lambda each: rng.uniform(0.1, 1, each.shape).astype(np.float32), shapes)
    weights = jax.jit(folded.prepare)(variables)
    found, wanted = jax.jit(folded.apply)(weights, x), jax.jit(model.apply)(variables, x)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-4), found, wanted)

    assert {(3, 3, 3, 16), (16, 32)} <= {each.shape for each in weights}
    program = str(jax.make_jaxpr(folded.apply)(weights, x))
    assert "rsqrt" not in program and program.count("dot_general") + program.count("conv_general_dilated") == 2


def test_a_models_own_callback_still_runs_for_each_input():
    seen = []

    def scaled(weight, x):
        jax.debug.callback(seen.append, x)
        return weight * x

    folded = fold(scaled, 2.0, 1.0)
    assert folded.apply(folded.prepare(2.0), jnp.float32(3)) == 6 and seen == [3]
