"""The objective, its gradient derived by hand, and the check of one against the other.

Row weights average 1 here, and `l2` is a number or a column (d, 1). The public functions of the
same names see to that, and check their input.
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
    targets,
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
    """The weighted mean of the row losses, plus the penalty, ().

    Args:
        x: (n, d).
        y: class indices (n,), probabilities of class 1 (n,), or one-hot or soft labels (n, K).
        l2: () or (d,).
        sample_weight: (n,).
        kind: "cross_entropy" or "squared_error".
        total_weight: to divide by in place of the weights' sum, for part of a larger set of rows.

    >>> print(lc.loss(Params(w=[[0.0]], b=[0.0]), [[1.0]], [1]).round(4))  # log 2
    0.6931
    """
    z = logits(params, x).T
    losses = LOSSES[kind](z, targets(y, z))
    return jnp.mean(sample_weight * losses) + jnp.sum(l2 * params.w * params.w) / 2


def grad(
    params: Params,
    x: Float[Array, "n d"],
    y: Shaped[Array, "n *K"],
    l2: ArrayLike = 0.0,
    sample_weight: ArrayLike = 1.0,
    kind: str = "cross_entropy",
) -> Params:
    """The gradient of `loss`, derived by hand: `w` (d, k) and `b` (k,).

    >>> lc.grad(Params(w=[[0.0]], b=[0.0]), [[3.0]], [1])  # x (p - y), and p - y
    Params(w=array([[-1.5]]), b=array([-0.5]))
    """
    z = logits(params, x).T
    p, y = probabilities(z), targets(y, z)
    slopes = residual(p, y)  # p - y: the slope of each row's loss in its logits, (k, n)
    if kind == "squared_error":
        slopes = 2 * curvature_times(p, slopes)
    slopes *= sample_weight / x.shape[0]
    return Params(w=(slopes @ x).T + l2 * params.w, b=slopes.sum(axis=1))


def check_grad(
    params: Params,
    x: Float[Array, "n d"],
    y: Shaped[Array, "n *K"],
    grad_fn: Callable[..., Params] = grad,
    loss_fn: Callable[..., Scalar] = loss,
    size_fn: Callable[..., Params] | None = None,
) -> Scalar:
    """The relative error, (), of `grad_fn(params, x, y)` against `jax.grad` of `loss`.

    A right gradient gives rounding error, even at the optimum. Above 1e-3 it is wrong. `loss_fn` is
    a loss of your own. Any keywords of `loss` that are given go to both functions.

    >>> zero, x, y = Params(w=[[0.0]], b=[0.0]), [[3.0], [1.0]], [1, 1]
    >>> print(lc.check_grad(zero, x, y) < 1e-12)
    True
    >>> wrong = lambda *args: Params(*(1.01 * part for part in lc.grad(*args)))
    >>> print(lc.check_grad(zero, x, y, wrong).round(4))
    0.01
    """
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
    shares = jnp.ones((1, x.shape[0]), params.w.dtype) * sample_weight / x.shape[0]
    return Params(w=(shares @ abs(x)).T + l2 * abs(params.w), b=shares.sum(axis=1))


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
