"""The same problem in fewer columns, for rows that NumPy holds."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix
from jax_linclass.runtime.arrays import FLOAT64
from jax_linclass.solver.hessian import MAX_ORDER
from jax_linclass.solver.task import Task

WIDE = 1.3  # columns for each row
MOST_USED_SHARE = 0.7  # of the columns; with more, dropping the rest saves nothing
QR_ROUNDINGS = 8
QR_PANEL = 32


class AllColumns(NamedTuple):
    """No reduction."""

    task: Task

    def penalties(self, l2: Matrix, l1: Matrix) -> tuple[Matrix, Matrix]:
        return l2, l1

    def of(self, params: Params) -> Params:
        return params

    def widened(self, params: Params, objective: Matrix, gap: Matrix, l2: Matrix) -> tuple:
        """The parameters for the original columns, and their gap."""
        return params, gap


class UsedColumns(NamedTuple):
    """A penalty holds the weights of empty columns at zero, and hashing leaves many."""

    task: Task
    used: Matrix  # (d,), boolean

    def penalties(self, l2: Matrix, l1: Matrix) -> tuple[Matrix, Matrix]:
        return l2[self.used] if l2.ndim else l2, l1[self.used] if l1.ndim else l1

    def of(self, params: Params) -> Params:
        return Params(params.w[self.used], params.b)

    def widened(self, params: Params, objective: Matrix, gap: Matrix, l2: Matrix) -> tuple:
        w: Matrix = np.zeros((len(self.used), len(params.b)))
        w[self.used] = params.w
        return Params(w, params.b), gap


class RowSpace(NamedTuple):
    """Under one L2 penalty the optimal weights are a mix of the rows. So where columns outnumber
    rows, the fit is made in an orthonormal basis of those (Hastie and Tibshirani, 2004)."""

    task: Task
    centre: Matrix
    reflectors: tuple[Matrix, Matrix]  # the basis, as LAPACK's QR leaves it
    error: float  # how far rounding may have moved a row

    def penalties(self, l2: Matrix, l1: Matrix) -> tuple[Matrix, Matrix]:
        return l2.max(), l1.max()

    def of(self, params: Params) -> Params:
        w = lapack.dgemqrt(*self.reflectors, params.w, trans="T")[0]
        return Params(w[: self.task.data.n_features], params.b + self.centre @ params.w)

    def widened(self, params: Params, objective: Matrix, gap: Matrix, l2: Matrix) -> tuple:
        w: Matrix = np.zeros((len(self.centre), len(params.b)), order="F")
        w[: len(params.w)] = params.w
        w = np.ascontiguousarray(lapack.dgemqrt(*self.reflectors, w, overwrite_c=True)[0])
        # The gradient is off by the rows' error times their residuals, which the loss bounds.
        slope = self.error * min(2 * objective, 2)
        gap = (gap**0.5 + slope / (2 * l2.max()) ** 0.5) ** 2 + 2 * slope * np.linalg.norm(w)
        return Params(w, params.b - self.centre @ w), gap


Reduction = AllColumns | UsedColumns | RowSpace


def reduction_of(task: Task, l2: Matrix, l1: Matrix) -> Reduction:
    data = task.data
    if not data.on_numpy or data.streamed:
        return AllColumns(task)
    find: Callable[[Task], Reduction | None]
    if data.entries_per_row is not None:
        find, applies = _used_columns, bool(np.all(l2 + l1 > 0))
    else:
        wide = data.n_features > WIDE * data.n_rows and data.n_rows < MAX_ORDER
        find, applies = _row_space, wide and not l1.any() and 0 < l2.min() == l2.max()
    if applies and find not in task.cache:
        task.cache[find] = find(task)
    return (applies and task.cache[find]) or AllColumns(task)


def _used_columns(task: Task) -> UsedColumns | None:
    x, used = next(task.data.chunks()).x, np.zeros(task.data.n_features, bool)
    used[x.indices] = True
    # The search for a bad value must count all columns.
    if not (0 < used.sum() < MOST_USED_SHARE * len(used) and np.isfinite(x.data).all()):
        return None
    data = task.data.with_x(x[:, np.flatnonzero(used)], task.data.shift[used])
    return UsedColumns(replace(task, data=data), used)


def _row_space(task: Task) -> RowSpace | None:
    x = np.asarray(next(task.data.chunks()).x)
    centre = x.mean(axis=0, dtype=FLOAT64) * task.bias
    rows = np.subtract(x, centre, order="C")
    factored, panels, _ = lapack.dgeqrt(min(QR_PANEL, len(x)), rows.T, overwrite_a=True)
    narrow = np.triu(factored[: len(x)]).T
    longest = np.linalg.norm(narrow, axis=1).max() + np.linalg.norm(centre)
    if not longest < 1e150:
        return None
    data = task.data.with_x(narrow, np.zeros(len(x)))
    error = QR_ROUNDINGS * np.finfo(FLOAT64).eps * longest
    return RowSpace(replace(task, data=data), centre, (factored, panels), error)
