"""Which weights a step may move, and how it is damped. Both loops use these formulas.

Each step fixes a sign for every weight in the set. The objective is then smooth, and `orthant.py`
minimises its quadratic model, with no weight crossing zero. So zeros are exact.
"""

from typing import NamedTuple

from jax_linclass.core.arrays import Array, namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.rows.block import Rows
from jax_linclass.runtime.arrays import eps_of, on_host, set_at
from jax_linclass.runtime.trees import Flag
from jax_linclass.solver.lasso.orthant import Values
from jax_linclass.solver.objective import (
    Mask,
    PerColumn,
    Point,
    Probabilities,
    Problem,
    Theta,
)

FIRST_DAMPING = 0.03  # Levenberg's. Ties between dummies or classes make the Hessian singular.
LESS_DAMPING, MORE_DAMPING, LEAST_DAMPING_IN_EPS = 1 / 16, 8, 16
PULL = 3  # of a weight's slope on its damping
WEAK_L2 = 1e-4
FEWEST_NEW, GROWTH = 100, 0.75  # weights that may enter in a step, and their share of those in use


class WorkingSet(NamedTuple):
    theta: Theta
    sign: Theta  # that each weight keeps in this step; 0 if it has no L1 penalty
    slope: Theta  # of the objective, in that orthant
    used: Mask


class Subproblem(NamedTuple):
    """The quadratic model that one step minimises."""

    rows: Rows
    problem: Problem
    at: Probabilities
    working: WorkingSet
    squares: PerColumn  # each column's mean square
    damping: Scalar | float


def choose_working_set(problem: Problem, point: Point, squares: PerColumn) -> WorkingSet:
    """The weights in use, and some of the zeros along which the objective falls fastest."""
    assert problem.l1 is not None
    xp, (theta, _, gradient, _) = namespace(point.theta), point
    sign = xp.sign(xp.where(theta != 0, theta, -gradient)) * (problem.l1 > 0)
    slope, used = gradient + problem.l1 * sign, problem.active(theta)
    falls = abs(gradient) - problem.l1  # the gradient is zero where a weight is not free
    wanting = (falls > 0) & ~used
    n_wanting = xp.count_nonzero(wanting)
    if on_host(theta) and not n_wanting:
        return WorkingSet(theta, sign, slope, used)
    if len(theta) > 1:
        # With all its classes, a column would have a direction that no logit sees.
        whole = (wanting | used | ~problem.free).all(axis=0) & (problem.l2 < WEAK_L2)
        least = xp.where(wanting, falls, xp.inf).argmin(axis=0)
        wanting &= ~(whole & (xp.arange(len(theta))[:, None] == least))
    room = xp.maximum(xp.minimum(FEWEST_NEW, problem.n_rows // 2), GROWTH * xp.count_nonzero(used))
    if on_host(theta) and n_wanting <= room:
        return WorkingSet(theta, sign, slope, used | wanting)
    falls /= xp.sqrt(squares)
    ranked = xp.sort(-falls[wanting] if on_host(theta) else xp.where(wanting, -falls, 0).ravel())
    entering = wanting & (-falls <= ranked[xp.minimum(room.astype(int), len(ranked) - 1)])
    return WorkingSet(theta, sign, slope, used | entering)


def recentred(problem: Problem, theta: Theta, step: Theta) -> Theta:
    """The step to the same probabilities at the least penalty.

    What all classes should give up is a median: of their weights, and of the points at which the
    L2 term would balance each number of signs (Li and Osher, 2009).
    """
    if (k := len(theta)) == 1:
        return step
    xp, step, l1, l2 = namespace(step), problem.centred(step), problem.l1, problem.l2
    assert l1 is not None
    moved = xp.where(problem.present, theta + step, 0)
    n_present = problem.present.sum(dtype=step.dtype)
    busy: slice | Array = slice(None)
    if on_host(step):  # most columns of wide data are zero in most classes, and stay so
        crowded = 2 * (moved != 0).sum(axis=0) >= n_present
        busy = (crowded | (abs(l2 * moved.sum(axis=0)) > l1)).nonzero()[0]
    moved, l1, l2 = moved[:, busy], l1[busy], l2[busy]
    surplus = n_present - 2 * xp.arange(k + 1, dtype=step.dtype)[:, None]
    balances = xp.where(surplus == 0, 0, surplus * l1 / (l2 * n_present))
    balances += xp.where(l2 > 0, moved.sum(axis=0) / n_present, 0)
    balances = xp.where(surplus < -n_present, -xp.inf, balances)
    points = xp.concatenate([xp.where(problem.present, moved, xp.inf), balances])
    shared = xp.where(problem.free[:, busy] & (l1 > 0), xp.sort(points, axis=0)[k], 0)
    zeroed = (moved == shared) & (shared != 0)
    return set_at(
        step, (slice(None), busy), xp.where(zeroed, -theta[:, busy], step[:, busy] - shared)
    )


def damped(diagonal: Values, damping: Scalar | float, slope: Values, squares: Values) -> Values:
    """The Hessian's diagonal.

    A column that only certain rows use has no curvature left, so its slope limits its step too.
    """
    least = LEAST_DAMPING_IN_EPS * eps_of(diagonal)
    return diagonal * (1 + damping + least) + (PULL * damping) * abs(slope) * squares


def next_damping(damping: Scalar | float, trusted: Flag | bool) -> Scalar | float:
    """Less if the model was minimised and its step was taken whole, and otherwise more."""
    if on_host(damping):
        return LESS_DAMPING * damping if trusted else min(MORE_DAMPING * damping, 1)
    xp = namespace(damping)
    return xp.where(trusted, LESS_DAMPING * damping, xp.minimum(MORE_DAMPING * damping, 1))
