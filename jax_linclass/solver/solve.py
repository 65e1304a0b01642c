"""From rows to theta and a status, in stages that can each be compiled.

Most fits need only `solve`. If it finds no proof, `diagnose` drops redundant columns or finds
separation. After another solve, `shortest` shares the weights out among the redundant columns.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.rows.block import Rows
from jax_linclass.rows.resident import Resident
from jax_linclass.runtime.arrays import eps_of, set_at
from jax_linclass.runtime.control import Flag, choose, larger, when, while_loop
from jax_linclass.solver.collinearity import Redundancy, find_redundancy, least_norm, no_redundancy
from jax_linclass.solver.implicit import follow_optimum
from jax_linclass.solver.iteration import State, minimise
from jax_linclass.solver.line_search import OBJECTIVE_ROUNDINGS
from jax_linclass.solver.plan import Measured, Plan
from jax_linclass.solver.problem import (
    Problem,
    Scale,
    Theta,
    describe,
    evaluate,
    logits_at,
    starting_point,
)
from jax_linclass.solver.proof import Proof
from jax_linclass.solver.result import Status
from jax_linclass.solver.review import Limits
from jax_linclass.solver.separation import separating_direction


class Request(NamedTuple):
    plan: Plan
    l2: Scale
    l1: Scale
    shift: Scale
    guess: Theta  # NaN where there is none
    frozen: Bool[Array, " d+1"]  # the redundant columns
    limits: Limits

    def problem(self, rows: Rows, scale: Scale | None = None) -> Problem:
        problem = describe(rows, self.plan, self.l2, self.l1, self.shift, scale)
        return problem._replace(free=problem.free & ~self.frozen)


class Solution(NamedTuple):
    theta: Theta
    objective: Scalar
    proof: Proof
    status: Int[Array, ""]
    n_iter: Int[Array, ""]
    problem: Problem

    @property
    def stopped_short(self) -> Flag:
        return (self.status == Status.ITERATION_LIMIT) | (self.status == Status.STALLED)


def solve(
    rows: Rows,
    request: Request,
    curvature: Measured | None = None,
    report: Callable[[Solution], None] | None = None,
) -> tuple[Solution, Measured | None]:
    """Given curvature to start with, it also returns the last that it used."""
    problem = request.problem(rows, None if curvature is None else curvature.scale)
    limits = request.limits

    def solution(state: State) -> Solution:
        (theta, objective, _), last = state.point, state.review
        status = namespace(theta).int32(Status.STALLED)
        for reason, holds in (
            (Status.ITERATION_LIMIT, state.n_iter >= limits.max_iter),
            (Status.CONVERGED, last.converged),
            (Status.ONE_CLASS, (problem.prior > 0).sum() < 2),
            (Status.INVALID_INPUT, ~problem.valid),
        ):
            status = choose(holds, reason.value, status)
        return Solution(theta, objective, last.proof, status, larger(state.n_iter, 0), problem)

    theta = starting_point(problem, request.guess)
    watch = None if report is None else lambda state: report(solution(state))
    state, curvature = minimise(rows, problem, theta, limits, curvature, watch)
    return solution(state), curvature


def starting_curvature(rows: Rows, request: Request) -> Measured:
    """The curvature at the request's guess, for several solves to share."""
    problem = request.problem(rows)
    logits = logits_at(starting_point(problem, request.guess))
    return request.plan.curvature.measure(rows, problem, logits)


class Diagnosis(NamedTuple):
    """What has been learnt from solves that ended without a proof."""

    redundancy: Redundancy | None = None
    searched: Flag | np.bool = np.False_  # for redundancy
    dropped: Flag | np.bool = np.False_  # whether the last solve led to finding some
    direction: Float[Array, " d"] | None = None  # each column's part in separating the classes

    def frozen(self, known: Bool[Array, " d+1"]) -> Bool[Array, " d+1"]:
        found = self.redundancy
        return known if found is None else set_at(known, found.columns, found.dependent)


def diagnose(
    rows: Rows, solution: Solution, known: Diagnosis, staged: Callable = lambda stage: stage
) -> tuple[Solution, Diagnosis]:
    """Why unpenalised columns have no proof. `staged` may compile each stage on its own."""
    suspect = solution.stopped_short & solution.problem.unpenalised[:-1].any()
    search = suspect & solution.proof.singular & ~known.searched
    drop = partial(staged(_drop_redundant), rows, solution)
    theta, redundancy, dropped = when(search, drop, (solution.theta, known.redundancy, np.False_))
    separate = partial(staged(_separating_columns), rows, solution)
    direction = when(suspect & ~dropped, separate, 0 * solution.problem.l2[:-1])
    status = choose(direction.any(), Status.SEPARATED.value, solution.status)
    diagnosis = Diagnosis(redundancy, search | known.searched, dropped, direction)
    return solution._replace(theta=theta, status=status), diagnosis


def _drop_redundant(rows: Rows, solution: Solution) -> tuple[Theta, Redundancy, Flag]:
    redundancy = find_redundancy(rows, solution.problem)
    return redundancy.without(solution.theta), redundancy, redundancy.dependent.any()


def _separating_columns(rows: Rows, solution: Solution) -> Float[Array, " d"]:
    direction = separating_direction(rows, solution.problem, solution.theta)
    return abs(direction * solution.problem.scale).max(axis=0)[:-1]


def shortest(rows: Rows, solution: Solution, redundancy: Redundancy, tol: Scalar) -> Solution:
    """The least-norm weights, unless rounding in the null vectors would undo the proof."""
    theta = least_norm(solution.theta, redundancy)
    before, proof = solution.objective, solution.proof
    objective = evaluate(rows, solution.problem, theta).objective
    gap = proof.gap + larger(objective - before * (1 + OBJECTIVE_ROUNDINGS * eps_of(theta)), 0)
    shorter = solution._replace(theta=theta, objective=objective, proof=proof._replace(gap=gap))
    return choose(gap <= larger(proof.gap, tol * objective), shorter, solution)


def solve_whole(rows: Resident, request: Request, curvature: Measured | None = None) -> Solution:
    """All the stages under one trace, where no Python can look at the result between them."""
    if not request.plan.unpenalised:
        limits = request.limits._replace(patient=jnp.asarray(True))
        return solve(rows, request._replace(limits=limits), curvature)[0]
    traced_once = jax.jit(solve, inline=True)

    def attempt(carry: tuple) -> tuple:
        request, last, diagnosis, _ = carry
        solution, diagnosis = diagnose(rows, traced_once(rows, request, curvature)[0], diagnosis)
        limits = request.limits
        hasty = (solution.status == Status.STALLED) & ~limits.patient
        request = request._replace(
            guess=solution.theta,
            frozen=diagnosis.frozen(request.frozen),
            limits=limits._replace(
                max_iter=limits.max_iter - solution.n_iter, patient=~diagnosis.dropped
            ),
        )
        solution = solution._replace(n_iter=last.n_iter + solution.n_iter)
        return request, solution, diagnosis, hasty | diagnosis.dropped

    shapes, _ = traced_once.eval_shape(rows, request, curvature)
    blank = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), shapes)
    nothing = Diagnosis(no_redundancy(blank.problem), direction=blank.problem.l2[:-1])
    start = request, blank, nothing, jnp.asarray(True)
    request, solution, diagnosis, _ = while_loop(lambda carry: carry[3], attempt, start)
    assert diagnosis.redundancy is not None
    shorten = partial(shortest, rows, solution, diagnosis.redundancy, request.limits.tol)
    return when(request.frozen.any(), shorten, solution)


@jax.jit
def solve_differentiably(rows: Resident, request: Request) -> Solution:
    solution = solve_whole(*jax.lax.stop_gradient((rows, request)))
    problem = request.problem(rows)
    theta = jnp.where(solution.status == Status.SEPARATED, 0, solution.theta)
    theta = follow_optimum(theta, rows, problem._replace(free=solution.problem.free))
    return solution._replace(theta=theta, objective=evaluate(rows, problem, theta).objective)
