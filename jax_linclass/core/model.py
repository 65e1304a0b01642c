"""The model: parameters, and from them logits, probabilities and classes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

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
    if n_classes < 2:
        raise ValueError(f"n_classes is {n_classes}, but a classifier needs at least 2 classes.")
    k = n_logits(n_classes)
    return Params(w=jnp.zeros((n_features, k), dtype), b=jnp.zeros(k, dtype))


@jax.jit
def logits(params: Params, x: Float[Array, "*n d"]) -> Float[Array, "*n k"]:
    """z = x @ w + b."""
    return x @ params.w + params.b


@jax.jit
def predict_proba(params: Params, x: Float[Array, "*n d"]) -> Float[Array, "*n K"]:
    """The probability of each class; NaN where a logit is not finite."""
    z = logits(params, x).T
    return jnp.where(
        jnp.isfinite(z).all(axis=0), jax.nn.softmax(class_logits(z), axis=0), jnp.nan
    ).T


@jax.jit
def predict(params: Params, x: Float[Array, "*n d"]) -> Int[Array, "*n"]:
    """The likeliest class; -1 where a logit is not finite."""
    z = logits(params, x).T
    return jnp.where(jnp.isfinite(z).all(axis=0), decision(z), -1).T
