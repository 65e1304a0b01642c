"""The core's functions for any input: lists, frames, sparse matrices, float64 and single rows.

The core turns invalid values into NaN, so input is searched only when a result holds one.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from jax_linclass.core import gradients, model
from jax_linclass.core.losses import LOSSES, Scalar
from jax_linclass.core.model import Params
from jax_linclass.data import blocked, checks
from jax_linclass.data.checks import Batch
from jax_linclass.data.explicit import on_any_mesh
from jax_linclass.data.frames import column_names
from jax_linclass.data.sparse import from_csr, from_traced_bcoo
from jax_linclass.data.tracing import has_tracer, is_traced, to_host, widest_float


@on_any_mesh
def logits(params: Params, x: Any) -> Float[Array, "n k"]:
    """z = x @ w + b, (n, k), from x (n, d). Here and below, one row (d,) may stand for x.

    >>> logits(Params(w=[[2.0]], b=[-1.0]), [[0.5], [2.0]])
    array([[0.],
           [3.]])
    """
    return _on_rows(model.logits, params, x)


@on_any_mesh
def predict_proba(params: Params, x: Any) -> Float[Array, "n K"]:
    """The probability of each class, (n, K), from x (n, d).

    >>> predict_proba(Params(w=[[2.0]], b=[-1.0]), [[0.5]])
    array([[0.5, 0.5]])
    """
    return _on_rows(model.predict_proba, params, x)


@on_any_mesh
def predict(params: Params, x: Any) -> Int[Array, " n"]:
    """The likeliest class, (n,), from x (n, d). A tie goes to class 1 of two, or else the first.

    >>> predict(Params(w=[[2.0]], b=[-1.0]), [[0.0], [0.5]])
    array([0, 1])
    """
    return _on_rows(model.predict, params, x)


@on_any_mesh
def loss(
    params: Params, x: Any, y: Any, l2: Any = 0.0, sample_weight: Any = None, **options: Any
) -> Scalar:
    """The weighted mean of the row losses, plus l2/2 * sum(w**2), ().

    Args:
        x: (n, d).
        y: class indices (n,), probabilities of class 1 (n,), or one-hot or soft labels (n, K).
        l2: () or (d,).
        sample_weight: (n,).
        options: `kind="squared_error"` in place of the cross-entropy; `total_weight`, to divide by
            in place of the sum of the weights, for rows that are part of a larger set.

    >>> print(loss(Params(w=[[0.0]], b=[0.0]), [[1.0]], [1]).round(4))  # log 2
    0.6931
    """
    return _on_batch(gradients.loss, params, x, y, l2=l2, sample_weight=sample_weight, **options)


@on_any_mesh
def grad(
    params: Params, x: Any, y: Any, l2: Any = 0.0, sample_weight: Any = None, **options: Any
) -> Params:
    """The gradient of `loss`, derived by hand: `w` (d, k) and `b` (k,).

    >>> grad(Params(w=[[0.0]], b=[0.0]), [[3.0]], [1])  # x (p - y), and p - y
    Params(w=array([[-1.5]]), b=array([-0.5]))
    """
    return _on_batch(blocked.grad, params, x, y, l2=l2, sample_weight=sample_weight, **options)


@on_any_mesh
def check_grad(
    params: Params, x: Any, y: Any, grad_fn: Callable[..., Params] = grad, **options: Any
) -> Scalar:
    """The relative error, (), of `grad_fn(params, x, y, **options)` against `jax.grad` of `loss`.

    A right gradient gives rounding error, even at the optimum. Above 1e-3 it is wrong.

    >>> zero, x, y = Params(w=[[0.0]], b=[0.0]), [[3.0], [1.0]], [1, 1]
    >>> print(check_grad(zero, x, y) < 1e-12)
    True
    >>> print(check_grad(zero, x, y, lambda *a: Params(*(1.01 * g for g in grad(*a)))).round(4))
    0.01
    """

    def check(params: Params, x: Any, y: Any, **options: Any) -> Scalar:
        return gradients.check_grad(params, x, y, grad_fn, **options)

    return _on_batch(check, params, x, y, **options)


def as_params(params: Params, n_features: int) -> Params:
    w, b = (checks.as_numbers(name, part) for name, part in zip("wb", params, strict=True))
    if w.ndim != 2 or b.shape != w.shape[1:]:
        raise ValueError(
            f"params needs w (d, k) and b (k,), not {w.shape} and {b.shape}. For many models "
            "at once use jax.vmap."
        )
    if len(w) != n_features:
        raise ValueError(f"x has {n_features} features, but the model has {len(w)}.")
    return Params(w, b)


def check_options(options: dict, n_features: int) -> None:
    checks.as_penalty("l2", options.get("l2", 0.0), n_features)
    if options.get("kind", "cross_entropy") not in LOSSES:
        raise ValueError(f"kind must be one of {list(LOSSES)}, not {options['kind']!r}.")


def as_operand(values: Any, dtype: np.dtype) -> Any:
    """What the core can compute with."""
    if sparse.issparse(values):
        return from_csr(values, dtype)
    if checks.is_bcoo(values):
        return from_traced_bcoo(values, dtype)
    if values is None or values.dtype == dtype:
        return values
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def as_labels(y: Any) -> Any:
    """Labels keep their type. JAX would wrap a huge integer round into a valid class."""
    return y.clip(-1, 2**30) if y.dtype == np.int64 and isinstance(y, np.ndarray) else y


def find_cause(params: Params, batch: Batch, names: list[str] | None) -> None:
    """Raise for whatever is invalid in the input of a result that is not finite."""
    checks.check_finite("x", batch.x if batch.x.ndim == 2 else batch.x[None], names=names)
    if batch.y is not None:
        checks.check_batch(batch, max(len(params.b), 2))
    if checks.readable(batch.sample_weight):
        checks.check_some_weight(batch.sample_weight.sum())
    if not all(np.isfinite(part).all() for part in params):
        raise ValueError(
            "params holds NaN or infinity, as a fit that failed or diverged leaves it."
        )


def _on_rows(fn: Callable, params: Params, x: Any) -> Any:
    names, x = column_names(x), checks.as_matrix(x)
    if x.ndim not in (1, 2):
        raise ValueError(f"x must have shape (rows, features), not {x.shape}.")
    return _run(fn, params, Batch(x, None), names, {})


def _on_batch(fn: Callable, params: Params, x: Any, y: Any, **options: Any) -> Any:
    names, x, weight = column_names(x), checks.as_matrix(x), options.get("sample_weight")
    if x.ndim == 1 and len(x) == len(params[0]):
        x, y = x[None], checks.as_numbers("y", y)[None]
        weight = None if weight is None else checks.as_numbers("sample_weight", weight)[None]
    check_options(options, x.shape[-1] if x.ndim else 0)
    return _run(fn, params, checks.as_batch(x, y, weight), names, options)


def _run(fn: Callable, params: Params, batch: Batch, names: list[str] | None, options: dict) -> Any:
    params = as_params(params, batch.x.shape[-1])
    dtype = np.promote_types(checks.float_dtype(batch.x), checks.float_dtype(params.w))
    if is_traced(params, batch, options):
        dtype = min(dtype, widest_float())
    widened = dtype > widest_float()
    precision = jax.config.jax_default_matmul_precision or "highest"  # type: ignore[attr-defined]
    with (
        jax.enable_x64(widened or widest_float() == np.float64),
        jax.default_matmul_precision(precision),
    ):
        labels = () if batch.y is None else (as_labels(batch.y),)
        if "sample_weight" in options:
            options["sample_weight"] = as_operand(batch.sample_weight, dtype)
        if "l2" in options:
            options["l2"] = as_operand(checks.as_numbers("l2", options["l2"]), dtype)
        operands = Params(*(as_operand(part, dtype) for part in params)), as_operand(batch.x, dtype)
        result = fn(*operands, *labels, **options)
        if has_tracer(result):
            return result
        if not all(_is_sound(part) for part in jax.tree.leaves(result)):
            find_cause(params, batch, names)
            if batch.y is None:
                raise ValueError(f"x @ w is too large for {dtype}. Rescale x.")
        return to_host(result) if widened else result


def _is_sound(result: Any) -> bool:
    xp: Any = np if checks.readable(result) and result.size < 2**20 else jnp
    result = xp.asarray(result)
    return bool((result >= 0 if result.dtype.kind == "i" else xp.isfinite(result)).all())
