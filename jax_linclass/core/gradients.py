"""The objective, its gradient derived by hand, and the check of one against the other.

Each is a formula for one row, which `jax.vmap` applies to all. Row weights average 1 here, and `l2`
is a number or a column (d, 1). `lc.loss` and `lc.grad` see to that, and check their input.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from jax_linclass.core.losses import (
    LOSSES,
    Scalar,
    curvature_times,
    probabilities,
    residual,
    target,
)
from jax_linclass.core.model import Params, logits


def loss(
    params: Params,
    x: Float[Array, "n d"],
    y: Shaped[Array, "n *K"],
    l2: ArrayLike = 0.0,
    sample_weight: ArrayLike = 1.0,
    kind: str = "cross_entropy",
) -> Scalar:
    """The weighted mean of the row losses, plus the penalty."""

    def row_loss(z: Float[Array, " k"], y: Shaped[Array, "*K"]) -> Scalar:
        return LOSSES[kind](z, target(y, z))

    losses = jax.vmap(row_loss)(logits(params, x), y)  # (n,)
    return jnp.mean(sample_weight * losses) + jnp.sum(l2 * params.w * params.w) / 2


def grad(
    params: Params,
    x: Float[Array, "n d"],
    y: Shaped[Array, "n *K"],
    l2: ArrayLike = 0.0,
    sample_weight: ArrayLike = 1.0,
    kind: str = "cross_entropy",
) -> Params:
    """The gradient of `loss`: the mean of x (p - y)' in `w`, and of p - y in `b`."""

    def row_slope(z: Float[Array, " k"], y: Shaped[Array, "*K"]) -> Float[Array, " k"]:
        """Of the row's loss in its logits."""
        p = probabilities(z)
        error = residual(p, target(y, z))  # p - y
        return 2 * curvature_times(p, error) if kind == "squared_error" else error

    shares = jnp.reshape(sample_weight, (-1, 1)) / x.shape[0]  # of each row in the mean
    slopes = shares * jax.vmap(row_slope)(logits(params, x), y)  # (n, k)
    return Params(w=x.T @ slopes + l2 * params.w, b=slopes.sum(axis=0))


def check_grad(
    params: Params,
    x: Float[Array, "n d"],
    y: Shaped[Array, "n *K"],
    grad_fn: Callable[..., Params] = grad,
    loss_fn: Callable[..., Scalar] = loss,
    size_fn: Callable[..., Params] | None = None,
) -> Scalar:
    """The relative error of `grad_fn` against `jax.grad` of `loss_fn`. See `relative_error`."""
    by_hand, by_autodiff = grad_fn(params, x, y), jax.grad(loss_fn)(params, x, y)
    return relative_error(by_hand, by_autodiff, (size_fn or term_sizes)(params, x, y))


def term_sizes(
    params: Params,
    x: Float[Array, "n d"],
    y: Shaped[Array, "n *K"],
    l2: ArrayLike = 0.0,
    sample_weight: ArrayLike = 1.0,
    kind: str = "cross_entropy",
) -> Params:
    """How large the terms that add up to `grad` can be: |p - y| is at most 1."""
    shares = jnp.reshape(sample_weight, (-1, 1)) * jnp.ones((x.shape[0], 1), params.w.dtype)
    shares /= x.shape[0]
    return Params(w=abs(x).T @ shares + l2 * abs(params.w), b=shares.sum(axis=0))


def relative_error(found: Params, expected: Params, sizes: Params) -> Scalar:
    """At the optimum the terms of the gradient cancel, and only their rounding is left.

    So the error is relative to the gradient or to a small share of its terms, whichever is larger.
    """

    def of_part(found: Array, expected: Array, size: Array) -> Scalar:
        unit = jnp.where(size > 0, size, 1)
        floor = 4 * jnp.sqrt(jnp.finfo(expected.dtype).eps * len(expected))
        length = jnp.maximum(jnp.linalg.norm(expected / unit), floor)
        return jnp.linalg.norm((found - expected) / unit) / length

    return jnp.maximum(*map(of_part, found, expected, sizes))
