"""The eager loop's method under L1: `lasso.py`'s step, with only the working set's columns."""

import math
import sys
from functools import partial
from typing import NamedTuple

import numpy as np

from jax_linclass.core.losses import Scalar
from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Rows
from jax_linclass.rows.host import HostRows
from jax_linclass.runtime.arrays import with_diagonal
from jax_linclass.runtime.linalg import lapack_routine
from jax_linclass.solver import hessian, lasso
from jax_linclass.solver.line_search import FAR_OBJECTIVE, Found
from jax_linclass.solver.newton import newton_model
from jax_linclass.solver.objective import (
    PerColumn,
    Point,
    Probabilities,
    Problem,
    Theta,
    probabilities_at,
    softened_at,
)
from jax_linclass.solver.orthant import Minimised, Orthant, by_active_sets
from jax_linclass.solver.preconditioners.diagonal import mean_squares
from jax_linclass.solver.sampling import draw_rows, sample
from jax_linclass.solver.stage import Stage

DIRECT_PASSES = 30  # that the working set's Hessian may cost, as conjugate gradients would
CARE = 10  # times that
SAMPLE_PASSES = 3  # that the first sample for it may cost
SLOW = 0.3  # a decrement that falls no faster, with little damping, shows too thin a sample
LITTLE_DAMPING, WARM_DAMPING = 1e-3, 1e-4


class ProximalNewton(NamedTuple):
    damping: float = lasso.FIRST_DAMPING
    sample_passes: float = SAMPLE_PASSES
    squares: PerColumn | None = None
    last: Minimised | None = None
    misled: bool = False  # whether the last step gave no descent

    def propose(self, stage: Stage, point: Point, goal: float) -> tuple["ProximalNewton", Theta]:
        rows, problem, costs = stage.rows, stage.problem, stage.costs
        squares = mean_squares(rows.host or rows, problem) if self.squares is None else self.squares
        squares = squares.astype(point.theta.dtype, copy=False)
        softened = self.misled or (self.last is None and point.objective > FAR_OBJECTIVE)
        at = softened_at(point.theta) if softened else probabilities_at(point)
        working = lasso.choose_working_set(problem, point, squares)
        selection = hessian.select(working.used, by_class=True, padded=rows.host is None)

        order, n_rows, fewest_rows = selection.of(working.used).size, costs.n, costs.n
        if not (costs.entries_per_row or stage.careful):  # a sample would miss rare sparse columns
            n_rows, fewest_rows = (costs.sample_rows(order, a) for a in (self.sample_passes, 0))
        affordable = costs.hessian(fewest_rows, order) < DIRECT_PASSES * CARE**stage.careful
        if affordable and order <= hessian.MAX_ORDER:
            own = sample(rows, draw_rows(rows, at, n_rows), order)
            found = _direct(own, problem, at, working, selection, squares, self.damping)
            if stage.careful and found.solved and self.damping < WARM_DAMPING:
                found = _sharpened(rows, problem, at, working, selection, found)
        else:
            tol = lasso.solve_tolerance(self.last.value if self.last else math.inf, point.objective)
            # Unless the probabilities are known, they need all the columns.
            selection = hessian.EVERYTHING if softened or point.known is None else selection
            found = _iterative(rows, problem, at, working, selection, squares, self.damping, tol)

        slow = self.last and found.value < SLOW * self.last.value and self.damping < LITTLE_DAMPING
        passes = self.sample_passes * (2 if slow else 1)
        method = self._replace(sample_passes=passes, squares=squares, last=found)
        return method, lasso.recentred(problem, point.theta, found.step)

    def extends(self, stage: Stage) -> bool:
        return False

    def after(self, stage: Stage, start: Point, found: Found) -> tuple["ProximalNewton", bool]:
        """With what the line search taught, and whether there is no use in going on."""
        assert self.last is not None
        damping = float(lasso.next_damping(self.damping, self.last.solved and found.length == 1))
        passes, misled = self.sample_passes * (1 if found.length == 1 else 2), found.point is None
        method = self._replace(damping=damping, sample_passes=passes, misled=misled)
        return method, misled and self.misled

    def model(self, stage: Stage, point: Point) -> None:
        """Its Hessian is damped, so the proof builds its own."""

    def in_another_precision(self) -> "ProximalNewton":
        return self._replace(misled=False)

    def for_another_problem(self) -> "ProximalNewton":
        return ProximalNewton(WARM_DAMPING, squares=self.squares)


def _direct(
    rows: Rows,
    problem: Problem,
    at: Probabilities,
    working: lasso.WorkingSet,
    selection: hessian.Selection,
    squares: PerColumn,
    damping: float,
) -> Minimised:
    """From the working set's Hessian."""
    theta, sign, slope, used = (part[working.used] for part in working)
    chosen, squares = selection.of(working.used).ravel(), squares[working.used.nonzero()[1]]
    matrix = hessian.penalised_hessian(rows, problem, at, selection)[chosen][:, chosen]
    diagonal = lasso.damped(matrix.diagonal(), damping, slope, squares)
    matrix = with_diagonal(matrix, diagonal)
    times, solve = matrix.__rmatmul__, partial(_solve, matrix)
    found = by_active_sets(Orthant(theta, sign, slope, used, diagonal, times, solve))
    step: Matrix = np.zeros_like(working.theta)
    step[working.used] = found.step
    return found._replace(step=step)


def _iterative(
    rows: Rows,
    problem: Problem,
    at: Probabilities,
    working: lasso.WorkingSet,
    selection: hessian.Selection,
    squares: PerColumn,
    damping: float,
    tol: Scalar,
) -> Minimised:
    """From products with that Hessian."""
    m = len(squares)
    if isinstance(rows, HostRows) and rows.is_sparse and selection is not hessian.EVERYTHING:
        used = selection.of(working.used)
        places: Matrix = np.arange(m)
        places = np.broadcast_to(selection.of(places), used.shape)
        rows = rows.picked(places, used)
    elif isinstance(rows, HostRows) and selection.columns is not None:
        rows, selection = rows.restricted(selection.columns), selection._replace(picks=None)
    else:
        selection = hessian.EVERYTHING
    problem = problem._replace(l2=selection.of(problem.l2))
    working = lasso.WorkingSet(*map(selection.of, working))
    found = lasso.iterative_step(rows, problem, at, working, selection.of(squares), damping, tol)
    return found._replace(step=selection.widened(found.step, m))


def _sharpened(
    rows: Rows,
    problem: Problem,
    at: Probabilities,
    working: lasso.WorkingSet,
    selection: hessian.Selection,
    found: Minimised,
) -> Minimised:
    """If the step changes no sign, the same from a Hessian that keeps all its digits."""
    theta, sign, slope, _ = working
    if (sign * np.sign(theta) != sign * np.sign(theta + found.step)).any():
        return found
    moving = hessian.without_reference(problem, theta)
    model = newton_model(rows, problem, at, moving, sys.maxsize, selection, careful=True)
    step = -model.solve(slope)
    crossings = np.where(sign * step < 0, abs(theta / step), np.inf)
    length = crossings.min(initial=1)
    step = np.where(crossings <= length, -theta, length * step)
    value = np.vdot(slope, step) * (1 - length / 2)
    return Minimised(step, value, found.solved) if value < 2 * found.value else found


def _solve(matrix: Matrix, on: Matrix, values: Matrix) -> Matrix:
    """NaN if rounding has left the matrix indefinite."""
    step = np.zeros_like(values)
    if on.any():
        solve = lapack_routine("posv", matrix)
        _, solution, failed = solve(matrix[on][:, on].T, values[on], lower=True, overwrite_a=True)
        step[on] = np.nan if failed else solution
    return step
