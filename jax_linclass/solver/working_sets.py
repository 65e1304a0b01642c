"""L1 holds most columns at zero. So only those in use or about to be are fitted, until no other
wants in, as in Blitz (Johnson and Guestrin, 2015). Their number changes, so this needs NumPy."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix
from jax_linclass.solver.attempting import WarmStart, attempted
from jax_linclass.solver.examine import examine
from jax_linclass.solver.planning import FEWEST_SCREENED, on_scipy
from jax_linclass.solver.result import Fit, Status
from jax_linclass.solver.task import Task

FIRST_WORKING_SET, FIRST_WORKING_STEPS = 500, 8
SETTLED_SHARE = 0.02  # of the columns in use; with no more wanting in, the set is solved to the end
NEARLY_ACTIVE = 0.8  # of the L1 penalty, in a column's gradient
MOST_USED_SHARE = 0.7  # of the columns; with more, dropping the rest saves nothing


def used_columns(task: Task, l2: Matrix, l1: Matrix) -> Matrix:
    """If a penalty holds many empty columns at zero, as hashing leaves them, then the others."""
    data = task.data
    if data.n_features < FEWEST_SCREENED or not on_scipy(task.costs(data.dtype)):
        return None
    if not np.all(l2 + l1 > 0):
        return None
    x, used = next(data.chunks()).x, np.zeros(data.n_features, bool)
    used[x.indices] = True
    worth = 0 < used.mean() < MOST_USED_SHARE
    # The search for a bad value must count all columns.
    return np.flatnonzero(used) if worth and np.isfinite(x.data).all() else None


def restricted(task: Task, columns: Matrix, l2: Matrix, l1: Matrix) -> tuple[Task, Matrix, Matrix]:
    """The task and its penalties in some columns."""
    l2, l1 = (np.broadcast_to(penalty, task.data.n_features)[columns] for penalty in (l2, l1))
    return replace(task, data=task.data.restricted(columns)), l2, l1


def with_zeros(fit: Fit, columns: Matrix, n_features: int, l2: Matrix, l1: Matrix) -> Fit:
    """A fit of some columns as one of them all. Leading axes are kept."""
    *leading, _, k = fit.params.w.shape
    w = np.zeros((*leading, n_features, k), fit.params.w.dtype)
    w[..., columns, :] = fit.params.w
    l2, l1 = (np.full((*leading, *penalty.shape), penalty) for penalty in (l2, l1))
    return fit._replace(params=Params(w, fit.params.b), l2=l2, l1=l1)  # type: ignore[arg-type]


@np.errstate(all="ignore")
def on_working_sets(
    task: Task, l2: Matrix, l1: Matrix, warm: WarmStart, weights: Matrix, report: Callable | None
) -> tuple[WarmStart, int]:
    """A start at which the whole problem has only to be proved, and the steps that it took."""
    data, n_spent, n_steps, solved = task.data, 0, FIRST_WORKING_STEPS, False
    l2, l1 = (np.broadcast_to(penalty, data.n_features) for penalty in (l2, l1))
    warm = warm.staged(data, task.widest)

    def widened(fit: Fit) -> Fit:
        return with_zeros(fit, columns, data.n_features, l2, l1)

    while n_spent < task.max_iter:
        _, problem, (theta, _, gradient) = examine(task, l2, l1, warm, weights)
        pull, used = abs(gradient[:, :-1]).max(axis=0) / l1, theta[:, :-1].any(axis=0) | (l1 == 0)
        n_entering = np.sum(pull[~used] > 1)
        if (solved and not n_entering) or used.mean() > 0.5 or not problem.valid:
            break
        wanted = np.argsort(np.where(used, -np.inf, -pull), kind="stable")
        wanted = wanted[: max(2 * used.sum(), FIRST_WORKING_SET)]
        columns = np.union1d(wanted[used[wanted] | (pull[wanted] > NEARLY_ACTIVE)], wanted[:1])
        settled = n_entering <= SETTLED_SHARE * used.sum()
        most = task.max_iter if settled else min(n_spent + n_steps, task.max_iter)
        part = restricted(replace(task, max_iter=most, polishes=False), columns, l2, l1)
        w, b = task.coordinates.params(theta, problem.present[:, 0])
        start = WarmStart(Params(w[columns], b))
        watch = report and (lambda step: report(widened(step)._replace(gap=np.inf)))  # type: ignore[arg-type]
        fit = attempted(*part, start, weights, watch, n_spent).fit
        if fit.status > Status.STALLED or (solved and fit.n_iter == n_spent):
            break
        solved, n_spent = int(fit.status) == Status.CONVERGED, int(fit.n_iter)
        warm, n_steps = warm._replace(params=widened(fit).params), n_steps * 3 // 2
        if fit.status == Status.STALLED:
            break
    return warm, n_spent
