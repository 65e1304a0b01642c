"""From rows on a device to theta and a status, in stages that can each be compiled.

Most fits need only `solve`. If it finds no proof, redundant columns are dropped and separation is
looked for. After another solve, `shortest` shares the weights out among redundant columns.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jax_linclass.core.losses import Scalar
from jax_linclass.data.rows import Resident, Rows
from jax_linclass.data.tracing import has_tracer, when, while_loop
from jax_linclass.solver.collinearity import (
    Redundancy,
    find_redundancy,
    least_norm,
    no_redundancy,
)
from jax_linclass.solver.curvature import Curvature, measure
from jax_linclass.solver.implicit import follow_optimum
from jax_linclass.solver.iteration import Limits, Report, State, minimise
from jax_linclass.solver.plan import Plan
from jax_linclass.solver.problem import (
    Problem,
    Theta,
    describe,
    evaluate,
    logits_at,
    starting_point,
)
from jax_linclass.solver.proof import Proof
from jax_linclass.solver.result import Status
from jax_linclass.solver.separation import separating_direction


class Request(NamedTuple):
    plan: Plan
    l2: Float[Array, " d+1"]
    l1: Float[Array, " d+1"]
    shift: Float[Array, " d+1"]
    guess: Theta  # NaN where there is none
    frozen: Any  # the redundant columns
    limits: Limits

    def problem(self, rows: Rows, scale: Array | None = None) -> Problem:
        problem = describe(rows, self.plan, self.l2, self.l1, self.shift, scale)
        return problem._replace(free=problem.free & ~self.frozen)

    def going_on(self, patient: Any, n_spent: Any = 0) -> "Request":
        limits = self.limits._replace(max_iter=self.limits.max_iter - n_spent, patient=patient)
        return self._replace(limits=limits)


class Solution(NamedTuple):
    theta: Theta
    objective: Scalar
    proof: Proof
    status: Int[Array, ""]
    n_iter: Any
    problem: Problem
    curvature: Curvature | None

    @property
    def stopped_short(self) -> Bool[Array, ""]:
        return (self.status == Status.ITERATION_LIMIT) | (self.status == Status.STALLED)


def solve(
    rows: Rows,
    request: Request,
    curvature: Curvature | None = None,
    keep_curvature: bool = False,
    report: Report | None = None,
) -> Solution:
    problem = request.problem(rows, curvature and curvature.scale)
    theta, limits = starting_point(problem, request.guess), request.limits
    state, curvature = minimise(rows, problem, theta, limits, curvature, keep_curvature, report)
    return solution_at(state, problem, limits.max_iter)._replace(curvature=curvature)


def solution_at(state: State, problem: Problem, max_iter: Any) -> Solution:
    status = jnp.where(state.n_iter >= max_iter, Status.ITERATION_LIMIT, Status.STALLED)
    status = jnp.where(state.converged, Status.CONVERGED, status)
    status = jnp.where((problem.prior > 0).sum() < 2, Status.ONE_CLASS, status)
    status = jnp.where(problem.valid, status, Status.INVALID_INPUT).astype(jnp.int32)
    (theta, objective, _), n_iter = state.point, jnp.maximum(state.n_iter, 0)
    return Solution(theta, objective, state.review.proof, status, n_iter, problem, None)


class Diagnosis(NamedTuple):
    """What has been learnt from solves that ended without a proof."""

    redundancy: Any = None  # a Redundancy, once it has been searched for
    searched: Any = False  # for redundancy
    dropped: Any = False  # whether the last solve led to finding some
    direction: Float[Array, " d"] | None = None  # each column's part in separating the classes

    def frozen(self, known: Any) -> Any:
        if self.redundancy is None:
            return known
        columns, dependent, _ = self.redundancy
        frozen = jnp.asarray(known).at[columns].set(dependent)
        return frozen if has_tracer(frozen) else np.asarray(frozen)


def diagnose(
    rows: Rows, solution: Solution, known: Diagnosis, staged: Callable = lambda stage: stage
) -> tuple[Solution, Diagnosis]:
    """Why unpenalised columns have no proof. `staged` may compile each stage on its own."""
    suspect = solution.stopped_short & solution.problem.unpenalised[:-1].any()
    search = suspect & solution.proof.singular & (known.searched == 0)
    drop = partial(staged(_drop_redundant), rows, solution)
    theta, redundancy, dropped = when(search, drop, (solution.theta, known.redundancy, False))
    separate = partial(staged(_separating_columns), rows, solution)
    direction = when(suspect & (dropped == 0), separate, 0 * solution.problem.l2[:-1])
    status = solution.status + (Status.SEPARATED.value - solution.status) * direction.any()
    diagnosis = Diagnosis(redundancy, known.searched | search, dropped, direction)
    return solution._replace(theta=theta, status=status), diagnosis


def _drop_redundant(rows: Rows, solution: Solution) -> tuple[Theta, Redundancy, Array]:
    redundancy = find_redundancy(rows, solution.problem)
    return redundancy.without(solution.theta), redundancy, redundancy.dependent.any()


def _separating_columns(rows: Rows, solution: Solution) -> Float[Array, " d"]:
    direction = separating_direction(rows, solution.problem, solution.theta)
    return jnp.abs(direction * solution.problem.scale).max(axis=0)[:-1]


def shortest(rows: Rows, solution: Solution, redundancy: Redundancy) -> Solution:
    """The least-norm weights, unless rounding in the null vectors makes them fit worse."""
    theta = least_norm(solution.theta, redundancy)
    rise = evaluate(rows, solution.problem, theta)[0] - solution.objective
    harmless = rise <= 16 * solution.problem.plan.data_eps * solution.objective
    return solution._replace(theta=jnp.where(harmless, theta, solution.theta))


def solve_whole(rows: Rows, request: Request, curvature: Curvature | None = None) -> Solution:
    """All the stages, for when no Python can look at the result between them."""
    if not request.plan.unpenalised:
        return solve(rows, request.going_on(patient=True), curvature)
    traced_once = jax.jit(solve, inline=True)

    def attempt(carry: tuple) -> tuple:
        request, last, diagnosis, _ = carry
        solution = traced_once(rows, request, curvature)._replace(curvature=None)
        solution, diagnosis = diagnose(rows, solution, diagnosis)
        hasty = (solution.status == Status.STALLED) & ~request.limits.patient
        request = request.going_on(~diagnosis.dropped, solution.n_iter)._replace(
            guess=solution.theta, frozen=diagnosis.frozen(request.frozen)
        )
        solution = solution._replace(n_iter=last.n_iter + solution.n_iter)
        return request, solution, diagnosis, hasty | diagnosis.dropped

    shapes = traced_once.eval_shape(rows, request, curvature)._replace(curvature=None)
    blank = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), shapes)
    nothing = Diagnosis(no_redundancy(blank.problem), direction=blank.problem.l2[:-1])
    start = request, blank, nothing, True
    request, solution, diagnosis, _ = while_loop(lambda carry: carry[3], attempt, start)
    shorten = partial(shortest, rows, solution, diagnosis.redundancy)
    return when(request.frozen.any(), shorten, solution)


@jax.jit
def solve_differentiably(rows: Resident, request: Request) -> Solution:
    solution = solve_whole(*jax.lax.stop_gradient((rows, request)))
    problem = request.problem(rows)
    theta = jnp.where(solution.status == Status.SEPARATED, 0, solution.theta)
    theta = follow_optimum(theta, rows, problem._replace(free=solution.problem.free))
    return solution._replace(theta=theta, objective=evaluate(rows, problem, theta)[0])


def starting_curvature(rows: Rows, request: Request) -> Curvature:
    """The curvature at the request's guess, for several solves to share."""
    problem = request.problem(rows)
    return measure(rows, problem, logits_at(starting_point(problem, request.guess)))
