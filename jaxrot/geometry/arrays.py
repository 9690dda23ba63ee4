"""How the public functions take their arguments."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Values = Any  # a JAX array, a NumPy array or nested lists


def as_floats(values: Values, *shape: int) -> jax.Array:
    """`values` in float32 or better, checked to end in `shape`. An empty list counts as no rows of that shape."""
    array = values if isinstance(values, jax.Array | np.ndarray) else jnp.asarray(values)
    if shape and array.shape == (0,):
        array = array.reshape(0, *shape)
    if array.shape[array.ndim - len(shape) :] != shape:
        raise ValueError(f"expected an array of shape [..., {', '.join(map(str, shape))}], got {list(array.shape)}")
    return jnp.asarray(array, jnp.promote_types(jax.dtypes.canonicalize_dtype(array.dtype), jnp.float32))


def columns(array: jax.Array) -> tuple[jax.Array, ...]:
    """[..., K] -> K arrays [...]."""
    return tuple(array[..., k] for k in range(array.shape[-1]))


def from_columns(*parts: jax.Array) -> jax.Array:
    """K arrays that broadcast to [...] -> [..., K]."""
    return jnp.stack(jnp.broadcast_arrays(*parts), axis=-1)
