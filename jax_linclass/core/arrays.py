"""Four functions of logits, for JAX's arrays and for NumPy's. Classes run along the first axis."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

HOST_TYPES = (np.ndarray, np.generic, float, int, np.lib.mixins.NDArrayOperatorsMixin)


def namespace(values: object) -> ModuleType:
    """`jax.numpy` or `numpy`. Code that is written against it runs compiled or at once."""
    return np if isinstance(values, HOST_TYPES) else jnp


def sigmoid(z: Array) -> Array:
    if (xp := namespace(z)) is jnp:
        return jax.nn.sigmoid(z)
    with np.errstate(over="ignore"):
        return 1 / (1 + xp.exp(-z))


def softplus(z: Array) -> Array:
    """log(1 + exp(z)). JAX's own has the right derivative at 0, and this formula would not."""
    xp = namespace(z)
    return jax.nn.softplus(z) if xp is jnp else xp.maximum(z, 0) + xp.log1p(xp.exp(-abs(z)))


def softmax(z: Array) -> Array:
    odds = namespace(z).exp(_below_top(z))
    odds /= odds.sum(axis=0)
    return odds


def log_softmax(z: Array) -> Array:
    xp, z = namespace(z), _below_top(z)
    return z - xp.log(xp.exp(z).sum(axis=0))


def _below_top(z: Array) -> Array:
    """Softmax ignores what all classes share, and now no exponential overflows."""
    return z - (jax.lax.stop_gradient(z) if namespace(z) is jnp else z).max(axis=0)
