"""Derivatives of the optimum, from the condition that its gradient stays zero."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jax_linclass.data.rows import Resident
from jax_linclass.solver.conjugate_gradient import solve_hessian
from jax_linclass.solver.curvature import measure
from jax_linclass.solver.preconditioner import invert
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
    face = problem._replace(free=problem.active(theta))
    logits = logits_at(theta)

    def gradient(rows: Resident, problem: Problem) -> Theta:
        whole = evaluate(rows, problem, theta)[1] + problem.l1 * jnp.sign(theta)
        return jnp.where(face.free, whole, 0)

    fixed = jax.lax.stop_gradient((rows, face, logits))
    preconditioner = invert(measure(*fixed), fixed[1])
    eps = jnp.finfo(theta.dtype).eps

    def solve(_: object, rhs: Theta) -> Array:
        solution, error = solve_hessian(*fixed, preconditioner, rhs, eps**0.7, MAX_ITER)
        return jnp.where(error < eps**0.35, solution, jnp.nan)

    _, change = jax.jvp(gradient, (rows, problem), tangents[1:])
    return theta, -jax.lax.custom_linear_solve(
        lambda v: hessian_times(rows, face, logits, v), change, solve, symmetric=True
    )
