"""Posing some fits of the same rows as one batch, and reading their results out of it."""

import numpy as np

from jax_linclass.core import losses
from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Labelled, Rows
from jax_linclass.runtime.arrays import FLOAT32, FLOAT64
from jax_linclass.runtime.trees import item
from jax_linclass.solver.objective import Problem, Theta, admissible, base_rates, pose
from jax_linclass.solver.optimum import narrowed
from jax_linclass.solver.precision import Precision
from jax_linclass.solver.preconditioners.buying import Purchase
from jax_linclass.solver.result import Fit, Status, make_fit
from jax_linclass.solver.rounding import with_rounding
from jax_linclass.solver.shared_passes import descend_together, prove_together
from jax_linclass.solver.side_by_side import newton_side_by_side
from jax_linclass.solver.task import Task
from jax_linclass.solver.totals import add_up


def fit_together(
    task: Task,
    l2: Matrix,
    l1: Matrix,
    start: Params | None,
    lines: Labelled,
    by_newton: bool,
    bought: Purchase | None,
) -> tuple[Fit, Purchase | None]:
    """Any fit that is not CONVERGED is still to be made. `start` is for all, or one for each."""
    data, weight, totals = task.data, np.asarray(lines.weight, FLOAT64), add_up(task.data)
    dtype = FLOAT64 if data.profile.has_float64 else FLOAT32
    if lines.y is None:
        labels = np.asarray(next(data.chunks()).y, float)
        targets = losses.targets(labels, np.zeros((data.k, 1)))[:, None]
    else:
        targets = lines.y[None]
    shares = np.vecdot(losses.class_shares(targets), weight) / weight.sum(axis=-1)
    sound = ((shares > 0) == (totals.class_weight[:, None] > 0)).all(axis=0)
    sound &= weight.min(axis=1) >= 0
    weight = np.where(sound[:, None], weight / weight.mean(axis=1, keepdims=True), 1)
    labelled = Labelled(weight.T, None if lines.y is None else lines.y.T[..., None])

    def posed(dtype: np.dtype) -> tuple[Rows, Problem]:
        problem = pose(totals, task.coordinates, l2, None, task.bias, dtype)
        problem = problem._replace(total_weight=dtype.type(data.n_rows), heaviest=weight.max())
        return task.rows(Precision(dtype), labelled), problem

    rows, problem = posed(dtype)
    theta = np.repeat(base_rates(problem, totals)[:, None], len(weight), axis=1)
    if lines.y is not None and task.bias:
        theta[0, :, -1] = np.nan_to_num(np.log(shares[1] / shares[0]), posinf=0, neginf=0)
    theta = theta if start is None else _started(task, problem, start, theta)

    measures = data.dtype == FLOAT32 or dtype == FLOAT32
    limits = task.tol, task.max_iter
    if by_newton:
        point, proof, n_iter = newton_side_by_side(rows, problem, theta, *limits, measures)
    else:
        n_iter, bought = 0, bought and bought._replace(point=None)
        for precision in task.precisions(penalised=True):
            narrow = (rows, problem) if precision.dtype == dtype else posed(precision.dtype)
            costs, theta = task.costs(precision.dtype), theta.astype(precision.dtype)
            point, bought, n_steps = descend_together(
                *narrow, costs, theta, bought, task.tol, task.max_iter - n_iter
            )
            theta, n_iter = point.theta, n_iter + n_steps
        proof = prove_together(rows, problem, point, measures)

    gap = with_rounding(proof.gap, proof.sensitivity, float(np.finfo(dtype).eps))
    proved = sound & (gap <= task.tol * point.objective) & (dtype >= data.dtype)
    theta = point.theta.swapaxes(0, 1).astype(FLOAT64)
    params = task.coordinates.params(theta, problem.present[:, 0])
    status, steps = np.where(proved, Status.CONVERGED, Status.STALLED), np.full(len(gap), n_iter)
    fits = make_fit(params, point.objective, gap, status, steps, l2, l1, task.bias)
    fits = fits if data.dtype == FLOAT64 else narrowed(fits, theta, problem, proof, task.tol)
    return fits, bought


def _started(task: Task, problem: Problem, start: Params, cold: Theta) -> Theta:
    """A fit that failed leaves NaN, and starts cold."""
    each = [start] if start.b.ndim == 1 else [item(start, i) for i in range(len(start.b))]
    thetas = (task.coordinates.theta(params).astype(cold.dtype) for params in each)
    theta = np.stack([admissible(problem, theta) for theta in thetas], axis=1)
    return np.where(np.isfinite(theta).all(axis=(0, 2), keepdims=True), theta, cold)
