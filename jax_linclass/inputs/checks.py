"""Checks on input. Shapes are always checked, and values whenever they are concrete."""

import sys

import jax
import numpy as np
from scipy import sparse

from jax_linclass.core.model import Params
from jax_linclass.inputs import frames
from jax_linclass.inputs.batch import Batch, Matrix
from jax_linclass.inputs.hints import check_is_params
from jax_linclass.inputs.names import check_one_order, in_fitted_order
from jax_linclass.runtime.tracing import has_tracer

MAX_CLASSES = 100_000
LABEL_SUM_TOLERANCE = 0.015  # soft labels are often rounded, as in (0.33, 0.33, 0.33)


def is_bcoo(x: object) -> bool:
    # Whoever holds one has imported the module already, and it is slow to import.
    module = sys.modules.get("jax.experimental.sparse")
    return module is not None and isinstance(x, module.BCOO | module.BCSR)


def as_numbers(name: str, values: Matrix) -> Matrix:
    """A NumPy or JAX array of real numbers, without a copy where there is one already."""
    if isinstance(values, list | tuple) and has_tracer(values):
        return jax.numpy.asarray(values)
    if not isinstance(values, jax.Array):
        if np.ma.is_masked(values):
            raise ValueError(f"{name} has masked entries. Fill them in or drop their rows.")
        if frames.column_names(values) is not None:
            values = frames.frame_values(values)
        elif hasattr(values, "isna") and values.isna().any():  # pandas' NA is not a number
            values = np.where(values.isna(), np.nan, np.asarray(values, object))
        # A new view: JAX remembers having narrowed an array, and would do so again under x64.
        values = np.asarray(values.toarray() if sparse.issparse(values) else values).view()
        if values.dtype == object:
            try:
                values = values.astype(np.float64)
            except (TypeError, ValueError) as error:
                raise ValueError(f"{name} must hold numbers only: {error}") from None
    if values.dtype.kind not in "biuf" and values.dtype != jax.numpy.bfloat16:
        raise ValueError(
            f"{name} must hold real numbers, not {values.dtype}. Encode it, or for labels of any "
            "type use jax_linclass.estimator."
        )
    return values


def as_matrix(x: Matrix) -> Matrix:
    """A dense array, a canonical SciPy CSR matrix, or a BCOO matrix that is being traced."""
    if is_bcoo(x):
        x = x.to_bcoo() if hasattr(x, "to_bcoo") else x
        if x.n_batch or x.n_dense or x.ndim != 2:
            raise ValueError("A BCOO x must have two sparse axes: call x.update_layout first.")
        if has_tracer(x):
            return x
        values, (rows, columns) = np.asarray(x.data), np.asarray(x.indices).T
        real = (rows < x.shape[0]) & (columns < x.shape[1])  # the rest is BCOO's padding
        x = sparse.coo_array((values[real], (rows[real], columns[real])), shape=x.shape)
    if not sparse.issparse(x) or not x.shape[-1]:
        x = as_numbers("x", x)
        if isinstance(x, np.ndarray) and not isinstance(x, np.memmap):
            frames.check_integers(x)
        return x
    x = sparse.csr_array(x)
    as_numbers("x", x.data)
    if x.nnz and not 0 <= x.indices.min() <= x.indices.max() < x.shape[-1]:
        raise ValueError(f"x holds a column index outside its shape, {x.shape}.")
    if not x.has_canonical_format:
        x = x.copy()
        x.sum_duplicates()
    return x


def float_dtype(x: Matrix) -> np.dtype:
    """The narrower of float32 and float64 that holds every value of x's type."""
    narrow = x.dtype.itemsize <= 2 or x.dtype == np.float32
    return np.dtype(np.float32 if narrow else np.float64)


def check_two_axes(x: Matrix) -> None:
    if x.ndim != 2:
        fix = "One feature is x[:, None]."
        if x.ndim > 2:
            fix = (
                "For a model of each layer, loop as in [lc.fit(layer, y, l2) for layer in x], or "
                "use jax.vmap(lambda layer: lc.fit(layer, y, l2))(x). If a row is a picture or a "
                "sequence, flatten it with x.reshape(len(x), -1)."
            )
        raise ValueError(f"x must have shape (rows, features), not {x.shape}. {fix}")


def as_batch(x: Matrix, y: Matrix, sample_weight: Matrix = None, offset: Matrix = None) -> Batch:
    """Arrays whose shapes agree."""
    check_one_order((x, y, sample_weight, offset))
    x, y = as_matrix(x), as_numbers("y", y)
    check_two_axes(x)
    if not (n := x.shape[0]):
        raise ValueError(f"x is empty, with shape {x.shape}. Pass at least one row.")
    if y.ndim not in (1, 2) or y.shape[0] != n or y.size == 0:
        raise ValueError(f"x has {n} rows, so y needs shape ({n},) or ({n}, K), not {y.shape}.")
    if y.shape == (n, 1):
        y = y[:, 0]
    if sample_weight is not None:
        sample_weight = as_numbers("sample_weight", sample_weight)
        if sample_weight.shape != (n,):
            raise ValueError(
                f"x has {n} rows, so sample_weight needs shape ({n},), not {sample_weight.shape}."
            )
    if offset is not None:
        offset = as_numbers("offset", offset)
        if offset.ndim not in (1, 2) or offset.shape[0] != n:
            raise ValueError(f"x has {n} rows, so offset needs shape ({n}, k), not {offset.shape}.")
        offset = offset.reshape(n, -1)
    return Batch(x, y, sample_weight, offset)


def readable(values: Matrix) -> bool:
    """Whether this process can look at all the values."""
    if values is None or has_tracer(values):
        return False
    return getattr(values, "is_fully_addressable", True)


def check_finite(
    name: str, values: Matrix, first_row: int = 0, names: list[str] | None = None
) -> None:
    """Name the first NaN or infinity, by row and column."""
    if not readable(values):
        return
    if sparse.issparse(values):
        bad = np.flatnonzero(~np.isfinite(values.data))[:1]
        rows = np.searchsorted(values.indptr, bad, side="right") - 1
        places, found = np.c_[rows, values.indices[bad]], values.data[bad]
    else:
        values = np.asarray(values)
        finite = np.isfinite(values)
        if finite.all():
            return
        places = np.array([np.unravel_index(np.argmin(finite), values.shape)])
        found = values[tuple(places.T)]
    if len(places):
        row, *column = places[0]
        where = f"row {first_row + row}" + (
            f", column {frames.describe_column(names, column[0])}" if column else ""
        )
        what = "NaN" if np.isnan(found[0]) else "infinity"
        raise ValueError(f"{name} has {what} at {where}. Replace the value or drop the row.")


def check_weights(weights: Matrix, first_row: int = 0) -> None:
    if not readable(weights):
        return
    weights = np.asarray(weights)
    check_finite("sample_weight", weights, first_row)
    if weights.min() < 0:
        row = np.argmax(weights < 0)
        raise ValueError(
            f"sample_weight is negative ({weights[row]:g}) at row {first_row + row}. "
            "Weights must be zero or more."
        )


def check_some_weight(total: Matrix) -> None:
    if total == 0:
        raise ValueError("sample_weight is zero in every row. Give some rows a positive weight.")


def check_labels(y: Matrix, n_classes: int | None, first_row: int = 0) -> int:
    """Check the labels, and return the number of classes, counted here if it is not given."""
    if n_classes is not None and not 2 <= n_classes <= MAX_CLASSES:
        raise ValueError(f"n_classes is {n_classes}, but must be from 2 to {MAX_CLASSES:,}.")
    if y.ndim == 2:
        if n_classes not in (None, y.shape[1]):
            raise ValueError(f"y has {y.shape[1]} columns, but there are {n_classes} classes.")
        if readable(y):
            _check_shares(np.asarray(y), first_row)
        return y.shape[1]
    if readable(y):
        return _check_indices(np.asarray(y), n_classes, first_row)
    if n_classes is None:
        raise ValueError("Pass n_classes: the labels cannot be counted under jit or vmap.")
    return n_classes


def _check_shares(y: np.ndarray, first_row: int) -> None:
    bad = (y.min(axis=1) < 0) | ~(np.abs(y.sum(axis=1, dtype=float) - 1) <= LABEL_SUM_TOLERANCE)
    if bad.any():
        row = bad.argmax()
        raise ValueError(
            f"Each row of one-hot or soft labels must be non-negative and sum to 1, but row "
            f"{first_row + row} of y is {y[row]}. If a row can have several labels or none, use "
            "fit_multilabel, or multilabel=True in path and cross_validate."
        )


def _check_indices(y: np.ndarray, n_classes: int | None, first_row: int) -> int:
    is_float = y.dtype.kind not in "biu"
    if is_float:
        check_finite("y", y, first_row)
    low, high = float(y.min()), float(y.max())
    limit = n_classes or MAX_CLASSES
    if low < 0 or high > limit - 1:
        row = y.argmin() if low < 0 else y.argmax()
        raise ValueError(
            f"y has the label {y[row]} at row {first_row + row}, outside 0..{n_classes or 'K'}-1"
            f"{'' if n_classes else f', where K is at most {MAX_CLASSES:,}'}. Number the classes "
            "from 0, as np.unique(y, return_inverse=True)[1] does."
        )
    n_classes = n_classes or max(int(np.ceil(high)) + 1, 2)
    if is_float and n_classes > 2 and (fractions := y != np.round(y)).any():
        row = fractions.argmax()
        raise ValueError(
            f"y has the label {y[row]} at row {first_row + row}. Labels are whole class indices, "
            "or probabilities in [0, 1] for two classes, or an (n, K) array of shares."
        )
    return n_classes


def as_label_matrix(y: Matrix, n: int) -> Matrix:
    """(n, L) in [0, 1] or NaN, and by columns if it is sparse."""
    y = sparse.csc_array(y) if sparse.issparse(y) else as_numbers("y", y)
    if y.ndim != 2 or y.shape[0] != n or not y.shape[1]:
        raise ValueError(
            f"x has {n} rows, so y needs shape ({n}, L), not {y.shape}. For one label use fit."
        )
    if has_tracer(y):
        return y
    values = y.data if sparse.issparse(y) else (y := np.asarray(y))
    if values.size and (np.fmin.reduce(values, None) < 0 or np.fmax.reduce(values, None) > 1):
        row, column = (places[0] for places in ((y < 0) + (y > 1)).nonzero())
        raise ValueError(
            f"y has {y[row, column]} at row {row}, column {column}. A label is 0, 1, a "
            "probability, or NaN where it is not known."
        )
    return y


def classes_used(y: Matrix, n_classes: int) -> np.ndarray:
    """Which of the class indices occur, (K,). Shares name every class."""
    if y.ndim == 2 or n_classes == 2:
        return np.ones(n_classes, bool)
    return np.bincount(np.asarray(y).astype(np.intp), minlength=n_classes) > 0


def check_no_class_skipped(used: np.ndarray) -> None:
    """Labels 1 and 2 would make three classes, whose coefficients are half those of two."""
    if 1 < used.sum() < len(used):
        raise ValueError(
            f"y has labels up to {len(used) - 1}, but no row of class {used.argmin()}. Number the "
            "classes from 0, as np.unique(y, return_inverse=True)[1] does, or pass "
            f"n_classes={len(used)} if a class really has no rows."
        )


def check_batch(batch: Batch, n_classes: int | None, first_row: int = 0) -> int:
    """Check all but x, which is searched only once a result shows that it holds a bad value."""
    check_weights(batch.sample_weight, first_row)
    check_finite("offset", batch.offset, first_row)
    return check_labels(batch.y, n_classes, first_row)


def as_params(params: Params, n_features: int | None = None, many: bool = False) -> Params:
    """`many` allows leading axes."""
    check_is_params(params)
    w, b = (as_numbers(name, part) for name, part in zip("wb", params, strict=True))
    if w.ndim < 2 or b.shape != (*w.shape[:-2], w.shape[-1]):
        fix = " With two classes k is 1: pass w[:, None] and [b]." * (w.ndim < 2 or not b.ndim)
        fix += " Pass w.T, with a column for each class." * (w.ndim == 2 and b.shape == w.shape[:1])
        raise ValueError(f"params needs w (d, k) and b (k,), not {w.shape} and {b.shape}.{fix}")
    if w.ndim > 2 and not many:
        raise ValueError(f"params holds {w.shape[:-2]} models. Pick one, or use jax.vmap.")
    if n_features not in (None, w.shape[-2]):
        fix = " One feature is x[:, None]." * (w.shape[-2] == 1)
        raise ValueError(f"x has {n_features} features, but the model has {w.shape[-2]}.{fix}")
    return Params(w, b)


def matched(params: Params, x: Matrix, training: bool = False) -> Matrix:
    """x with its columns in the order of the weights, if it is a frame."""
    if frames.column_names(x) is None:
        return x
    as_params(params, many=True)
    return in_fitted_order(params, x, training)


def as_penalty(name: str, penalty: Matrix, n_features: int) -> Matrix:
    """A non-negative number, or one for each feature."""
    penalty = as_numbers(name, penalty)
    if penalty.shape not in ((), (n_features,)):
        raise ValueError(
            f"{name} must be a number or have shape ({n_features},), not {penalty.shape}. "
            "For a grid of penalties use path, which also takes multilabel=True."
        )
    if has_tracer(penalty):
        return penalty
    penalty = np.asarray(penalty, np.float64)
    if not (np.isfinite(penalty) & (penalty >= 0)).all():
        raise ValueError(f"{name} must be finite and not negative, but is {penalty}.")
    return penalty
