"""Under L2 the optimal weights are a mix of the rows. So where columns far outnumber rows, the fit
is made in an orthonormal basis of those (Hastie and Tibshirani, 2004), where Newton's method is
cheap. The whole problem has then only to be proved."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix
from jax_linclass.runtime.linalg import inverse_root, with_unit_diagonal
from jax_linclass.solver.attempting import WarmStart, attempted
from jax_linclass.solver.gram import PIECE_ENTRIES
from jax_linclass.solver.result import Fit, Status
from jax_linclass.solver.task import Task

# Of `tol`. The proof on all columns takes no Newton step, and so needs a smaller gradient.
TIGHTER = 1e-4


class RowSpace(NamedTuple):
    """The rows of `root @ (x - centre)` are the basis, and `task` has x in it."""

    root: Matrix
    centre: Matrix
    task: Task
    warm: WarmStart = WarmStart()


def suits_row_space(task: Task, l2: Matrix, l1: Matrix, warm: WarmStart) -> bool:
    """A start that the user gave is kept as it is."""
    own_start = warm.params is None or warm.row_space is not None
    return task.is_wide and own_start and not l1.any() and 0 < l2.min() == l2.max()


@np.errstate(all="ignore")
def in_row_space(
    task: Task, l2: Matrix, warm: WarmStart, weights: Matrix, report: Callable | None
) -> tuple[WarmStart, int]:
    """A start at or near the optimum, and the steps that it took."""
    x, space = np.asarray(next(task.data.chunks()).x), warm.row_space or _row_space(task)
    if space is None:
        return warm, 0
    root, centre, narrow, start = space

    def widened(params: Params) -> Params:
        mix = root.T @ params.w
        w: Matrix = np.concatenate([piece.T @ mix for piece in _pieces(x, centre)])
        return Params(w, params.b - centre @ w)

    def watch(step: Fit) -> None:
        assert report is not None
        report(step._replace(params=widened(step.params), gap=np.inf))  # type: ignore[arg-type]

    start = start._replace(keeps_curvature=warm.keeps_curvature)
    start = start._replace(params=None) if warm.params is None else start
    fit, later, _ = attempted(
        narrow, *narrow.penalties(l2.max(), 0), start, weights, report and watch
    )
    if fit.status > Status.STALLED:
        return warm, 0
    space = space._replace(warm=later)
    return warm._replace(params=widened(fit.params), row_space=space), int(fit.n_iter)


def _row_space(task: Task) -> RowSpace | None:
    """None if the products of the rows are not finite."""
    x = np.asarray(next(task.data.chunks()).x)
    centre = x.mean(axis=0, dtype=np.float64) * task.bias
    kernel: Matrix = sum(piece @ piece.T for piece in _pieces(x, centre))
    if not np.isfinite(kernel).all():
        return None
    unit = np.nan_to_num(np.diagonal(kernel) ** -0.5, posinf=0)
    root = inverse_root(with_unit_diagonal(kernel, unit))[0] * unit
    data = task.data.with_x(kernel @ root.T, np.zeros(len(x)))
    return RowSpace(root, centre, replace(task, data=data, tol=TIGHTER * task.tol, polishes=False))


def _pieces(x: Matrix, centre: Matrix) -> Iterator[Matrix]:
    """Some centred columns at a time, in float64."""
    size = PIECE_ENTRIES // len(x)
    return (x[:, j : j + size] - centre[j : j + size] for j in range(0, len(centre), size))
