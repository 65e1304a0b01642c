"""Newton's method for many fits of the same rows at once, with an axis of fits in every formula.

Python's cost for each operation is then paid once, and the fits share their matrix products. It has
no safeguards: a fit that does not arrive is left unproved, for the eager loop to finish.
"""

import numpy as np

from jax_linclass.rows.block import Rows
from jax_linclass.solver import hessian
from jax_linclass.solver.gap import MOST_LOST, Model, Proof, prove
from jax_linclass.solver.objective import Point, Problem, Theta, evaluate, per_fit, probabilities_at

MOST_STEPS = 16
MOST_LEFT = 0.02  # of the fits; so few are finished sooner one by one
HEADROOM = 32  # a fit is ready when its decrement is this far within `tol`


def newton_side_by_side(
    rows: Rows, problem: Problem, theta: Theta, tol: float, max_iter: int, measures: bool
) -> tuple[Point, Proof, int]:
    """The rows have weights (fits, n), each line of which adds up to the problem's total."""
    moving = hessian.without_reference(problem, problem.free)
    problem = problem._replace(free=problem.free[:, None])
    point, length = evaluate(rows, problem, theta), np.ones((theta.shape[1], 1), theta.dtype)
    n_steps = min(MOST_STEPS, max_iter)
    for n_iter in range(n_steps + 1):
        matrices = hessian.penalised_hessian(rows, problem, probabilities_at(point))
        factor = hessian.factorise(matrices, moving)
        step = -problem.centred(factor.solve(point.gradient))
        waiting = -per_fit(point.gradient * step) / 2 > tol * point.objective / HEADROOM
        if np.mean(waiting & (factor.lost < MOST_LOST)) <= MOST_LEFT or n_iter == n_steps:
            break
        # A second step with the same Hessians costs much less than the first.
        trial = evaluate(rows, problem, point.theta + length * step)
        step = -problem.centred(factor.solve(trial.gradient))
        second = evaluate(rows, problem, trial.theta + length * step)
        fell = trial.objective <= point.objective * (1 + 1e-9)
        further = fell & (second.objective <= trial.objective)
        length = np.where(fell[:, None], 1, length / 4)
        point = second if further.all() else chosen(further, second, chosen(fell, trial, point))
    return point, prove(rows, problem, point, Model(factor, rows), measures)[0], n_iter


def chosen(condition: np.ndarray, yes: Point, no: Point) -> Point:
    theta, gradient = (np.where(condition[:, None], a, b) for a, b in zip(yes[:3:2], no[:3:2]))
    return Point(theta, np.where(condition, yes.objective, no.objective), gradient)
