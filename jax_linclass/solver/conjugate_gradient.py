"""Solving with the true Hessian, which is known only through passes over the data.

JAX's own `cg` cannot run on NumPy, or say how far it got.
"""

from jax_linclass.core.losses import Scalar
from jax_linclass.rows.block import Rows
from jax_linclass.runtime.control import choose, while_loop
from jax_linclass.solver.plan import Inverse
from jax_linclass.solver.problem import Logits, Problem, Theta, dot, hessian_times


def solve_hessian(
    rows: Rows,
    problem: Problem,
    logits: Logits,
    preconditioner: Inverse,
    rhs: Theta,
    tol: float,
    max_iter: int,
) -> tuple[Theta, Scalar]:
    """The solution by preconditioned conjugate gradients, and its relative residual."""

    def iterate(state: tuple) -> tuple:
        solution, residual, direction, size, count = state
        product = hessian_times(rows, problem, logits, direction)
        curvature = dot(direction, product)
        length = choose(curvature > 0, size / curvature, 0)
        residual = residual - length * product
        solved = preconditioner.solve(residual)
        new_size = dot(residual, solved)
        count = count + choose(curvature > 0, 1, max_iter)
        direction, solution = solved + new_size / size * direction, solution + length * direction
        return solution, residual, direction, new_size, count

    solved = preconditioner.solve(rhs)
    first_size = dot(rhs, solved)
    solution, _, _, size, _ = while_loop(
        lambda state: (state[3] > tol**2 * first_size) & (state[4] < max_iter),
        iterate,
        (0 * rhs, rhs, solved, first_size, 0),
    )
    return solution, (abs(size) / choose(first_size > 0, first_size, 1)) ** 0.5
