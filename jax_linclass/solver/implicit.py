"""Derivatives of the optimum, from the condition that its gradient stays zero."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jax_linclass.rows.resident import Resident
from jax_linclass.solver.conjugate_gradient import solve_hessian
from jax_linclass.solver.problem import Problem, Theta, evaluate, hessian_times, logits_at

MAX_ITER = 2000


@jax.custom_jvp
def follow_optimum(theta: Theta, rows: Resident, problem: Problem) -> Theta:
    """theta, which must be the optimum, as a differentiable function of the rows and penalties."""
    return theta


@follow_optimum.defjvp
def _derivative(primals: tuple, tangents: tuple) -> tuple[Theta, Theta]:
    """d theta = -H^-1 d gradient, over the weights that L1 does not hold at zero."""
    theta, (_, rows, problem) = follow_optimum(*primals), primals
    active = problem._replace(free=problem.active(theta))
    logits = logits_at(theta)

    def gradient(rows: Resident, problem: Problem) -> Theta:
        whole = evaluate(rows, problem, theta).gradient + problem.l1 * jnp.sign(theta)
        return jnp.where(active.free, whole, 0)

    fixed = jax.lax.stop_gradient((rows, active, logits))
    preconditioner = problem.plan.curvature.measure(*fixed).inverse(fixed[1])
    eps = jnp.finfo(theta.dtype).eps

    def solve(_: object, rhs: Theta) -> Array:
        solution, error = solve_hessian(*fixed, preconditioner, rhs, eps**0.7, MAX_ITER)
        return jnp.where(error < eps**0.35, solution, jnp.nan)

    _, change = jax.jvp(gradient, (rows, problem), tangents[1:])
    return theta, -jax.lax.custom_linear_solve(
        lambda v: hessian_times(rows, active, logits, v), change, solve, symmetric=True
    )
