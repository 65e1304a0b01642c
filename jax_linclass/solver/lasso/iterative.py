"""The step from products with the Hessian, where the working set's matrix would cost too much."""

import numpy as np
from jax.tree_util import Partial

from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.host import HostRows
from jax_linclass.solver.lasso.class_blocks import class_blocks
from jax_linclass.solver.lasso.orthant import Minimised, Orthant, by_projected_gradients
from jax_linclass.solver.lasso.working_set import Subproblem, WorkingSet, damped
from jax_linclass.solver.objective import Mask, Theta, hessian_times, row_curvature
from jax_linclass.solver.preconditioners.diagonal import build_diagonal

TIGHTEST_SOLVE, LOOSEST_SOLVE = 0.03, 0.3


def solve_tolerance(decrement: Scalar | float, objective: Scalar) -> float:
    """Of the next step, which is worth more digits nearer the optimum."""
    return float(np.clip(abs(decrement / objective) ** (1 / 8), TIGHTEST_SOLVE, LOOSEST_SOLVE))


def iterative_step(subproblem: Subproblem, tol: float, blocks: bool = False) -> Minimised:
    """Its preconditioner is a diagonal or, for picked rows, perhaps `blocks`."""
    rows, problem, at, working, squares, damping = subproblem
    problem = problem._replace(free=working.used)
    xp, base = namespace(squares), build_diagonal(rows, problem, Partial(row_curvature, at), None)
    curvature = xp.where(base.inverse > 0, 1 / base.inverse, 0)
    diagonal = damped(curvature, damping, working.slope, squares)
    inverse, added = xp.where(diagonal > 0, 1 / diagonal, 0), diagonal - curvature

    def times(v: Theta) -> Theta:
        return hessian_times(rows, problem, at, v) + added * v

    def by_diagonal(on: Mask, v: Theta) -> Theta:
        return base._replace(inverse=inverse * on).solve(v) * on

    solve = class_blocks(subproblem, diagonal) if blocks else by_diagonal
    return by_projected_gradients(Orthant(*working, diagonal, times, solve), tol)


def narrow_step(subproblem: Subproblem, tol: float, blocks: bool) -> Minimised:
    """The same on NumPy's rows, with products that skip the columns which are not in use."""
    rows, problem, at, working, squares, damping = subproblem
    assert isinstance(rows, HostRows)
    (k, m), wanted = working.used.shape, working.used.copy()
    wanted[:, -1] = True
    columns = np.flatnonzero(wanted.any(axis=0))
    places: Matrix = np.broadcast_to(columns, (k, len(columns)))
    if rows.is_sparse:  # each class has columns of its own, and some unused ones to fill its line
        own = wanted[:, columns]
        order = np.argsort(~own, axis=1, kind="stable")[:, : own.sum(axis=1).max()]
        places = columns[np.sort(order, axis=1)]
    working = WorkingSet(*(np.take_along_axis(part, places, axis=1) for part in working))
    if rows.is_sparse:
        rows = rows.picked(places, working.used)
    elif len(columns) < m:
        rows = rows.restricted(columns)
    problem = problem._replace(l2=problem.l2[places])
    narrow = Subproblem(rows, problem, at, working, squares[places], damping)
    found = iterative_step(narrow, tol, blocks)
    step = np.zeros((k, m), found.step.dtype)
    np.put_along_axis(step, places, found.step, axis=1)
    return found._replace(step=step)
