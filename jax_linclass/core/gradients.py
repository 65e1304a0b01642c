"""The objective, its gradient derived by hand, and the check of one against the other."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Shaped

from jax_linclass.core.losses import LOSSES, Scalar, targets
from jax_linclass.core.model import Params, logits


@partial(jax.jit, static_argnames="kind")
def loss(
    params: Params,
    x: Float[Array, "n d"],
    y: Shaped[Array, "n *K"],
    l2: Float[ArrayLike, "*d"] = 0.0,
    sample_weight: Float[Array, " n"] | None = None,
    kind: str = "cross_entropy",
    total_weight: Float[ArrayLike, ""] | None = None,
) -> Scalar:
    """The weighted mean of the row losses, plus l2/2 * sum(w**2)."""
    row_loss, _ = LOSSES[kind]
    z = logits(params, x).T
    losses = row_loss(z, targets(y, z))
    penalty = jnp.sum(_per_feature(l2, z) * params.w * params.w) / 2
    return jnp.sum(_shares(z, sample_weight, total_weight) * losses) + penalty


@partial(jax.jit, static_argnames="kind")
def grad(
    params: Params,
    x: Float[Array, "n d"],
    y: Shaped[Array, "n *K"],
    l2: Float[ArrayLike, "*d"] = 0.0,
    sample_weight: Float[Array, " n"] | None = None,
    kind: str = "cross_entropy",
    total_weight: Float[ArrayLike, ""] | None = None,
) -> Params:
    """The gradient of `loss` by the chain rule: dz/dw is x, and dz/db is 1."""
    _, row_slope = LOSSES[kind]
    z = logits(params, x).T
    slopes = row_slope(z, targets(y, z)) * _shares(z, sample_weight, total_weight)  # (k, n)
    # This order reads x row by row. The barrier keeps the compiler from turning it round.
    product = jax.lax.optimization_barrier(slopes @ x)
    return Params(w=product.T + _per_feature(l2, z) * params.w, b=slopes.sum(axis=1))


def check_grad(
    params: Params,
    x: Float[Array, "n d"],
    y: Shaped[Array, "n *K"],
    grad_fn: Callable[..., Params] = grad,
    **options: Any,
) -> Scalar:
    """The relative error of `grad_fn(params, x, y, **options)` against `jax.grad` of `loss`."""
    with jax.default_matmul_precision("highest"):
        candidate = Params(*grad_fn(params, x, y, **options))
        reference = jax.grad(loss)(params, x, y, **options)
        shares = _shares(
            logits(params, x).T, options.get("sample_weight"), options.get("total_weight")
        )
        column_size = (shares[None] @ abs(x)).T
    penalty_size = _per_feature(options.get("l2", 0.0), shares) * jnp.abs(params.w)
    return jnp.maximum(
        _relative_error(candidate.w, reference.w, column_size + penalty_size),
        _relative_error(candidate.b, reference.b, shares.sum()),
    )


def _relative_error(candidate: Array, reference: Array, term_size: Array) -> Scalar:
    """At the optimum the terms of the gradient cancel, and only their rounding is left.

    So the error is relative to the gradient or to a small share of its terms, whichever is larger.
    """
    if jnp.shape(candidate) != reference.shape:
        raise ValueError(f"grad_fn gave shape {jnp.shape(candidate)} for {reference.shape}.")
    unit = jnp.where(term_size > 0, term_size, 1)
    floor = 4 * jnp.sqrt(jnp.finfo(reference.dtype).eps * len(reference))
    size = jnp.maximum(jnp.linalg.norm(reference / unit), floor)
    return jnp.linalg.norm((candidate - reference) / unit) / size


def _shares(z: Array, weight: Array | None, total: ArrayLike | None) -> Float[Array, " n"]:
    """Each row's share of the mean. A negative weight gives NaN."""
    if weight is None:
        return jnp.full(z.shape[1], 1 / (z.shape[1] if total is None else total), z.dtype)
    weight = jnp.where(weight >= 0, weight.astype(z.dtype), jnp.nan)
    return weight / (weight.sum() if total is None else total)


def _per_feature(l2: ArrayLike, like: Array) -> Float[Array, "#d 1"]:
    """The penalty as a column. A negative one gives NaN."""
    column = jnp.asarray(l2, like.dtype).reshape(-1, 1)
    return jnp.where(column >= 0, column, jnp.nan)
