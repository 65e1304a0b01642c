"""Attempts at a task, each more careful than the last, until one ends in a proof."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Rows
from jax_linclass.rows.dataset import Dataset
from jax_linclass.rows.resident import Resident
from jax_linclass.runtime.arrays import FLOAT32, FLOAT64
from jax_linclass.runtime.compiling import compiled, quiet_blas
from jax_linclass.runtime.tracing import exact_arithmetic, to_host, widest_float
from jax_linclass.solver import solve
from jax_linclass.solver.attempts import Attempt, Ladder
from jax_linclass.solver.curvature.exact import exact_seconds
from jax_linclass.solver.plan import Measured, Plan
from jax_linclass.solver.planning import careful_plan
from jax_linclass.solver.result import Fit, Status
from jax_linclass.solver.solve import Diagnosis, Request, Solution
from jax_linclass.solver.task import Task

if TYPE_CHECKING:
    from jax_linclass.solver.row_space import RowSpace

TINY_WORK = 50_000  # padded rows times parameters, below which compiling is all the cost


class WarmStart(NamedTuple):
    """What one fit can hand to the next fit of the same task."""

    params: Params | None = None
    keeps_curvature: bool = False
    rows: Rows | None = None
    dtype: np.dtype | None = None  # of the rows
    curvature: tuple[Plan, Measured] | None = None
    row_space: "RowSpace | None" = None

    def staged(self, data: Dataset, dtype: np.dtype) -> "WarmStart":
        """With the rows in this precision. Only one is kept at a time."""
        if self.rows is not None and self.dtype == dtype:
            return self
        return self._replace(rows=data.rows(dtype), dtype=dtype, curvature=None)


COLD = WarmStart()


class Outcome(NamedTuple):
    fit: Fit
    warm: WarmStart
    direction: Float[Array, " d"] | None = None  # each column's part in separating the classes


def attempted(
    task: Task,
    l2: Matrix,
    l1: Matrix,
    warm: WarmStart,
    weights: Matrix,
    report: Callable[[Fit], None] | None,
    n_iter: int = 0,
    solved: bool = False,
) -> Outcome:
    """As `optimum`, for checked penalties, and after `n_iter` steps that were taken elsewhere.

    If those should have `solved` it, the proof is tried before any step.
    """
    data = task.data
    if data.traced:
        return _traced_optimum(task, l2, l1, warm, weights)
    request = task.request(l2, l1, warm.params, task.widest if solved else task.precision(l2, l1))
    if warm.params is None and warm.rows is None and task.starts_in_float32(request.plan):
        request = task.request(l2, l1, None, FLOAT32)
    ladder = _ladder(task, request, l2, l1)
    attempt: Attempt | None = Attempt(request.plan, request.guess.dtype, patient=False)
    attempt = ladder.precise._replace(descends=False) if solved else attempt
    diagnosis = Diagnosis()

    def watch(step: Solution) -> None:
        assert report is not None
        report(task.result(step._replace(n_iter=step.n_iter + n_iter), l2, l1))

    while attempt is not None:
        if attempt.dtype != request.guess.dtype:
            guess = request.guess.astype(attempt.dtype)
            request = task.request(l2, l1, None, attempt.dtype)._replace(
                guess=guess, frozen=request.frozen
            )
        request = attempt.applied(request, min(task.max_iter - n_iter, ladder.most_steps(attempt)))
        warm = warm.staged(data, attempt.dtype)
        rows = data.reweighted(warm.rows, weights)
        rows = data.driven(rows) if report else rows
        with running(data, rows, attempt.dtype) as run:
            solution, warm = _solve(run, rows, request, warm, report and watch)
            if attempt.plan.unpenalised:
                solution, diagnosis = solve.diagnose(rows, solution, diagnosis, _fetching(run))
            n_iter += int(solution.n_iter)
            if solution.status == Status.INVALID_INPUT and weights is None:
                data.find_bad_value()
            elif solution.status < Status.SEPARATED:
                request = request._replace(
                    guess=solution.theta, frozen=diagnosis.frozen(request.frozen)
                )
            spent = n_iter >= task.max_iter
            attempt = ladder.next_attempt(attempt, solution, bool(diagnosis.dropped), spent)
            if attempt is None and request.frozen.any():
                solution = _fetching(run)(solve.shortest)(
                    rows, solution, diagnosis.redundancy, request.limits.tol
                )
    fit = task.narrowed(
        task.result(solution._replace(n_iter=0 * solution.n_iter + n_iter), l2, l1), solution
    )
    return Outcome(fit, warm._replace(params=fit.params), diagnosis.direction)


@contextmanager
def running(data: Dataset, rows: Rows, dtype: np.dtype) -> Iterator[Callable[[Callable], Callable]]:
    """How to run a stage: compiled whole on resident rows, and otherwise as it stands, on NumPy."""
    with quiet_blas(), np.errstate(all="ignore"):
        if not isinstance(rows, Resident):
            yield lambda stage: stage
            return
        tiny = np.prod(data.block_shape()) * data.n_features * data.n_classes <= TINY_WORK
        with exact_arithmetic(dtype == FLOAT64):
            yield lambda stage: compiled(stage, data.profile, bool(tiny))


def _fetching(run: Callable) -> Callable:
    return lambda stage: lambda *args: to_host(run(stage)(*args))


def _solve(
    run: Callable, rows: Rows, request: Request, warm: WarmStart, report: Callable | None
) -> tuple[Solution, WarmStart]:
    plan, curvature = request.plan, None
    if warm.keeps_curvature and not plan.whiten:  # which would tie it to these penalties
        if warm.curvature is None or warm.curvature[0] != plan:
            warm = warm._replace(curvature=(plan, run(solve.starting_curvature)(rows, request)))
        curvature = warm.curvature and warm.curvature[1]
    solution, curvature = run(solve.solve)(rows, request, curvature, report)
    solution = to_host(solution) if isinstance(rows, Resident) else solution
    if curvature is not None and solution.status == Status.CONVERGED:
        warm = warm._replace(curvature=(plan, curvature))
    return solution, warm


def _ladder(task: Task, first: Request, l2: Matrix, l1: Matrix) -> Ladder:
    widest = task.widest
    plan = first.plan if first.guess.dtype == widest else task.request(l2, l1, None, widest).plan
    costs = task.costs(widest)
    careful = careful_plan(plan, costs, task.data.layout.block_rows)
    proof = exact_seconds(costs, careful.exact_columns, costs.n, careful.whiten)
    passes = (careful.curvature.seconds(costs) + proof) / costs.one_pass()
    patient = partial(Attempt, dtype=widest, patient=True)
    return Ladder(patient(plan), patient(careful), min(task.data.dtype, widest), passes)


def _traced_optimum(
    task: Task, l2: Matrix, l1: Matrix, warm: WarmStart, weights: Matrix
) -> Outcome:
    """One precision must do, so it is the widest."""
    dtype = widest_float() if task.data.profile.has_float64 else FLOAT32
    request, warm = task.request(l2, l1, warm.params, dtype), warm.staged(task.data, dtype)
    with jax.default_matmul_precision("highest"):
        solution = solve.solve_differentiably(task.data.reweighted(warm.rows, weights), request)
        fit = task.result(solution, l2, l1)
    return Outcome(fit, warm._replace(params=fit.params))
