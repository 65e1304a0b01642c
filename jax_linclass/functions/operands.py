"""From what a user passes to what the core computes with, and back.

Invalid values give NaN, so the input is searched only when a result holds one.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jax_linclass.core.losses import LOSSES
from jax_linclass.core.model import Params
from jax_linclass.functions import guarded
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Batch, Matrix
from jax_linclass.inputs.frames import column_names
from jax_linclass.rows.room import FIT_COPIES, is_too_large
from jax_linclass.rows.sparse import from_csr, from_traced_bcoo
from jax_linclass.runtime.arrays import FLOAT32, on_host
from jax_linclass.runtime.profile import device_profile
from jax_linclass.runtime.tracing import has_tracer, is_traced, to_host, widest_float

T = TypeVar("T")

_on_rows = jax.jit(guarded.on_rows, static_argnums=0)


class Call(NamedTuple):
    """A call's checked input, and the same as `operands` and `options` of one type."""

    params: Params
    batch: Batch
    names: list[str] | None
    dtype: np.dtype
    operands: tuple = ()
    options: dict = {}  # noqa: RUF012
    widened: bool = False  # whether that type is wider than JAX is set to allow

    def result(self, values: T) -> T:
        """Unless they are NaN through a fault of the input, which is then raised."""
        if has_tracer(values):
            return values
        if not all(map(_is_sound, jax.tree.leaves(values))):
            self._explain(values)
        return to_host(values) if self.widened else values

    def _explain(self, values: Matrix) -> None:
        params, batch = self.params, self.batch
        if params.b.ndim > 1:  # among many models, one that failed gives NaN and spoils no other
            sound = np.isfinite(np.sum(params.w, axis=(-2, -1)) + np.sum(params.b, axis=-1))
            if _is_sound(np.asarray(values)[sound]):
                return
            if batch.y is not None and guarded.has_a_label_each(params, batch.y):
                batch = batch._replace(y=np.zeros(len(batch.y)))  # which has been checked
            params = Params(*(part[sound] for part in params))
        find_cause(params, batch, self.names)
        if batch.y is None:
            raise ValueError(f"x @ w is too large for {self.dtype}. Rescale x.")


def predicted(formula: Callable, params: Params, x: Matrix, offset: Matrix) -> Matrix:
    """On NumPy if all the input is there, and otherwise compiled."""
    x, params = checks.matched(params, x), checks.as_params(params, many=True)
    names, x = column_names(x), checks.as_matrix(x)
    if x.ndim != 1:
        checks.check_two_axes(x)
    checks.as_params(params, x.shape[-1], many=True)
    batch = Batch(x, None, None, _as_offset(offset, (*x.shape[:-1], params.b.shape[-1])))
    if not all(on_host(a) or sparse.issparse(a) or a is None for a in (*params, *batch)):
        with _call(params, batch, names, given(offset=batch.offset)) as call:
            return call.result(_on_rows(formula, *call.operands, **call.options))
    dtype = np.promote_types(checks.float_dtype(x), checks.float_dtype(params.w))
    with np.errstate(all="ignore"):
        parts: tuple = *params, x, np.zeros(()) if batch.offset is None else batch.offset
        w, b, x, offset = (part.astype(dtype, copy=False) for part in parts)
        values = guarded.on_rows(formula, Params(w, b), x, offset)
    return np.asarray(Call(params, batch, names, dtype).result(values), order="C")


@contextmanager
def labelled_call(
    params: Params, x: Matrix, y: Matrix, options: dict, many: bool = False
) -> Iterator[Call]:
    """`many` allows leading axes in `params`."""
    x, params = checks.matched(params, x, training=True), checks.as_params(params, many=many)
    names, x, weight = column_names(x), checks.as_matrix(x), options.get("sample_weight")
    if x.ndim == 1 and len(x) == params.w.shape[-2]:
        x, y = x[None], checks.as_numbers("y", y)[None]
        weight = None if weight is None else checks.as_numbers("sample_weight", weight)[None]
    check_options(options, x.shape[-1] if x.ndim else 0)
    batch = checks.as_batch(x, y, weight)
    is_label_matrix(params, batch.y, None)
    with _call(checks.as_params(params, x.shape[1], many), batch, names, options) as call:
        yield call


def is_label_matrix(params: Params, y: Matrix, multilabel: bool | None) -> bool:
    """Whether each of many models has its own column of y. If so, those are checked."""
    fits = guarded.has_a_label_each(params, y)
    if multilabel and not fits and not (y.ndim == 1 and params.b.shape[-2:] == (1, 1)):
        raise ValueError(
            f"y {y.shape} needs a column for each of the models {params.b.shape[:-1]}."
        )
    if not fits or multilabel is False:
        return False
    labels = checks.as_label_matrix(y, len(y))
    if multilabel is None and y.shape[1] == 2 and checks.readable(y) and np.all(labels.sum(1) == 1):
        raise ValueError(
            "y may be one-hot labels for both of two models, or a label for each. Pass y[:, 1] for "
            "the first, or use score with multilabel=True for the second."
        )
    return True


@contextmanager
def _call(params: Params, batch: Batch, names: list[str] | None, options: dict) -> Iterator[Call]:
    dtype = np.promote_types(checks.float_dtype(batch.x), checks.float_dtype(params.w))
    if traced := is_traced(params, batch, options):
        dtype = min(dtype, widest_float())
    device: AbstractContextManager = nullcontext()
    if not traced and is_too_large(batch.x, FIT_COPIES):  # for the accelerator, so on the CPU
        params, batch, options = jax.tree.map(_on_host, (params, batch, options))
        device = jax.default_device(jax.local_devices(backend="cpu")[0])
    elif not device_profile(batch.x).has_float64:
        dtype = FLOAT32
    widened = dtype > widest_float()
    precision = jax.config.jax_default_matmul_precision or "highest"  # type: ignore[attr-defined]
    with (
        device,
        jax.enable_x64(widened or widest_float() == np.float64),
        jax.default_matmul_precision(precision),
    ):
        if "sample_weight" in options:
            options["sample_weight"] = as_operand(batch.sample_weight, dtype)
        for name in {"l2", "offset"} & {*options}:
            options[name] = as_operand(checks.as_numbers(name, options[name]), dtype)
        cast = Params(*(part.astype(dtype) if part.dtype != dtype else part for part in params))
        labels = () if batch.y is None else (as_labels(batch.y),)
        operands = cast, as_operand(batch.x, dtype), *labels
        yield Call(params, batch, names, dtype, operands, options, widened)


def _on_host(values: Matrix) -> Matrix:
    return np.asarray(values) if isinstance(values, jax.Array) else values


def given(**options: object) -> dict:
    return {name: value for name, value in options.items() if value is not None}


def check_options(options: dict, n_features: int) -> None:
    checks.as_penalty("l2", options.get("l2", 0.0), n_features)
    if options.get("kind", "cross_entropy") not in LOSSES:
        raise ValueError(f"kind must be one of {list(LOSSES)}, not {options['kind']!r}.")


def as_operand(values: Matrix, dtype: np.dtype) -> Matrix:
    """What the core can compute with. A matrix in half precision is widened as it is multiplied."""
    if sparse.issparse(values):
        return from_csr(values, dtype)
    if checks.is_bcoo(values):
        return from_traced_bcoo(values, dtype)
    if values is None or values.dtype == dtype:
        return values
    if values.ndim == 2 and values.dtype in (jnp.float16, jnp.bfloat16):
        return values
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def as_labels(y: Matrix) -> Matrix:
    """Labels keep their type. JAX would wrap a huge integer round into a valid class."""
    return y.clip(-1, 2**30) if y.dtype == np.int64 and isinstance(y, np.ndarray) else y


def find_cause(params: Params, batch: Batch, names: list[str] | None) -> None:
    """Raise for whatever is invalid in the input of a result that is not finite."""
    checks.check_finite("x", batch.x if batch.x.ndim == 2 else batch.x[None], names=names)
    if batch.y is not None:
        checks.check_batch(batch, max(params.b.shape[-1], 2))
    if checks.readable(batch.sample_weight):
        checks.check_some_weight(batch.sample_weight.sum())
    if not all(np.isfinite(part).all() for part in params):
        raise ValueError(
            "params holds NaN or infinity, as a fit that failed or diverged leaves it."
        )


def _as_offset(offset: Matrix, shape: tuple[int, ...]) -> Matrix:
    if offset is None:
        return None
    values = checks.as_numbers("offset", offset)
    if values.shape != shape and (*values.shape, 1) != shape:
        raise ValueError(f"offset needs the shape of the logits, {shape}, not {values.shape}.")
    checks.check_finite("offset", values.reshape(-1, shape[-1]))
    return values.reshape(shape)


def _is_sound(result: Matrix) -> bool:
    small = on_host(result) or (checks.readable(result) and result.size < 2**20)
    result = (xp := np if small else jnp).asarray(result)
    return bool((result >= 0 if result.dtype.kind == "i" else xp.isfinite(result)).all())
