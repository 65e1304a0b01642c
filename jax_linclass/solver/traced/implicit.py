"""Derivatives of the optimum, from the condition that its gradient stays zero."""

from functools import partial

import jax
import jax.numpy as jnp

from jax_linclass.core.arrays import Array
from jax_linclass.core.losses import Scalar
from jax_linclass.rows.resident import Resident
from jax_linclass.solver.conjugate_gradient import conjugate_gradient
from jax_linclass.solver.objective import (
    Point,
    Problem,
    Theta,
    evaluate,
    hessian_times,
    probabilities_at,
)
from jax_linclass.solver.traced.steps import Plan, preconditioner

MAX_ITER = 2000


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def follow_optimum(
    plan: Plan, theta: Theta, objective: Scalar, rows: Resident, problem: Problem
) -> tuple[Theta, Scalar]:
    """The optimum and its objective, as differentiable functions of the rows and the penalties."""
    return theta, objective


@follow_optimum.defjvp
def _derivative(plan: Plan, primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """d theta = -H^-1 d gradient, over the weights that L1 does not hold at zero. The objective is
    flat in theta there, so it changes only through the rows and the penalties."""
    (theta, objective), (*_, rows, problem) = follow_optimum(plan, *primals), primals
    active = problem._replace(free=problem.active(theta))
    at = probabilities_at(Point(theta, objective, theta))

    def conditions(rows: Resident, problem: Problem) -> tuple[Theta, Scalar]:
        _, objective, gradient, _ = evaluate(rows, problem, theta)
        gradient = gradient if problem.l1 is None else gradient + problem.l1 * jnp.sign(theta)
        return jnp.where(active.free, gradient, 0), objective

    fixed_rows, fixed, fixed_at = jax.lax.stop_gradient((rows, active, at))
    precondition = preconditioner(fixed_rows, fixed, plan, fixed_at)
    eps = jnp.finfo(theta.dtype).eps

    def solve(_: object, rhs: Theta) -> Array:
        times = partial(hessian_times, fixed_rows, fixed, fixed_at)
        solution, error, *_ = conjugate_gradient(times, precondition, rhs, eps**0.7, MAX_ITER)
        return jnp.where(error < eps**0.35, solution, jnp.nan)

    _, (change, rise) = jax.jvp(conditions, (rows, problem), tangents[2:])
    times = partial(hessian_times, rows, active, at)
    move = -jax.lax.custom_linear_solve(times, change, solve, symmetric=True)
    return (theta, objective), (move, rise)
