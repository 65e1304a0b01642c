"""`optimum`: a task's `Fit` under some penalties, by the eager loop or the traced one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jax_linclass.core.arrays import Array
from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix, Numbers
from jax_linclass.runtime.arrays import FLOAT32, FLOAT64
from jax_linclass.solver.eager import Solution
from jax_linclass.solver.gap import Proof
from jax_linclass.solver.objective import Problem
from jax_linclass.solver.reductions import AllColumns, Reduction, reduction_of
from jax_linclass.solver.result import ConvergenceError, Fit, SeparationError, Status, make_fit
from jax_linclass.solver.rounding import with_rounding
from jax_linclass.solver.solve import Start, solve
from jax_linclass.solver.task import Task
from jax_linclass.solver.traced.fit import traced_fit

Report = Callable[[Fit], None]

COLD = Start()
LEAST_SEPARATING_SHARE = 1e-3  # of the largest column's part, for another to be named
MOST_FLOAT32_LOGIT = 100  # that one weight may contribute, if it is to be rounded


class Outcome(NamedTuple):
    fit: Fit
    warm: Start  # for a similar fit
    direction: Float[Array, " d"] | None = None  # each column's part in separating the classes


def optimum(
    task: Task,
    l2: Numbers,
    l1: Numbers,
    start: Start = COLD,
    weights: Matrix = None,
    report: Report | None = None,
) -> Outcome:
    """The fit and its status. `weights` replace the data's own, and `report` sees each step."""
    l2, l1 = task.penalties(l2, l1)
    start = start if start.params is None else start._replace(params=task.checked(start.params))
    if task.data.traced:
        fit = traced_fit(task, l2, l1, start.params, weights)
        return Outcome(fit, Start(fit.params))
    with task.working():
        outcome = _eager_fit(task, reduction_of(task, l2, l1), l2, l1, start, weights, report)
        fit = outcome.fit
        if fit.status == Status.CONVERGED and fit.gap > task.tol * fit.objective:
            # Rounding in the reduction has undone the proof.
            start = Start(fit.params, None, int(fit.n_iter))
            outcome = _eager_fit(task, AllColumns(task), l2, l1, start, weights, report)
            return outcome._replace(warm=Start(outcome.fit.params))
    return outcome


def _eager_fit(
    original: Task,
    reduction: Reduction,
    l2: Matrix,
    l1: Matrix,
    start: Start,
    weights: Matrix,
    report: Report | None,
) -> Outcome:
    task = reduction.task

    def as_fit(solution: Solution, problem: Problem) -> Fit:
        (theta, objective, *_), proof, status, n_iter, _ = solution
        params = task.coordinates.params(theta.astype(FLOAT64), problem.present[:, 0])
        params, gap = reduction.widened(params, objective, proof.gap, l2)
        return make_fit(params, objective, gap, status, n_iter, l2, l1, task.bias)

    watch = None if report is None else lambda *step: report(as_fit(*step))
    start = start if start.params is None else start._replace(params=reduction.of(start.params))
    penalties = reduction.penalties(l2, l1)
    solution, problem, weighted, direction = solve(task, *penalties, weights, start, watch)
    fit = as_fit(solution, problem)
    if report is not None:
        report(fit)
    if original.data.dtype == FLOAT32:
        fit = narrowed(fit, solution.point.theta, problem, solution.proof, task.tol)
    direction = None if direction is None else abs(direction).max(axis=0)[:-1]
    return Outcome(fit, Start(fit.params, solution.method, 0, weighted), direction)


def narrowed(fit: Fit, theta: Matrix, problem: Problem, proof: Proof, tol: float) -> Fit:
    """float32 parameters for float32 data, unless that would move logits or undo the proof."""
    gap = with_rounding(fit.gap, proof.sensitivity, float(np.finfo(FLOAT32).eps))
    unproved = (fit.status == Status.CONVERGED) & (gap > tol * fit.objective)
    large = abs(theta[..., :-1]) * (2 + problem.shift[:-1]) > MOST_FLOAT32_LOGIT
    size, kind = abs(fit.params.w), np.finfo(FLOAT32)
    out_of_range = (size > kind.max) | ((size > 0) & (size < kind.tiny))
    if unproved.any() or large.any() or out_of_range.any():
        return fit
    return fit._replace(params=Params(*(a.astype(FLOAT32) for a in fit.params)), gap=gap)


def proved(task: Task, outcome: Outcome) -> Fit:
    """The fit, or outside a trace the error that says why it is not the optimum."""
    fit, _, direction = outcome
    if task.data.traced or fit.status == Status.CONVERGED:
        return fit
    if fit.status == Status.INVALID_INPUT:
        task.data.find_bad_value()
    if fit.status == Status.SEPARATED and direction is not None:
        order = np.argsort(-direction, kind="stable")
        named = direction[order] > LEAST_SEPARATING_SHARE * direction.max()
        raise SeparationError(order[named].tolist(), task.data.names)
    if fit.status > Status.SEPARATED:
        raise ValueError(Status(int(fit.status)).message)
    raise ConvergenceError(fit)
