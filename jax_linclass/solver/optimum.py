"""`optimum`: the attempts at a task, with short cuts for rows that NumPy works on."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix, Numbers
from jax_linclass.runtime.arrays import FLOAT32, FLOAT64
from jax_linclass.runtime.meshes import spans_processes
from jax_linclass.solver.attempting import COLD, Outcome, WarmStart, attempted
from jax_linclass.solver.result import ConvergenceError, Fit, SeparationError, Status
from jax_linclass.solver.row_space import in_row_space, suits_row_space
from jax_linclass.solver.task import COLD_STEPS, Task
from jax_linclass.solver.working_sets import on_working_sets, restricted, used_columns, with_zeros

Report = Callable[[Fit], None]

LONG_FIT = 2 * COLD_STEPS
LEAST_SEPARATING_SHARE = 1e-3  # of the largest column's part, for another to be named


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
        return _finished(task, attempted(task, l2, l1, warm, weights, report), weights, report)
    if (columns := used_columns(task, l2, l1)) is not None:
        return _on_columns(task, columns, l2, l1, warm, weights, report)
    if suits_row_space(task, l2, l1, warm):
        warm, n_spent = in_row_space(task, l2, warm, weights, report)
        return attempted(task, l2, l1, warm, weights, report, n_spent, warm.row_space is not None)
    n_steps = max(task.fewest_steps_to_compile(), LONG_FIT)
    if task.screens(l1):
        warm, n_spent = on_working_sets(task, l2, l1, warm, weights, report)
    elif data.entries_per_row is None and n_steps < task.max_iter:
        # A dense fit that outlasts its estimate goes on compiled, if that is any quicker.
        first = attempted(replace(task, max_iter=math.ceil(n_steps)), l2, l1, warm, weights, report)
        if first.fit.status != Status.ITERATION_LIMIT:
            return first
        warm, n_spent = first.warm, int(first.fit.n_iter)
        if task.repays_compiling(min(2 * n_spent, task.max_iter - n_spent)):
            later = WarmStart(warm.params)
            outcome = attempted(task.compiled(), l2, l1, later, weights, report, n_spent)
            fit, _, direction = _finished(task.compiled(), outcome, weights, report)
            return Outcome(fit, warm._replace(params=fit.params), direction)
    return attempted(task, l2, l1, warm, weights, report, n_spent)


def _on_columns(
    task: Task,
    columns: Matrix,
    l2: Matrix,
    l1: Matrix,
    warm: WarmStart,
    weights: Matrix,
    report: Report | None,
) -> Outcome:
    """The other columns are empty, so the proof on these is a proof on all."""
    d, start = task.data.n_features, None
    if warm.params is not None:
        task.request(l2, l1, warm.params, FLOAT32)  # which checks the start
        start = Params(np.asarray(warm.params.w)[columns], warm.params.b)  # type: ignore[arg-type]
    watch = report and (lambda step: report(with_zeros(step, columns, d, l2, l1)))
    fit = optimum(*restricted(task, columns, l2, l1), WarmStart(start), weights, watch).fit
    fit = with_zeros(fit, columns, d, l2, l1)
    return Outcome(fit, warm.staged(task.data, task.widest)._replace(params=fit.params))


def _finished(task: Task, outcome: Outcome, weights: Matrix, report: Report | None) -> Outcome:
    """What needs float64, on a device that has none, is finished on the host."""
    data, (fit, warm, _) = task.data, outcome
    if task.widest == FLOAT64 or data.traced or spans_processes(data.mesh):
        return outcome
    if data.dtype == FLOAT32 and fit.status == Status.CONVERGED:
        return outcome
    start = WarmStart(fit.params if fit.status < Status.SEPARATED else None)
    fit, _, direction = attempted(
        task.on_host(), fit.l2, fit.l1, start, weights, report, int(fit.n_iter)
    )
    return Outcome(fit, warm._replace(params=fit.params), direction)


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
