"""The core's functions for compiled code, which cannot raise: there, invalid values give NaN.

They take the public keywords, and hand the core row weights that average 1.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jax_linclass.core import gradients, model
from jax_linclass.core.arrays import namespace
from jax_linclass.core.model import Params
from jax_linclass.functions import blocked
from jax_linclass.inputs.batch import Matrix
from jax_linclass.inputs.guards import valid_weights
from jax_linclass.inputs.hints import UNEXPECTED

T = TypeVar("T")


@partial(jax.jit, static_argnames="kind")
def loss(params: Params, x: Matrix, y: Array, kind: str = "cross_entropy", **more: Matrix) -> Array:
    """Over any leading axes of `params`."""
    if params.b.ndim > 1:
        return _each_loss(params, x, y, kind, more)
    y, l2, weight = for_the_core(params, x, y, **more)
    return blocked.over_rows(gradients.loss, params, x, y, l2, weight, kind)


@partial(jax.jit, static_argnames="kind")
def grad(
    params: Params, x: Matrix, y: Array, kind: str = "cross_entropy", **more: Matrix
) -> Params:
    y, l2, weight = for_the_core(params, x, y, **more)
    return blocked.over_rows(gradients.grad, params, x, y, l2, weight, kind)


@partial(jax.jit, static_argnames="kind")
def term_sizes(
    params: Params, x: Matrix, y: Array, kind: str = "cross_entropy", **more: Matrix
) -> Params:
    return blocked.sampled_term_sizes(params, x, *for_the_core(params, x, y, **more), kind)


def for_the_core(
    params: Params,
    x: Matrix,
    y: Array,
    l2: ArrayLike = 0.0,
    sample_weight: Float[Array, " n"] | None = None,
    total_weight: ArrayLike | None = None,
) -> tuple[Array, Array, Array]:
    """The labels, the penalty as a column, and the weights."""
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
    return y, jnp.where(l2 >= 0, l2, jnp.nan), weight


def _each_loss(params: Params, x: Matrix, y: Array, kind: str, more: dict) -> Array:
    """Along the first axis of `params`. Along the last, a label matrix gives each its own label."""
    if params.b.ndim > 2 or not has_a_label_each(params, y):
        return jax.vmap(lambda one: loss(one, x, y, kind, **more))(params)

    def of_label(one: Params, label: Array) -> Array:
        weight = more.get("sample_weight", 1) * (known := label == label)
        return loss(one, x, jnp.where(known, label, 0), kind, **more | {"sample_weight": weight})

    return jax.vmap(of_label, (0, 1))(params, y)


def has_a_label_each(params: Params, y: Matrix) -> bool:
    """Whether y (n, L) is the label matrix of the logistic models (..., L)."""
    return y.ndim == 2 and params.b.shape[-2:] == (y.shape[1], 1)


def with_options(
    grad_fn: Callable[..., Params] | None, loss_fn: Callable[..., Array], options: dict
) -> tuple[Callable, Callable, Callable]:
    """The core's `grad_fn`, `loss_fn` and `size_fn`. A user's function gets only what they gave."""

    def checked_loss(params: Params, x: Matrix, y: Array, **more: ArrayLike) -> Array:
        value = called("loss_fn", loss_fn, (params, x, y), options | more)
        if jnp.ndim(value):
            raise ValueError(f"loss_fn gave shape {value.shape}. Return the rows' mean.")
        return value

    def checked_grad(params: Params, x: Matrix, y: Array, **more: ArrayLike) -> Params:
        if grad_fn is None:
            return jax.grad(checked_loss)(params, x, y, **more)
        gradient = called("grad_fn", grad_fn, (params, x, y), options | more)
        if not isinstance(gradient, tuple | list) or len(gradient) != 2:
            raise ValueError("grad_fn must return Params(w, b), with the gradient in each.")
        for name, found, wanted in zip("wb", gradient, params):
            if jnp.shape(found) != wanted.shape:
                raise ValueError(
                    f"grad_fn gave shape {jnp.shape(found)} for {name}, not {wanted.shape}. If p "
                    "is (n, 1) and y is (n,), p - y is (n, n): use y[:, None]."
                )
        return Params(*gradient)

    return checked_grad, checked_loss, partial(term_sizes, **options)


def called(name: str, fn: Callable[..., T], args: tuple, keywords: dict) -> T:
    """A user's function, with their likely mistakes named."""
    if not callable(fn):
        raise ValueError(f"{name} must be a function, not {fn!r}.")
    try:
        return fn(*args, **keywords)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise ValueError(
            f"{name} is traced, so write it with jax.numpy: no numpy, float() or `if` on values."
        ) from error
    except TypeError as error:
        if not (found := UNEXPECTED.search(str(error))) or found[2] not in keywords:
            raise
        raise ValueError(
            f"{name} must take the keywords {list(keywords)} here, and use them as `loss` does."
        ) from error


class _Multiplied(NamedTuple):
    """x once it has met the weights, of however many models, in one product."""

    product: Array

    def __matmul__(self, w: Array) -> Array:
        return self.product


def on_rows(formula: Callable[..., Array], params: Params, x: Matrix, offset: Matrix = 0) -> Array:
    """A prediction, which is NaN, or the class -1, in a row whose logits are not finite."""
    (w, b), (*models, d, k) = params, params.w.shape
    xp, product = namespace(w), x @ namespace(w).moveaxis(w, -2, 0).reshape(d, b.size)
    product = product.reshape(*x.shape[:-1], *models, k)
    if x.ndim == 2 and models:
        product, b = xp.moveaxis(product, 0, -2), b[..., None, :]
    arguments: tuple = Params(w, b), _Multiplied(product), offset
    result = formula(*arguments)
    if formula is model.logits:
        return result
    finite = namespace(result).isfinite(model.logits(*arguments)).all(axis=-1)
    if formula is model.predict:
        return namespace(result).where(finite, result, -1)
    return namespace(result).where(finite[..., None], result, np.nan)
