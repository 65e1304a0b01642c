"""Functions of logits, for JAX's arrays and for NumPy's. Classes run along the first axis."""

from types import ModuleType
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

if TYPE_CHECKING:
    Array = Any  # the two libraries' stubs share no type, and their union would reject most uses
else:
    Array = jax.Array | np.ndarray

HOST_TYPES = (np.ndarray, np.generic, float, int)


def namespace(values: object) -> ModuleType:
    """`jax.numpy` or `numpy`. Code that is written against it runs compiled or eagerly."""
    return np if isinstance(values, HOST_TYPES) else jnp


def sigmoids(z: Array) -> Array:
    """sigmoid(-z) above sigmoid(z). They add up to 1, and the smaller keeps all its digits."""
    if (xp := namespace(z)) is jnp:
        return xp.concatenate([jax.nn.sigmoid(-z), jax.nn.sigmoid(z)])
    odds = xp.exp(z)  # which may overflow, to no harm
    both = xp.concatenate([odds, 1 / odds])
    both += 1
    return xp.reciprocal(both, out=both)


def softplus(z: Array) -> Array:
    """log(1 + exp(z)). JAX's own has the right derivative at 0, and this formula would not."""
    xp = namespace(z)
    return jax.nn.softplus(z) if xp is jnp else xp.maximum(z, 0) + xp.log1p(xp.exp(-abs(z)))


def softmax(z: Array) -> Array:
    xp, z = namespace(z), _below_top(z)
    odds = xp.exp(z) if xp is jnp else xp.exp(z, out=z)
    odds /= odds.sum(axis=0)
    return odds


def log_softmax(z: Array) -> Array:
    xp, z = namespace(z), _below_top(z)
    return z - xp.log(xp.exp(z).sum(axis=0))


def _below_top(z: Array) -> Array:
    """Softmax ignores what all classes share, and now no exponential overflows."""
    return z - (jax.lax.stop_gradient(z) if namespace(z) is jnp else z).max(axis=0)
