"""Plain and steerable layers, and the factory that lets one network be built from either kind.

A steerable feature map has 8 channels per field: channel = 8 · field + orientation.
"""

import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxrot.models.layers.basis import steerable_basis
from jaxrot.ops.collectives import device_count, sum_over_devices
from jaxrot.ops.convolution import centred_convolve, convolve
from jaxrot.ops.roi_align import ORIENTATIONS
from jaxrot.ops.silu import scaled_silu

_NORM_MOMENTUM = 0.9
_NORM_EPSILON = 1e-5


class Conv(nn.Module):
    """A square convolution, padded equally on every side."""

    features: int
    kernel: int
    stride: int = 1
    use_bias: bool = True
    dtype: DTypeLike = jnp.float32
    kernel_init: nn.initializers.Initializer = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
    bias_init: nn.initializers.Initializer = nn.initializers.zeros
    # The products are always summed in float32, and the sum is rounded to `dtype` once. A `wide` layer then adds its
    # bias in float32, so that a large one, such as a class prior, does not swallow the sum's last bits.
    wide: bool = False
    narrow: bool = False  # as in `convolve`

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """[B, H, W, I] -> [B, H / stride, W / stride, features]."""
        kernel = self.param("kernel", self.kernel_init, (self.kernel, self.kernel, x.shape[-1], self.features))
        y = convolve(x.astype(self.dtype), kernel.astype(self.dtype), self.stride, self.narrow)
        if not self.use_bias:
            return y
        bias = self.param("bias", self.bias_init, (self.features,))
        return y + (bias if self.wide else bias.astype(self.dtype))

    def at_centres(self, patches: jax.Array) -> jax.Array:
        """The output at the centre of each of `patches` [..., k, k, I], as [..., features]."""
        kernel, bias = (self.variables["params"][name].astype(self.dtype) for name in ("kernel", "bias"))
        return jnp.tensordot(patches.astype(self.dtype), kernel, 3) + bias


class SteerableConv(nn.Module):
    """A convolution that commutes with turns by multiples of 45° (exactly so for quarter turns).

    It learns coefficients of the steerable basis, and expands them to an ordinary filter.
    """

    features: int
    kernel: int
    stride: int = 1
    use_bias: bool = True
    dtype: DTypeLike = jnp.float32
    regular_input: bool = True  # False for an image, whose channels have no orientation
    exact: bool = False  # a stride is centred, so that it commutes with quarter turns at even sizes

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """[B, H, W, I] -> [B, H / stride, W / stride, features]."""
        basis = steerable_basis(self.kernel, self.regular_input)
        fields, inputs = self.features // ORIENTATIONS, x.shape[-1] // basis.filters.shape[3]
        spread = np.sqrt(basis.variances / inputs)
        weights = self.param(
            "weights", lambda key, shape: jax.random.normal(key, shape) * spread, (fields, inputs, len(spread))
        )
        kernel = jnp.einsum("oib,byxqp->yxiqop", weights, basis.filters, precision="highest")
        kernel = kernel.reshape(self.kernel, self.kernel, x.shape[-1], self.features)
        apply = centred_convolve if self.exact and self.stride > 1 else convolve
        y = apply(x.astype(self.dtype), kernel.astype(self.dtype), self.stride)
        if not self.use_bias:
            return y
        bias = self.param("bias", nn.initializers.zeros, (fields,))
        return y + jnp.repeat(bias / ORIENTATIONS**0.5, ORIENTATIONS).astype(self.dtype)


class BatchNorm(nn.Module):
    """Batch normalisation with one mean, variance, scale and shift for each `group` consecutive channels.

    The running variance is the unbiased one, as in PyTorch.
    """

    group: int = 1
    silu: bool = False  # that activation follows

    @nn.compact
    def __call__(self, x: jax.Array, use_batch: bool) -> jax.Array:
        """[B, H, W, C] -> the same. `use_batch` takes statistics over all devices, and updates the running ones."""
        shape = (x.shape[-1] // self.group,)
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_variance = self.variable("batch_stats", "var", jnp.ones, shape)
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        mean, variance = running_mean.value, running_variance.value
        if use_batch:
            mean, square = sum_over_devices(jnp.stack([self._average(wide), self._average(wide**2)])) / device_count()
            variance = jnp.maximum(square - mean**2, 0.0)
            count = x.size // shape[0] * device_count()
            running_mean.value += (1 - _NORM_MOMENTUM) * (mean - running_mean.value)
            unbiased = variance * (count / max(count - 1, 1))
            running_variance.value += (1 - _NORM_MOMENTUM) * (unbiased - running_variance.value)
        gain = scale * jax.lax.rsqrt(variance + _NORM_EPSILON)
        gain, shift = jnp.repeat(gain, self.group), jnp.repeat(bias - mean * gain, self.group)
        return scaled_silu(x, gain, shift) if self.silu else (wide * gain + shift).astype(x.dtype)

    def _average(self, x: jax.Array) -> jax.Array:
        return x.reshape(-1, x.shape[-1]).mean(axis=0).reshape(-1, self.group).mean(axis=1)


class FieldGroupNorm(nn.Module):
    """Group normalisation that commutes with turns: a group holds whole fields, and a field has one scale and shift.

    There are `groups` groups if that divides the number of fields, and else their greatest common divisor.
    """

    groups: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        """[B, H, W, C] -> the same."""
        fields = x.shape[-1] // ORIENTATIONS
        scale = jnp.repeat(self.param("scale", nn.initializers.ones, (fields,)), ORIENTATIONS)
        bias = jnp.repeat(self.param("bias", nn.initializers.zeros, (fields,)), ORIENTATIONS)
        norm = nn.GroupNorm(math.gcd(self.groups, fields), epsilon=_NORM_EPSILON, use_scale=False, use_bias=False)
        return (norm(x.astype(jnp.promote_types(x.dtype, jnp.float32))) * scale + bias).astype(self.dtype)


@dataclasses.dataclass(frozen=True)
class LayerFactory:
    """Makes the layers of a network, either all plain or all steerable."""

    steerable: bool
    dtype: DTypeLike = jnp.float32
    exact: bool = False  # steerable strides commute with quarter turns

    def conv(
        self, features: int, kernel: int, stride: int = 1, *, name: str, linear: bool = False, on_image: bool = False
    ) -> nn.Module:
        """A `linear` convolution has no norm or activation after it, so it gets a bias and keeps its input's scale."""
        if self.steerable:
            return SteerableConv(features, kernel, stride, linear, self.dtype, not on_image, self.exact, name=name)
        initializer = nn.initializers.xavier_uniform() if linear else Conv.kernel_init
        return Conv(features, kernel, stride, linear, self.dtype, initializer, name=name)

    def norm(self, name: str) -> BatchNorm:
        return BatchNorm(ORIENTATIONS if self.steerable else 1, name=name)
