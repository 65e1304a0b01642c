"""The core's functions for compiled code, which cannot raise: there, invalid values give NaN.

They take the public keywords, and hand the core row weights that average 1.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jax_linclass.core import gradients, model
from jax_linclass.core.arrays import namespace
from jax_linclass.core.model import Params
from jax_linclass.functions import blocked
from jax_linclass.inputs.batch import Matrix
from jax_linclass.inputs.guards import valid_weights

T = TypeVar("T")


def _on_batch(formula: Callable[..., T]) -> Callable[..., T]:
    @partial(jax.jit, static_argnames="kind")
    def guarded(
        params: Params,
        x: Matrix,
        y: Array,
        l2: ArrayLike = 0.0,
        sample_weight: Float[Array, " n"] | None = None,
        kind: str = "cross_entropy",
        total_weight: ArrayLike | None = None,
    ) -> T:
        n, n_classes, dtype = x.shape[0], max(len(params.b), 2), params.w.dtype
        if y.shape not in ((n,), (n, n_classes)):
            raise ValueError(f"y must have shape ({n},) or ({n}, {n_classes}), not {y.shape}.")
        if n_classes == 2 == len(params.b) and y.ndim == 1:  # a probability of class 1
            y = jnp.stack([1 - y.astype(dtype), y], axis=1)
        weight = jnp.ones(n, dtype) if sample_weight is None else sample_weight.astype(dtype)
        if total_weight is None:
            total_weight = n if sample_weight is None else weight.sum()
        weight = valid_weights(y, weight, n_classes) * (n / total_weight)
        l2 = jnp.asarray(l2, dtype).reshape(-1, 1)
        return formula(params, x, y, jnp.where(l2 >= 0, l2, jnp.nan), weight, kind)

    return guarded


loss = _on_batch(partial(blocked.by_rows, gradients.loss))
grad = _on_batch(partial(blocked.in_blocks, gradients.grad))
grad_in_step = _on_batch(partial(blocked.by_rows, gradients.grad))
term_sizes = _on_batch(blocked.sampled_term_sizes)


def with_options(
    grad_fn: Callable[..., Params], options: dict
) -> tuple[Callable, Callable, Callable]:
    """The core's `grad_fn`, `loss_fn` and `size_fn`. A user's function gets only what they gave."""

    def checked_grad(params: Params, x: Matrix, y: Array, **more: ArrayLike) -> Params:
        gradient = Params(*grad_fn(params, x, y, **options, **more))
        for found, wanted in zip(gradient, params):
            if jnp.shape(found) != wanted.shape:
                raise ValueError(f"grad_fn gave shape {jnp.shape(found)} for {wanted.shape}.")
        return gradient

    return checked_grad, partial(loss, **options), partial(term_sizes, **options)


def on_rows(formula: Callable[[Params, Matrix], Array], params: Params, x: Matrix) -> Array:
    """A prediction, which is NaN, or the class -1, in a row whose logits are not finite."""
    result = formula(params, x)
    if formula is model.logits:
        return result
    xp = namespace(result)
    finite = xp.isfinite(model.logits(params, x)).all(axis=-1)
    if formula is model.predict:
        return xp.where(finite, result, -1)
    return xp.where(finite[..., None], result, xp.nan)
