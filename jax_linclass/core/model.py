"""The model: parameters, and from them logits, probabilities and classes."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int

from jax_linclass.core.arrays import softmax
from jax_linclass.core.losses import class_logits, decision, n_logits


class Params(NamedTuple):
    """Weights `w` (d, k) and bias `b` (k,), where k is 1 for two classes and K otherwise."""

    w: Float[Array, "d k"]
    b: Float[Array, " k"]


def init_params(n_features: int, n_classes: int, dtype: DTypeLike | None = None) -> Params:
    """Zeros, `w` (d, k) and `b` (k,). The loss is convex, so there is no symmetry to break.

    >>> init_params(4, 3).w.shape, init_params(4, 2).w.shape
    ((4, 3), (4, 1))
    """
    if not all(hasattr(count, "__index__") for count in (n_features, n_classes)):
        raise ValueError("Pass two counts, as in init_params(x.shape[1], y.max() + 1).")
    if n_classes < 2:
        raise ValueError(f"n_classes is {n_classes}, but a classifier needs at least 2 classes.")
    k = n_logits(n_classes)
    return Params(w=jnp.zeros((n_features, k), dtype), b=jnp.zeros(k, dtype))


def logits(params: Params, x: Float[Array, "*n d"], offset: ArrayLike = 0) -> Float[Array, "*n k"]:
    """z = x w + b. Here and below, one row (d,) may stand for x."""
    return x @ params.w + (params.b + offset)


def predict_proba(
    params: Params, x: Float[Array, "*n d"], offset: ArrayLike = 0
) -> Float[Array, "*n K"]:
    """The probability of each class."""
    # The formulas of `losses.py` want the classes first, and `.T` moves them there and back.
    return softmax(class_logits(logits(params, x, offset).T)).T


def predict(params: Params, x: Float[Array, "*n d"], offset: ArrayLike = 0) -> Int[Array, "*n"]:
    """The likeliest class."""
    return decision(logits(params, x, offset).T).T
