"""L-BFGS for many logistic fits of the same dense rows, which share each pass over x.

One fit's pass waits on memory, so twenty cost little more. To a preconditioner, the fits look like
the classes of one model. As in `side_by_side.py`, a fit that does not arrive is left unproved.
"""

import math

import numpy as np

from jax_linclass.rows.block import Rows
from jax_linclass.runtime.arrays import eps_of
from jax_linclass.solver import hessian, lbfgs
from jax_linclass.solver.costs import Costs
from jax_linclass.solver.gap import Model, Proof, prove
from jax_linclass.solver.objective import Point, Problem, Theta, evaluate, per_fit, probabilities_at
from jax_linclass.solver.preconditioners.buying import Purchase, worth_buying
from jax_linclass.solver.preconditioners.offers import offers
from jax_linclass.solver.side_by_side import chosen

FEWEST_FITS = 3  # two lines of probabilities would pass for two classes
MOST_STEPS = 100
HEADROOM = 4  # a fit is ready when the gradient's own bound is this far within `tol`
NEARLY_THERE = 1e3  # times that, where no preconditioner would repay its price
FLOOR_IN_EPS, ROUNDINGS = 1e-5, 16  # of the objective: the least decrement, and the least rise


def descend_together(
    rows: Rows,
    problem: Problem,
    costs: Costs,
    theta: Theta,
    bought: Purchase | None,
    tol: float,
    max_iter: int,
) -> tuple[Point, Purchase | None, int]:
    """Every weight must have an L2 penalty. `bought` is a preconditioner from similar fits."""
    (_, n_fits, m), eps = theta.shape, eps_of(theta)
    as_classes = problem._replace(free=np.broadcast_to(problem.free, (n_fits, m)))
    problem = problem._replace(free=problem.free[:, None])
    on_offer = offers(costs._replace(k=n_fits), whole=False)
    point, length = evaluate(rows, problem, theta), np.ones((n_fits, 1), theta.dtype)
    pairs: list[tuple] = [()] * n_fits
    spent, last, decrement = 0 if bought is None else bought.spent, None, np.inf
    for n_iter in range(min(MOST_STEPS, max_iter) + 1):
        # 1. Stop once every gradient is small enough for a proof, or lost in rounding.
        bound = per_fit(point.gradient[..., :-1] ** 2 / (2 * problem.l2[:-1]))
        excess = np.maximum(bound, decrement) * HEADROOM / (tol * point.objective)
        excess = np.where(decrement > FLOOR_IN_EPS * eps * point.objective, excess, 0)
        if not (excess > 1).any() or n_iter == min(MOST_STEPS, max_iter):
            break

        # 2. Buy a preconditioner if it is due.
        whole = Point(point.theta, point.objective.sum(), point.gradient)
        to_go = math.inf if np.nanmax(excess) > NEARLY_THERE else 0
        if (rank := worth_buying(on_offer, bought, spent, to_go, whole, False)) is not None:
            at, spent = probabilities_at(point), spent + on_offer[rank].price
            built = on_offer[rank].build(rows, as_classes, lambda block, at=at: at(block)[1])  # type: ignore[misc]
            bought, pairs, last = Purchase(built, rank, spent, whole), [()] * n_fits, None
        assert bought is not None

        # 3. Take each fit's own step. One that does not descend is tried shorter next time.
        solved = bought.preconditioner.solve(point.gradient[0]) * as_classes.free
        here = point.theta[0], point.gradient[0], solved.astype(theta.dtype)
        if last is not None:
            changes = (now - then for now, then in zip(here, last))
            pairs = [*map(lbfgs.remember, pairs, *changes)]
        step = np.array([*map(lbfgs.quasi_newton_step, pairs, *here[1:])])
        trial = evaluate(rows, problem, point.theta + length * step)
        decrement = abs(per_fit(point.gradient * step)) / 2
        fell = trial.objective <= point.objective + ROUNDINGS * eps * (point.objective + 0.1)
        point = trial if fell.all() else chosen(fell, trial, point)
        length, last, spent = np.where(fell[:, None], 1, length / 4), here, spent + 1
    return point, bought, n_iter


def prove_together(rows: Rows, problem: Problem, point: Point, measures: bool) -> Proof:
    """With Newton's step in the bias alone, as the penalty answers for the other columns."""
    bias = hessian.Selection(np.array([len(problem.l2) - 1]))
    moving, problem = bias.of(problem.free), problem._replace(free=problem.free[:, None])
    matrices = hessian.penalised_hessian(rows, problem, probabilities_at(point), bias)
    model = Model(hessian.factorise(matrices, moving, bias), rows)
    return prove(rows, problem, point, model, measures)[0]
