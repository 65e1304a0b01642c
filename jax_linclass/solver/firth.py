"""Firth's objective, and its minimum with or without linear constraints.

It is the loss less half the logarithm of the information's determinant (Firth, 1993). That term
rises without limit as rows become certain, so a minimum exists even if the classes are separated.
The objective need not be convex, and so nothing here is a proof.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jax_linclass.core import losses
from jax_linclass.core.arrays import Array
from jax_linclass.core.losses import PerClass, PerLogit
from jax_linclass.rows.block import Block, Rows
from jax_linclass.solver import gram, hessian, lbfgs
from jax_linclass.solver.gap import MOST_LOST
from jax_linclass.solver.line_search import MAX_TRIES, descends
from jax_linclass.solver.objective import (
    Point,
    Probabilities,
    Problem,
    Theta,
    evaluate,
    probabilities_at,
)

LONGEST_STEP = 5  # in logits per standard deviation of a column, unless some weight is larger
RESTARTS = 16
NEAR_SEPARATION = 5  # the summed loss for each parameter, below which a fit is started again
DISTINCT = 1e-5  # of two minima, in the log likelihood
Constraints = Float[np.ndarray, "count k m"]  # linear functions of theta, to be held as they are


class Penalised(NamedTuple):
    point: Point  # whose objective is infinite where the information is singular
    factor: hessian.Factor  # of the mean information


class Minimum(NamedTuple):
    at: Penalised
    decrement: float
    n_iter: int


def penalised(rows: Rows, problem: Problem, theta: Theta) -> Penalised:
    """In three passes. The problem has no other penalty."""
    point, total = evaluate(rows, problem, theta), problem.total_weight
    at, moving = probabilities_at(point), hessian.without_reference(problem, theta)
    factor = hessian.factorise(hessian.penalised_hessian(rows, problem, at), moving)
    log_determinant = np.sum(np.log(total) - 2 * np.log(factor.root.diagonal()[moving.ravel()]))
    objective = point.objective - log_determinant / (2 * total)
    pull = rows.reduce(_block_pull, at, roots_of(factor, problem), copies=True) * problem.free
    objective = objective if factor.lost < MOST_LOST and np.isfinite(objective) else np.inf
    return Penalised(Point(theta, np.float64(objective), point.gradient - pull / total), factor)


def roots_of(factor: hessian.Factor, problem: Problem) -> Float[Array, "k order m"]:
    """R, with R' R the inverse of the whole information, as a block of columns for each logit."""
    blocks = factor.root.reshape(-1, *problem.free.shape).swapaxes(0, 1)
    return np.ascontiguousarray(blocks) / np.sqrt(problem.total_weight)


def logit_moments(roots: Array, a: gram.Transposed, p: PerClass) -> tuple[PerLogit, PerLogit]:
    """With M the covariance of a row's logits: its diagonal, and M p."""
    whitened = roots @ a
    mixed = (whitened * p[-len(roots) :, None]).sum(axis=0)
    return (whitened * whitened).sum(axis=1), (whitened * mixed).sum(axis=1)


def _block_pull(block: Block, at: Probabilities, roots: Array) -> Theta:
    """The gradient of half the log determinant. In a row's logits it is W (diag M - 2 M p) / 2,
    with W the row's curvature: for two classes, its leverage times 1/2 - p."""

    def product(a: gram.Transposed, weight: Array, p: PerClass) -> Theta:
        variances, with_mean = logit_moments(roots, a, p)
        return (losses.curvature_times(p, variances / 2 - with_mean) * weight) @ a.T

    return gram.in_pieces(product, block.design, block.weight, roots[..., 0].size, at(block))


def unit_moves(start: Penalised, constraints: Constraints) -> Float[np.ndarray, "count k*m"]:
    """For each constraint, the step that raises it by 1, holds the others, and by the information
    costs least."""
    answers = np.array([start.factor.solve(one).ravel() for one in constraints])
    return np.linalg.solve(constraints.reshape(answers.shape) @ answers.T, answers)


def minimise(
    rows: Rows,
    problem: Problem,
    start: Penalised,
    goal: float,
    max_iter: int,
    constraints: Constraints | None = None,
) -> Minimum:
    """Fisher's scoring, which L-BFGS corrects for the penalty's own curvature. `goal` is the
    decrement at which to stop."""
    here, n_iter = start, 0
    history: list[tuple[Theta, Theta]] = []

    def solve(v: Theta) -> Theta:
        solved = here.factor.solve(v)
        if constraints is None:
            return solved
        changes = constraints.reshape(moves.shape) @ solved.ravel()
        return solved - (changes @ moves).reshape(v.shape)

    while True:
        point, pairs = here.point, ()
        moves = np.zeros(0) if constraints is None else unit_moves(here, constraints)
        for move, change in history[-lbfgs.N_PAIRS :]:
            pairs = lbfgs.remember(pairs, move, change, solve(change))
        step = lbfgs.quasi_newton_step(pairs, point.gradient, solve(point.gradient))
        decrement = abs(float(np.vdot(point.gradient, step))) / 2
        if not decrement > goal or n_iter >= max_iter:
            return Minimum(here, decrement, n_iter)
        if (moved := _search(rows, problem, point, step)) is not None:
            history.append((moved.point.theta - point.theta, moved.point.gradient - point.gradient))
            here, n_iter = moved, n_iter + 1
        elif history:
            history = []
        else:
            return Minimum(here, decrement, n_iter)


def lowest(rows: Rows, problem: Problem, theta: Theta, goal: float, max_iter: int) -> Minimum:
    """Near separation there are often several minima, and the one next to `theta` may be a poor
    one. So this starts again from seeded points further out, and keeps the best."""
    best = minimise(rows, problem, penalised(rows, problem, theta), goal, max_iter)
    loss = evaluate(rows, problem, best.at.point.theta).objective * problem.total_weight
    if loss > NEAR_SEPARATION * theta.size or best.n_iter >= max_iter:
        return best
    rng, distinct = np.random.default_rng(0), DISTINCT / problem.total_weight
    for _ in range(RESTARTS):
        point, roots = best.at.point, roots_of(best.at.factor, problem)
        error = rng.normal(size=roots.shape[1]) @ roots  # a draw with the estimate's covariance
        far = theta + (point.theta - theta + error) * rng.uniform(0.5, 4, theta.shape[1])
        starts = (
            penalised(rows, problem, point.theta + (far - point.theta) / 2**i) for i in range(9)
        )
        start = next((start for start in starts if start.point.objective < np.inf), best.at)
        rough = minimise(rows, problem, start, distinct, min(4 * best.n_iter, max_iter))
        if rough.decrement <= distinct and rough.at.point.objective < point.objective - distinct:
            best = minimise(rows, problem, rough.at, goal, max_iter)
            best = best._replace(n_iter=best.n_iter + rough.n_iter)
    return best


def _search(rows: Rows, problem: Problem, start: Point, step: Theta) -> Penalised | None:
    # A long step can lower the objective and yet land where the information has lost its digits.
    step = step * min(1, max(LONGEST_STEP, abs(start.theta).max()) / abs(step).max())
    for _ in range(MAX_TRIES):
        trial = penalised(rows, problem, start.theta + step)
        slopes = (np.vdot(end.gradient, step) for end in (start, trial.point))
        if descends(start, trial.point, *slopes):  # type: ignore[call-arg]
            return trial
        step = step / 2
    return None
