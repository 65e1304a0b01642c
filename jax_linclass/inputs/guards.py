"""Compiled code cannot raise, so there invalid values become NaN, and spoil all that they touch."""

from jaxtyping import Array, Float, Shaped

from jax_linclass.core.arrays import namespace
from jax_linclass.inputs.checks import LABEL_SUM_TOLERANCE


def valid_weights(y: Shaped[Array, "n *K"], weight: Float[Array, " n"], n_classes: int) -> Array:
    """NaN for a row whose weight is negative or whose label is invalid."""
    xp = namespace(weight)
    if y.ndim == 2:
        valid = (y >= 0).all(axis=1) & (abs(y.sum(axis=1) - 1) <= LABEL_SUM_TOLERANCE)
    else:
        y = y.astype(weight.dtype)
        valid = (y >= 0) & (y <= n_classes - 1) & ((n_classes == 2) | (y == xp.floor(y)))
    return xp.where(valid & (weight >= 0), weight, xp.nan)
