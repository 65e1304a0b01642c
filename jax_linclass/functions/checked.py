"""The public `logits`, `loss`, `grad` and the rest: the core's formulas, for any input.

That is lists, frames, sparse matrices, float64 and single rows. Invalid values give NaN, so the
input is searched only when a result holds one.
"""

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import sparse

from jax_linclass.core import gradients, model
from jax_linclass.core.losses import LOSSES, Scalar
from jax_linclass.core.model import Params
from jax_linclass.functions import guarded
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Batch, Features, Matrix, Numbers
from jax_linclass.inputs.frames import column_names
from jax_linclass.inputs.hints import public
from jax_linclass.rows.sparse import from_csr, from_traced_bcoo
from jax_linclass.runtime.arrays import FLOAT32, on_host
from jax_linclass.runtime.profile import device_profile
from jax_linclass.runtime.tracing import has_tracer, is_traced, to_host, widest_float

T = TypeVar("T")
F = TypeVar("F", bound=Callable)


def shown_as(formula: Callable, wrapper: F) -> F:
    """The wrapper's keywords, with the formula's name, docstring and source."""
    signature = inspect.signature(wrapper)
    inspect.unwrap(wrapper).__qualname__ = formula.__name__  # for a misspelt keyword's message
    public = update_wrapper(wrapper, formula)
    public.__signature__, public.__module__ = signature, "jax_linclass"  # type: ignore[attr-defined]
    return public  # type: ignore[return-value]


def _on_rows(formula: Callable[..., Array]) -> Callable[..., Array]:
    compiled = jax.jit(partial(guarded.on_rows, formula))

    def checked(params: Params, x: Features, offset: Numbers | None = None) -> Array:
        x, params = checks.matched(params, x), checks.as_params(params, many=True)
        names, matrix = column_names(x), checks.as_matrix(x)
        if matrix.ndim not in (1, 2):
            raise ValueError(f"x must have shape (rows, features), not {matrix.shape}.")
        checks.as_params(params, matrix.shape[-1], many=True)
        offset = _as_offset(offset, (*matrix.shape[:-1], params.b.shape[-1]))
        batch = Batch(matrix, None, None, offset)
        if all(on_host(a) or sparse.issparse(a) or a is None for a in (*params, *batch)):
            return _at_once(formula, params, batch, names)
        return _run(compiled, params, batch, names, given(offset=offset))

    return shown_as(formula, public(checked))


def _as_offset(offset: Numbers | None, shape: tuple[int, ...]) -> Matrix:
    if offset is None:
        return None
    values = checks.as_numbers("offset", offset)
    if values.shape != shape and (*values.shape, 1) != shape:
        raise ValueError(f"offset needs the shape of the logits, {shape}, not {values.shape}.")
    checks.check_finite("offset", values.reshape(-1, shape[-1]))
    return values.reshape(shape)


def _on_batch(formula: Callable[..., T], compiled: Callable[..., T]) -> Callable[..., T]:
    def checked(
        params: Params,
        x: Features,
        y: Numbers,
        l2: Numbers | None = 0.0,
        sample_weight: Numbers | None = None,
        *,
        kind: str = "cross_entropy",
        total_weight: Numbers | None = None,
    ) -> T:
        options = given(l2=l2, sample_weight=sample_weight, kind=kind, total_weight=total_weight)
        return _run_on_batch(compiled, params, x, y, options)

    return shown_as(formula, public(checked))


logits, predict = _on_rows(model.logits), _on_rows(model.predict)
predict_proba = _on_rows(model.predict_proba)
loss, grad = _on_batch(gradients.loss, guarded.loss), _on_batch(gradients.grad, guarded.grad)


@partial(shown_as, gradients.check_grad)
@public
def check_grad(
    params: Params,
    x: Features,
    y: Numbers,
    grad_fn: Callable[..., Params] = grad,
    loss_fn: Callable[..., Scalar] = loss,
    *,
    l2: Numbers | None = None,
    sample_weight: Numbers | None = None,
    kind: str | None = None,
    total_weight: Numbers | None = None,
) -> Scalar:
    def check(params: Params, x: Matrix, y: Array, **options: object) -> Scalar:
        with jax.default_matmul_precision("highest"):
            functions = guarded.with_options(unchecked(grad_fn), unchecked(loss_fn), options)
            return gradients.check_grad(params, x, y, *functions)

    options = given(l2=l2, sample_weight=sample_weight, kind=kind, total_weight=total_weight)
    return _run_on_batch(check, params, x, y, options)


def given(**options: object) -> dict:
    return {name: value for name, value in options.items() if value is not None}


def unchecked(fn: T) -> T:
    """For rows that have been checked already."""
    return guarded.grad_in_step if fn is grad else guarded.loss if fn is loss else fn  # type: ignore


def check_options(options: dict, n_features: int) -> None:
    checks.as_penalty("l2", options.get("l2", 0.0), n_features)
    if options.get("kind", "cross_entropy") not in LOSSES:
        raise ValueError(f"kind must be one of {list(LOSSES)}, not {options['kind']!r}.")


def as_operand(values: Matrix, dtype: np.dtype) -> Matrix:
    """What the core can compute with."""
    if sparse.issparse(values):
        return from_csr(values, dtype)
    if checks.is_bcoo(values):
        return from_traced_bcoo(values, dtype)
    if values is None or values.dtype == dtype or _is_half(values):
        return values
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def _is_half(values: Matrix) -> bool:
    """Such a matrix is widened as it is multiplied."""
    return values.ndim == 2 and values.dtype in (jnp.float16, jnp.bfloat16)


def as_labels(y: Matrix) -> Matrix:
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


def _at_once(formula: Callable, params: Params, batch: Batch, names: list[str] | None) -> Matrix:
    dtype = np.promote_types(checks.float_dtype(batch.x), checks.float_dtype(params.w))
    with np.errstate(all="ignore"):
        parts: tuple = *params, batch.x, np.zeros(()) if batch.offset is None else batch.offset
        w, b, x, offset = (part.astype(dtype, copy=False) for part in parts)
        result = guarded.on_rows(formula, Params(w, b), x, offset)
    _check_sound(result, params, batch, names, dtype)
    return np.asarray(result, order="C")


def _run_on_batch(fn: Callable[..., T], params: Params, x: Matrix, y: Matrix, options: dict) -> T:
    x, params = checks.matched(params, x, training=True), checks.as_params(params)
    names, x, weight = column_names(x), checks.as_matrix(x), options.get("sample_weight")
    if x.ndim == 1 and len(x) == len(params[0]):
        x, y = x[None], checks.as_numbers("y", y)[None]
        weight = None if weight is None else checks.as_numbers("sample_weight", weight)[None]
    check_options(options, x.shape[-1] if x.ndim else 0)
    batch = checks.as_batch(x, y, weight)
    return _run(fn, checks.as_params(params, x.shape[1]), batch, names, options)


def _run(
    fn: Callable[..., T], params: Params, batch: Batch, names: list[str] | None, options: dict
) -> T:
    dtype = np.promote_types(checks.float_dtype(batch.x), checks.float_dtype(params.w))
    if is_traced(params, batch, options):
        dtype = min(dtype, widest_float())
    dtype = dtype if device_profile().has_float64 else FLOAT32
    widened = dtype > widest_float()
    precision = jax.config.jax_default_matmul_precision or "highest"  # type: ignore[attr-defined]
    with (
        jax.enable_x64(widened or widest_float() == np.float64),
        jax.default_matmul_precision(precision),
    ):
        labels = () if batch.y is None else (as_labels(batch.y),)
        if "sample_weight" in options:
            options["sample_weight"] = as_operand(batch.sample_weight, dtype)
        for name in {"l2", "offset"} & {*options}:
            options[name] = as_operand(checks.as_numbers(name, options[name]), dtype)
        operands = (
            Params(*(part.astype(dtype) if part.dtype != dtype else part for part in params)),
            as_operand(batch.x, dtype),
        )
        result = fn(*operands, *labels, **options)
        if has_tracer(result):
            return result
        _check_sound(result, params, batch, names, dtype)
        return to_host(result) if widened else result


def _check_sound(
    result: object, params: Params, batch: Batch, names: list[str] | None, dtype: np.dtype
) -> None:
    if not all(_is_sound(part) for part in jax.tree.leaves(result)):
        if params.b.ndim > 1:  # among many models, one that failed gives NaN and spoils no other
            sound = np.isfinite(np.sum(params.w, axis=(-2, -1)) + np.sum(params.b, axis=-1))
            if _is_sound(np.asarray(result)[sound]):
                return
            params = Params(*(part[sound] for part in params))
        find_cause(params, batch, names)
        if batch.y is None:
            raise ValueError(f"x @ w is too large for {dtype}. Rescale x.")


def _is_sound(result: Matrix) -> bool:
    small = on_host(result) or (checks.readable(result) and result.size < 2**20)
    result = (xp := np if small else jnp).asarray(result)
    return bool((result >= 0 if result.dtype.kind == "i" else xp.isfinite(result)).all())
