"""pandas and polars data frames as arrays, known by their methods so that neither is imported."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

Frame: TypeAlias = Any  # or a column of one

CODED_TYPES = ("categor", "enum", "dictionary")
FEWEST_STEPS = 2**24  # of float64 across a column of integers, or rounding would blur them


def column_names(x: Frame) -> list[str] | None:
    is_frame = hasattr(x, "columns") and hasattr(x, "dtypes")
    return [*map(str, x.columns)] if is_frame else None


def describe_column(names: list[str] | None, column: int) -> str:
    return str(column) if names is None else repr(names[column])


def frame_values(frame: Frame) -> np.ndarray:
    """With NaN for whatever is missing."""
    types = set(frame.dtypes)
    if len(types) < 2 and all(isinstance(t, np.dtype) and t.kind == "f" for t in types):
        return np.asarray(frame)
    return np.array([_column_values(column) for column in _series(frame)]).T


def _series(frame: Frame) -> Iterable:
    return frame.iter_columns() if hasattr(frame, "iter_columns") else (s for _, s in frame.items())


def _column_values(column: Frame) -> np.ndarray:
    name = repr(str(column.name))
    if str(column.dtype).lower().startswith(CODED_TYPES):
        raise ValueError(
            f"Column {name} is categorical, and would be fitted as a slope. Make dummies of it, "
            "as pandas.get_dummies does, or convert it to numbers if a slope is meant."
        )
    values = np.asarray(column)
    try:
        if values.dtype == object:
            missing = column.isna() if hasattr(column, "isna") else column.is_null()
            values = np.where(np.asarray(missing), np.nan, values).astype(np.float64)
    except (TypeError, ValueError):
        pass
    if values.dtype.kind not in "biuf" or values.ndim != 1:
        raise ValueError(f"Column {name} must hold real numbers, not {column.dtype}. Encode it.")
    check_integers(values[:, None], [str(column.name)])
    return values


def check_large_integers(x: Frame) -> None:
    """For an array or a frame that another library is about to convert."""
    if isinstance(x, np.ndarray):
        check_integers(x)
    elif column_names(x) is not None:
        for column in _series(x):
            check_integers(np.asarray(column)[:, None], [str(column.name)])


def check_integers(x: np.ndarray, names: list[str] | None = None) -> None:
    """Past 2**53, float64 skips integers. That matters if a column's values lie close together."""
    if x.dtype.kind not in "iu" or x.dtype.itemsize < 8 or x.ndim != 2 or not x.size:
        return
    if max(-int(x.min()), int(x.max())) <= 2**53:
        return
    for column, (low, high) in enumerate(zip(x.min(axis=0).tolist(), x.max(axis=0).tolist())):
        step = np.spacing(float(max(-low, high)))
        if step > 1 and 0 < high - low < FEWEST_STEPS * step:
            raise ValueError(
                f"The integers in column {describe_column(names, column)} of x are too large for "
                f"float64 to tell apart. Subtract {low} from them."
            )
