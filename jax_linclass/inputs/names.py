"""Data frames are matched by their labels or refused, and never by position in silence."""

import re
import warnings
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from jax_linclass.inputs.frames import Frame, column_names
from jax_linclass.runtime.tracing import has_tracer

POSITION = re.compile(r"(?:column_)?(\d+)")  # as pandas and polars name the columns of an array


class NamedWeights(np.ndarray):
    """`w` (..., d, k), with the names of the columns that it was fitted to.

    Picking among leading axes keeps the names. Anything else may move the features, and drops them.
    """

    names: tuple[str, ...] | None = None

    def __getitem__(self, index: Any) -> Any:
        part = np.asarray(self)[index]
        on_first_axis = isinstance(index, slice) or (
            not isinstance(index, tuple) and np.ndim(index) < 2
        )
        return named(part, self.names) if self.ndim > 2 and on_first_axis else part

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return named, (np.asarray(self), self.names)

    def __deepcopy__(self, memo: Any) -> Any:
        return named(np.array(self), self.names)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def named(w: Any, names: Sequence[str] | None) -> Any:
    if names is None or not isinstance(w, np.ndarray) or _are_positions(names):
        return w
    w = w.view(NamedWeights)
    w.names = tuple(names)
    return w


def in_fitted_order(params: Any, x: Frame, training: bool = False) -> Frame:
    """A frame's columns in the order of the weights. Other input is returned as it is.

    In `training`, it is the frame that gives weights with no names their meaning.
    """
    if (columns := column_names(x)) is None or _are_positions(columns):
        return x
    if (names := getattr(params[0], "names", None)) is None:
        if len(columns) > 1:
            _object_to_unknown_names(params[0], training)
        return x
    if [*names] == columns:
        return x
    if missing := [name for name in names if name not in columns]:
        raise ValueError(
            f"x lacks the column(s) {missing[:10]} of the fit. If they have other names here, "
            "and are in the fit's order, pass x.to_numpy()."
        )
    places = {name: place for place, name in enumerate(columns)}
    if len(places) < len(columns) or len({*names}) < len(names):
        raise ValueError("Columns that share a name cannot be matched to the fit's. Rename them.")
    return x[[x.columns[places[name]] for name in names]]


def _object_to_unknown_names(w: Any, training: bool) -> None:
    message = (
        "x is a data frame, but these parameters do not know the names of their columns, as only "
        "those from fitting a frame do. If its columns are in their order, pass x.to_numpy()."
    )
    if not training:
        raise ValueError(message)
    if has_tracer(w) or np.any(w):
        warnings.warn(message, stacklevel=5)


def _are_positions(names: Sequence[str]) -> bool:
    found = (POSITION.fullmatch(name) for name in names)
    return all(match and int(match[1]) == place for place, match in enumerate(found))


def check_one_order(arguments: Iterable[Any]) -> None:
    """Refuse pandas objects that hold the same labels in different orders.

    Aligning them would be wrong where one of them has been given a fresh index.
    """
    tables = [argument for argument in arguments if hasattr(argument, "iloc")]
    for first, second in combinations(tables, 2):
        pairs = [(first.index, second.index)]
        if first.ndim > second.ndim and first.columns.dtype.kind not in "iu":
            pairs.append((first.columns, second.index))  # such as a penalty for each column
        for one, other in pairs:
            differ = len(one) == len(other) and not one.equals(other)
            if differ and one.isin(other).all() and other.isin(one).all():
                raise ValueError(
                    "Two pandas arguments have the same index labels in different orders. Align "
                    "them, as with y.loc[x.index]. If they already agree by position, pass "
                    "y.to_numpy()."
                )
