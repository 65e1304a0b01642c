"""The step from the working set's Hessian, which is kept for later steps and for the proof."""

import sys
from functools import partial
from typing import NamedTuple

import numpy as np

from jax_linclass.inputs.batch import Matrix
from jax_linclass.rows.block import Rows
from jax_linclass.runtime.arrays import eps_of, with_diagonal
from jax_linclass.runtime.linalg import Square, lapack_routine
from jax_linclass.solver import hessian
from jax_linclass.solver.gap import Model
from jax_linclass.solver.lasso.orthant import Minimised, Orthant, by_active_sets
from jax_linclass.solver.lasso.working_set import LEAST_DAMPING_IN_EPS, Subproblem, damped
from jax_linclass.solver.newton import newton_model
from jax_linclass.solver.objective import (
    Mask,
    Point,
    Probabilities,
    Problem,
    Theta,
    on_other_rows,
    probabilities_at,
)
from jax_linclass.solver.sampling import Draw, draw_rows, sample

MOST_CORRECTION = 10  # of the curvature along a step; past this, rounding or a cliff is to blame


class KeptHessian(NamedTuple):
    """Of the loss alone, so that it serves the next penalty on a path too."""

    selection: hessian.Selection
    holds: Mask  # the weights in that selection
    built: Square
    corrected: Square  # by the steps since then
    theta: Theta  # where it was built
    rows: Rows  # from which
    at: Probabilities  # of those rows there
    draw: Draw | None  # if they are a sample

    def covers(self, used: Mask) -> bool:
        return not (used & ~self.holds).any()


def build_hessian(subproblem: Subproblem, selection: hessian.Selection, n_rows: int) -> KeptHessian:
    """From a sample of `n_rows`."""
    rows, problem, at, working, *_ = subproblem
    moving, drawn = selection.of(problem.free), draw_rows(rows, at, n_rows)
    rows, at = sample(rows, drawn, moving.size), at if drawn is None else on_other_rows(at)
    matrix = rows.reduce(hessian.block_hessian, at, selection, None, copies=True)
    matrix /= problem.total_weight
    holds = selection.widened(moving, *problem.free.shape)
    return KeptHessian(selection, holds, matrix, matrix, working.theta, rows, at, drawn)


def corrected(kept: KeptHessian, problem: Problem, start: Point, end: Point) -> KeptHessian:
    """With the curvature that the step between these points has shown: the update of BFGS."""
    step = end.theta - start.theta
    change = end.gradient - start.gradient - problem.ridge_times(step)
    step, change = kept.selection.of(step).ravel(), kept.selection.of(change).ravel()
    expected = kept.corrected @ step
    curvature, modelled = change @ step, expected @ step
    if not 0 < modelled / MOST_CORRECTION < curvature < modelled * MOST_CORRECTION:
        return kept
    lines = np.stack([change / curvature**0.5, expected / modelled**0.5])
    signed = lines * np.array([[1], [-1]], lines.dtype)
    return kept._replace(corrected=kept.corrected + lines.T @ signed)


def direct_step(subproblem: Subproblem, kept: KeptHessian) -> Minimised:
    _, problem, _, working, squares, damping = subproblem
    selection, dtype = kept.selection, working.theta.dtype
    damping = max(damping, LEAST_DAMPING_IN_EPS * eps_of(kept.built))  # which may be narrower
    theta, sign, slope, used = map(selection.of, working)
    matrix = hessian.with_penalty(kept.corrected.astype(dtype), problem, selection)
    diagonal = damped(matrix.diagonal().reshape(sign.shape), damping, slope, selection.of(squares))
    matrix = with_diagonal(matrix, diagonal.ravel())
    flat = (part.ravel() for part in (theta, sign, slope, used, diagonal))
    found = by_active_sets(Orthant(*flat, matrix.__rmatmul__, partial(_solve, matrix)))  # type: ignore[call-arg]
    step = selection.widened(found.step.reshape(sign.shape), *working.theta.shape)
    return found._replace(step=step)


def sharpened(subproblem: Subproblem, selection: hessian.Selection, found: Minimised) -> Minimised:
    """If the step changes no sign, the same from a Hessian that keeps all its digits."""
    rows, problem, at, (theta, sign, slope, _), *_ = subproblem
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


def proof_model(kept: KeptHessian, rows: Rows, problem: Problem, point: Point) -> Model:
    """Among the weights in use, as it was built, and with next to no damping."""
    selection, dtype = kept.selection, point.theta.dtype
    if kept.theta.dtype != dtype:  # the proof allows for that, given the true rows
        origin = Point(kept.theta.astype(dtype), point.objective, point.gradient)
        kept = kept._replace(rows=sample(rows, kept.draw, 1), at=probabilities_at(origin))
    elif rows.host is None:  # they may have been multiplied on tensor cores then
        kept = kept._replace(rows=rows)
    matrix = hessian.with_penalty(kept.built.astype(dtype), problem, selection)
    matrix, damping = hessian.damped_for_lasso(matrix, problem, selection)
    moving = selection.of(hessian.without_reference(problem, point.theta))
    return Model(hessian.factorise(matrix, moving, selection), kept.rows, kept.at, damping)


def _solve(matrix: Matrix, on: Matrix, values: Matrix) -> Matrix:
    """NaN if rounding has left the matrix indefinite."""
    step, places = np.zeros(len(on), values.dtype), on.nonzero()[0]
    if len(places):
        face = matrix.take(places, axis=0).take(places, axis=1)
        solve = lapack_routine("posv", matrix)
        _, solution, failed = solve(face.T, values[places], lower=True, overwrite_a=True)
        step[places] = np.nan if failed else solution
    return step
