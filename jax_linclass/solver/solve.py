"""One solve, from rows on a device to theta and a status, as a program that can be compiled."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jax_linclass.core.losses import Scalar
from jax_linclass.data.rows import Resident, Rows
from jax_linclass.data.tracing import when
from jax_linclass.solver import collinearity, separation
from jax_linclass.solver.curvature import Curvature, measure
from jax_linclass.solver.implicit import follow_optimum
from jax_linclass.solver.iteration import Limits, Report, minimise
from jax_linclass.solver.plan import MAX_MATRIX_ORDER, Plan
from jax_linclass.solver.problem import (
    Problem,
    Theta,
    describe,
    evaluate,
    logits_at,
    starting_point,
)
from jax_linclass.solver.result import Status


class Request(NamedTuple):
    plan: Plan
    l2: Float[Array, " d+1"]
    l1: Float[Array, " d+1"]
    guess: Theta  # NaN where there is none
    limits: Limits


class Solution(NamedTuple):
    theta: Theta
    basic: Theta  # the same logits, with nothing moved into the redundant columns
    objective: Scalar
    gap: Scalar
    status: Int[Array, ""]
    n_iter: Int[Array, ""]
    unresolved: Bool[Array, ""]  # whether a higher precision might find a lower objective
    suspect: Bool[Array, ""]  # whether separation is still to be ruled out
    problem: Problem
    curvature: Curvature | None


def solve(
    rows: Rows,
    request: Request,
    curvature: Curvature | None = None,
    keep_curvature: bool = False,
    report: Report | None = None,
) -> Solution:
    """Everything but the search for separation, which most fits need not even compile."""
    plan = request.plan
    problem = describe(rows, plan, request.l2, request.l1, curvature and curvature.scale)
    theta = starting_point(problem, request.guess)
    redundancy = None
    if plan.unpenalised and theta.shape[1] <= MAX_MATRIX_ORDER:
        order = theta.shape[1]
        none = collinearity.Redundancy(
            jnp.zeros(order, bool), jnp.zeros((order, order), theta.dtype)
        )
        needed = problem.valid & problem.unpenalised[:-1].any()
        redundancy = when(needed, lambda: collinearity.find_redundancy(rows, problem), none)
        problem = problem._replace(free=problem.free & ~redundancy.dependent)

    state, curvature = minimise(
        rows, problem, theta, request.limits, curvature, keep_curvature, report
    )
    theta = basic = state.point.theta
    if redundancy is not None:
        shortest = partial(collinearity.least_norm, basic, redundancy)
        theta = when(redundancy.dependent.any(), shortest, basic)

    status = jnp.where(
        state.n_iter >= request.limits.max_iter, Status.ITERATION_LIMIT, Status.STALLED
    )
    status = jnp.where(state.converged, Status.CONVERGED, status)
    status = jnp.where((problem.prior > 0).sum() < 2, Status.ONE_CLASS, status)
    status = jnp.where(problem.valid, status, Status.INVALID_INPUT).astype(jnp.int32)
    suspect = jnp.array(False)
    if plan.unpenalised:
        suspect = (status < Status.SEPARATED) & separation.is_suspect(rows, problem, theta)
    n_iter = jnp.maximum(state.n_iter, 0)
    outcome = state.point.objective, state.gap, status, n_iter, state.unresolved, suspect
    return Solution(theta, basic, *outcome, problem, curvature)


def solve_and_certify(rows: Rows, request: Request, curvature: Curvature | None = None) -> Solution:
    """The whole solve, for when no Python can look at the result between its parts."""
    solution = solve(rows, request, curvature)
    if not request.plan.unpenalised:
        return solution
    theta, suspect = solution.basic, solution.suspect
    find = partial(separation.separating_direction, rows, solution.problem, theta, suspect)
    separated = when(suspect, find, jnp.zeros_like(theta)).any()
    return solution._replace(
        status=jnp.where(separated, jnp.int32(Status.SEPARATED), solution.status)
    )


@jax.jit
def solve_differentiably(rows: Resident, request: Request) -> Solution:
    solution = solve_and_certify(*jax.lax.stop_gradient((rows, request)))
    problem = describe(rows, request.plan, request.l2, request.l1)
    theta = jnp.where(solution.status == Status.SEPARATED, 0, solution.theta)
    theta = follow_optimum(theta, rows, problem._replace(free=solution.problem.free))
    return solution._replace(theta=theta, objective=evaluate(rows, problem, theta)[0])


def starting_curvature(rows: Rows, request: Request) -> Curvature:
    """The curvature at the request's guess, for several solves to share."""
    problem = describe(rows, request.plan, request.l2, request.l1)
    return measure(rows, problem, logits_at(starting_point(problem, request.guess)))
