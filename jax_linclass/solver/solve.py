"""From a task to its solution, eagerly: the loop in each precision, and then with the most care."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jax_linclass.core.model import Params
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Rows
from jax_linclass.runtime.arrays import FLOAT32, FLOAT64
from jax_linclass.solver import hessian
from jax_linclass.solver.diagnosis.redundancy import find_ties
from jax_linclass.solver.diagnosis.separation import separating_direction, without_bystanders
from jax_linclass.solver.eager import Method, Solution, minimise
from jax_linclass.solver.gap import NO_PROOF
from jax_linclass.solver.lasso.proximal_newton import ProximalNewton
from jax_linclass.solver.objective import (
    Point,
    Problem,
    Theta,
    admissible,
    base_rates,
    evaluate,
    pose,
)
from jax_linclass.solver.precision import Precision
from jax_linclass.solver.preconditioners.offers import offers
from jax_linclass.solver.quasi_newton import QuasiNewton
from jax_linclass.solver.result import Status
from jax_linclass.solver.stage import Stage
from jax_linclass.solver.task import Task
from jax_linclass.solver.totals import Totals, add_up

# Below these, another step or two are worth the digits that they add.
CHEAP_PASS_SECONDS, CHEAP_HESSIAN_SECONDS = 2.5e-4, 2e-3
FIRST_CAREFUL_STEPS = 32
SEPARATION_PASSES = 60  # what the search for it may spend on a preconditioner


class Weighted(NamedTuple):
    """A task under one weighting of its rows, which all the points of a path share."""

    task: Task
    weights: Matrix
    totals: Totals
    rows: dict[Precision, Rows]  # those that have been needed so far


class Start(NamedTuple):
    """What one fit can hand to the next fit of the same task."""

    params: Params | None = None
    method: Method | None = None
    n_iter: int = 0  # steps that count as part of the next fit
    weighted: Weighted | None = None


class Solved(NamedTuple):
    solution: Solution
    problem: Problem
    weighted: Weighted
    direction: Theta | None = None  # that separates the classes


def solve(
    task: Task,
    l2: Matrix,
    l1: Matrix,
    weights: Matrix,
    start: Start,
    report: Callable[[Solution, Problem], None] | None,
) -> Solved:
    """`weights` replace the data's own, unless they are None."""
    weighted, penalised = start.weighted, bool((l2 + l1 > 0).all())
    if weighted is not None and weighted.task is not task:  # as it has other columns
        weighted, start = None, start._replace(method=None)
    same_rows = weighted is not None and weighted.weights is weights
    if weighted is None or not same_rows:
        weighted = Weighted(task, weights, add_up(task.data, weights), {})
    if start.method is not None:
        start = start._replace(method=start.method.for_another_problem(same_rows))
    totals = weighted.totals

    def descend(stage: Stage, point: Point, method: Method | None, n_iter: int) -> Solution:
        if (fault := _fault(stage.problem, point)) is not None:
            return Solution(point, NO_PROOF, fault, n_iter, None)
        if method is None or isinstance(method, QuasiNewton) != (stage.problem.l1 is None):
            smooth = stage.problem.l1 is None
            method = QuasiNewton(offers(stage.costs, stage.careful)) if smooth else ProximalNewton()
        watch = None if report is None else lambda step: report(step, stage.problem)
        return minimise(stage, point, method, n_iter, watch)

    # 1. Descend in each precision in turn, until one gives a proof.
    solution = None
    for precision in task.precisions(penalised):
        stage = _stage(weighted, precision, l2, l1, penalised)
        if solution is None or solution.method is None:
            solution = descend(stage, *_starting_point(task, stage, totals, start), start.n_iter)
        else:
            theta = admissible(stage.problem, solution.point.theta.astype(precision.dtype))
            point = evaluate(stage.rows, stage.problem, theta)
            solution = descend(
                stage, point, solution.method.in_another_precision(), solution.n_iter
            )
        if solution.status == Status.CONVERGED and not precision.rough:
            break
    assert solution is not None
    if solution.status not in (Status.STALLED, Status.ITERATION_LIMIT):
        return Solved(solution, stage.problem, weighted)

    # 2. Columns with no penalty may be redundant, as a full set of dummies is.
    point = solution.point
    if not penalised and solution.proof.singular:
        stage = stage._replace(problem=_with_ties(task, stage), measures_rounding=True)
        point = evaluate(stage.rows, stage.problem, point.theta)
        if stage.problem.ties is not None:
            solution = descend(stage, point, None, solution.n_iter)
            point = solution.point
    if solution.status == Status.CONVERGED:
        return Solved(solution, stage.problem, weighted)

    # 3. They may separate the classes. If not, go on with Hessians that keep all their digits, and
    # look again now and then, as a fit that runs off to infinity does not always stall.
    direction = _separation(stage, point)
    while direction is None and solution.n_iter < task.max_iter:
        limit = task.max_iter if penalised else 2 * solution.n_iter + FIRST_CAREFUL_STEPS
        stage = stage._replace(
            careful=True, measures_rounding=True, max_iter=min(limit, task.max_iter)
        )
        solution = descend(stage, point, None, solution.n_iter)
        point = solution.point
        direction = _separation(stage, point) if solution.status else None
        if solution.status != Status.ITERATION_LIMIT:
            break
    if direction is not None:
        shift = task.coordinates.shift / task.coordinates.scale
        direction = without_bystanders(stage.rows, stage.problem, direction, shift)
        solution = solution._replace(status=Status.SEPARATED)
    return Solved(solution, stage.problem, weighted, direction)


def _stage(
    weighted: Weighted, precision: Precision, l2: Matrix, l1: Matrix, penalised: bool
) -> Stage:
    (task, weights, totals, known_rows), dtype = weighted, precision.dtype
    if precision not in known_rows:
        known_rows[precision] = task.rows(precision, weights)
    rows, costs = known_rows[precision], task.costs(dtype)
    problem = pose(totals, task.coordinates, l2, l1 if l1.any() else None, task.bias, dtype)
    order, pass_seconds = costs.k * costs.m, costs.pass_seconds
    polishes = dtype == FLOAT64 and pass_seconds < CHEAP_PASS_SECONDS
    polishes = polishes and costs.hessian(costs.n, order) * pass_seconds < CHEAP_HESSIAN_SECONDS
    measures = FLOAT32 in (dtype, task.data.dtype) or (not penalised and order > hessian.MAX_ORDER)
    limits = task.tol, task.max_iter, penalised, polishes, measures, precision.floor
    return Stage(rows, problem, costs, *limits)


def _starting_point(
    task: Task, stage: Stage, totals: Totals, start: Start
) -> tuple[Point, Method | None]:
    """A warm start that is worse than the cold one is dropped, with all that it had learnt."""
    rows, problem = stage.rows, stage.problem
    if start.params is None:
        return evaluate(rows, problem, base_rates(problem, totals)), None
    theta = admissible(problem, task.coordinates.theta(start.params).astype(problem.l2.dtype))
    warm, method = evaluate(rows, problem, theta), start.method
    prior = problem.prior[problem.prior > 0]
    if warm.objective <= -prior @ np.log(prior) and totals.offset is None:
        return warm, method  # as the cold objective is at least the labels' entropy
    cold = evaluate(rows, problem, base_rates(problem, totals))
    return (warm, method) if warm.objective <= cold.objective else (cold, None)


def _fault(problem: Problem, point: Point) -> Status | None:
    if np.count_nonzero(problem.prior) < 2:
        return Status.ONE_CLASS
    return None if np.isfinite(point.objective + point.gradient.sum()) else Status.INVALID_INPUT


def _with_ties(task: Task, stage: Stage) -> Problem:
    """Among the first few thousand columns that have no penalty."""
    problem, scale = stage.problem, task.coordinates.scale
    considered: Matrix = problem.unpenalised & problem.free.any(axis=0)
    considered[np.flatnonzero(considered)[hessian.MAX_ORDER - 1 : -1]] = False
    selection = hessian.select(considered[None], by_class=False, padded=False)
    cost: Matrix = np.append((np.median(scale[considered[:-1]]) / scale) ** 2, 0).clip(0, 1e200)
    data_eps = float(np.finfo(task.data.dtype).eps)
    ties = find_ties(stage.rows.host or stage.rows, problem, selection, considered, cost, data_eps)
    ties = ties[ties.any(axis=1)].astype(problem.l2.dtype)
    return problem._replace(ties=ties) if len(ties) else problem


def _separation(stage: Stage, point: Point) -> Theta | None:
    if stage.penalised:
        return None
    affordable = [offer for offer in offers(stage.costs) if offer.price <= SEPARATION_PASSES]
    return separating_direction(stage.rows, stage.problem, point.theta, affordable[-1].build)
