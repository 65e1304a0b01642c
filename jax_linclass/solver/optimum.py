"""`optimum`: the attempts at a task, with two short cuts for rows that NumPy works on."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix, Numbers
from jax_linclass.solver.attempting import COLD, Outcome, WarmStart, attempted, running
from jax_linclass.solver.planning import FEWEST_SCREENED
from jax_linclass.solver.problem import evaluate, starting_point
from jax_linclass.solver.result import ConvergenceError, Fit, SeparationError, Status
from jax_linclass.solver.task import Task

Report = Callable[[Fit], None]

LEAST_SEPARATING_SHARE = 1e-3  # of the largest column's part, for another to be named
FIRST_WORKING_SET, FIRST_WORKING_STEPS = 500, 8
SETTLED_SHARE = 0.02  # of the columns in use; with no more wanting in, the set is solved to the end
NEARLY_ACTIVE = 0.8  # of the L1 penalty, in a column's gradient


def optimum(
    task: Task,
    l2: Numbers,
    l1: Numbers,
    warm: WarmStart = COLD,
    weights: Matrix = None,
    report: Report | None = None,
) -> Outcome:
    """The fit and its status. `weights` replace the data's own, and `report` sees each step."""
    data, (l2, l1), n_spent = task.data, task.penalties(l2, l1), 0
    if not data.at_once:
        return attempted(task, l2, l1, warm, weights, report)
    screens = data.n_features >= FEWEST_SCREENED and not data.streamed and np.mean(l1 > 0) > 0.5
    if screens:
        warm, n_spent = _on_working_sets(task, l2, l1, warm, weights, report)
    elif (n_steps := task.fewest_steps_to_compile()) < task.max_iter:
        # A fit that outlasts its estimate goes on compiled, if that is any quicker.
        first = attempted(replace(task, max_iter=math.ceil(n_steps)), l2, l1, warm, weights, report)
        if first.fit.status != Status.ITERATION_LIMIT:
            return first
        warm, n_spent = first.warm, int(first.fit.n_iter)
        if task.repays_compiling(min(2 * n_spent, task.max_iter - n_spent)):
            later = WarmStart(warm.params)
            fit, _, direction = attempted(task.compiled(), l2, l1, later, weights, report, n_spent)
            return Outcome(fit, warm._replace(params=fit.params), direction)
    return attempted(task, l2, l1, warm, weights, report, n_spent)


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


def _on_working_sets(
    task: Task, l2: Matrix, l1: Matrix, warm: WarmStart, weights: Matrix, report: Report | None
) -> tuple[WarmStart, int]:
    """A start at which the whole problem has only to be proved, and the steps that it took.

    L1 holds most columns at zero. So only those in use or about to be are fitted, until no other
    wants in, as in Blitz (Johnson and Guestrin, 2015).
    """
    data, n_spent, n_steps, solved = task.data, 0, FIRST_WORKING_STEPS, False
    l2, l1 = (np.broadcast_to(penalty, data.n_features) for penalty in (l2, l1))
    warm = warm.staged(data, task.widest)
    rows, request = data.reweighted(warm.rows, weights), task.request(l2, l1, None, task.widest)
    with running(data, rows, task.widest):
        problem = request.problem(rows)

    def widened(fit: Fit) -> Fit:
        w = np.zeros((data.n_features, len(fit.params.b)), fit.params.w.dtype)
        w[columns] = fit.params.w
        return fit._replace(params=Params(w, fit.params.b), l2=l2, l1=l1)  # type: ignore[arg-type]

    while problem.valid and n_spent < task.max_iter:
        with running(data, rows, task.widest):
            theta = starting_point(problem, task.request(l2, l1, warm.params, task.widest).guess)
            pull = abs(evaluate(rows, problem, theta).gradient[:, :-1]).max(axis=0) / l1
        used = theta[:, :-1].any(axis=0) | (l1 == 0)
        n_entering = np.sum(pull[~used] > 1)
        settled = n_entering <= SETTLED_SHARE * used.sum()
        if (solved and not n_entering) or used.mean() > 0.5:
            break
        wanted = np.argsort(np.where(used, -np.inf, -pull), kind="stable")
        wanted = wanted[: max(2 * used.sum(), FIRST_WORKING_SET)]
        columns = np.union1d(wanted[used[wanted] | (pull[wanted] > NEARLY_ACTIVE)], wanted[:1])
        most = task.max_iter if settled else min(n_spent + n_steps, task.max_iter)
        part = replace(task, data=data.restricted(columns), max_iter=most, polishes=False)
        w, b = task.coordinates.params(theta, problem.present[:, 0])
        start = WarmStart(Params(w[columns], b))
        watch = report and (lambda step: report(widened(step)._replace(gap=np.inf)))  # type: ignore[arg-type]
        fit = attempted(part, l2[columns], l1[columns], start, weights, watch, n_spent).fit
        if fit.status > Status.STALLED or (solved and fit.n_iter == n_spent):
            break
        solved, n_spent, n_steps = (
            int(fit.status) == Status.CONVERGED,
            int(fit.n_iter),
            n_steps * 3 // 2,
        )
        warm = warm._replace(params=widened(fit).params)
        if fit.status == Status.STALLED:
            break
    return warm, n_spent
