"""Conjugate gradients, for a Hessian that is known only through its products.

SciPy's and JAX's own measure the residual in the plain norm, which the columns' units distort.
"""

from collections.abc import Callable
from typing import NamedTuple

from jax_linclass.core.arrays import Array, namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.runtime.arrays import dot
from jax_linclass.runtime.trees import Flag, while_loop

Linear = Callable[[Array], Array]


class Solved(NamedTuple):
    solution: Array
    error: Scalar  # the relative residual, in the preconditioner's norm
    gain: Scalar  # the fall in the quadratic whose minimum is the solution
    n_products: Array


def conjugate_gradient(
    times: Linear,
    precondition: Linear,
    rhs: Array,
    tol: float | Scalar,
    max_iter: int | Array,
    stops: Callable[[Array, Scalar], Flag] | None = None,
) -> Solved:
    """`stops` may end it early, given the solution and the gain so far."""
    xp = namespace(rhs)

    def iterate(state: tuple) -> tuple:
        (solution, error, gain, count), residual, direction, size, _ = state
        product = times(direction)
        curvature = dot(direction, product)
        length = xp.where(curvature > 0, size / curvature, 0)
        solution, residual = solution + length * direction, residual - length * product
        gain = gain + length * size / 2
        new_size = dot(residual, solved := precondition(residual))
        error = (abs(new_size) / first_size) ** 0.5
        going = (error > tol) & (count + 1 < max_iter) & (curvature > 0)
        going = going if stops is None else going & ~stops(solution, gain)
        direction = solved + new_size / size * direction
        return Solved(solution, error, gain, count + 1), residual, direction, new_size, going

    first_size = dot(rhs, solved := precondition(rhs))
    start = Solved(0 * rhs, xp.sign(first_size), 0 * first_size, 0)
    return while_loop(lambda s: s[-1], iterate, (start, rhs, solved, first_size, first_size > 0))[0]
