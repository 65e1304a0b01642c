"""Solving with the true Hessian, which is known only through passes over the data."""

import jax.numpy as jnp

from jax_linclass.data.rows import Rows
from jax_linclass.data.tracing import while_loop
from jax_linclass.solver.preconditioner import Preconditioner
from jax_linclass.solver.problem import Logits, Problem, Theta, dot, hessian_times


def solve_hessian(
    rows: Rows,
    problem: Problem,
    logits: Logits,
    preconditioner: Preconditioner,
    rhs: Theta,
    tol: float,
    max_iter: int,
) -> tuple[Theta, jnp.ndarray]:
    """The solution by preconditioned conjugate gradients, and its relative residual."""

    def iterate(state: tuple) -> tuple:
        solution, residual, direction, size, count = state
        product = hessian_times(rows, problem, logits, direction)
        bend = dot(direction, product)
        length = jnp.where(bend > 0, size / bend, 0)
        residual = residual - length * product
        solved = preconditioner.solve(residual)
        new_size = dot(residual, solved)
        count = jnp.where(bend > 0, count + 1, max_iter)
        direction, solution = solved + new_size / size * direction, solution + length * direction
        return solution, residual, direction, new_size, count

    solved = preconditioner.solve(rhs)
    first_size = dot(rhs, solved)
    solution, _, _, size, _ = while_loop(
        lambda state: (state[3] > tol**2 * first_size) & (state[4] < max_iter),
        iterate,
        (jnp.zeros_like(rhs), rhs, solved, first_size, jnp.array(0)),
    )
    return solution, jnp.sqrt(jnp.abs(size) / jnp.where(first_size > 0, first_size, 1))
