"""Finding a length at which a step descends. The first length nearly always does, in one pass."""

from typing import NamedTuple

import numpy as np

from jax_linclass.core.losses import Scalar
from jax_linclass.rows.block import Rows
from jax_linclass.runtime.arrays import dot, eps_of
from jax_linclass.runtime.trees import Flag
from jax_linclass.solver.objective import Point, Problem, Theta, evaluate, lasso_change

MAX_TRIES = 30
ARMIJO = 1e-4  # the share of the slope's promise that the objective must fall by
WOLFE = 0.9  # the share of the slope that may be left at the step's end
LEAST_CUT, MOST_CUT = 0.5, 0.02
PATIENT_TRIES, IMPATIENT_CUT = 3, 1 / 8  # a step that is still too long is so by far
MISJUDGED_LENGTH = 0.01  # a step that is cut this short shows that the curvature misleads
FAR_OBJECTIVE = 20  # and so does a start that is this bad
STEEP = 0.25  # with this share of its slope left, a step is worth making longer
OBJECTIVE_ROUNDINGS = 16


class Found(NamedTuple):
    point: Point | None  # None if no length descends
    length: float
    n_passes: int


def descends(start: Point, trial: Point, before: Scalar, after: Scalar) -> Flag:
    """`before` and `after` are the slopes at the two ends of the move, times its length."""
    eps, rise = eps_of(start.theta), trial.objective - start.objective
    rounding = OBJECTIVE_ROUNDINGS * eps * (start.objective + 0.1)
    sufficient_decrease = rise < ARMIJO * before - rounding
    still_falling = (after <= 0) & (rise < eps**0.5 * start.objective)  # and so it was all the way
    # Where rounding hides the fall, the slopes decide, as in Hager and Zhang (2005). A row with a
    # huge cell can still have far to go when rounding hides those too.
    flat = abs(before) + abs(after) < eps * start.objective / OBJECTIVE_ROUNDINGS
    approximate_wolfe = (rise <= rounding) & ((after < -WOLFE * before) | flat)
    finite = abs(trial.objective + after) < np.inf
    return finite & (sufficient_decrease | still_falling | approximate_wolfe)


def search(rows: Rows, problem: Problem, start: Point, step: Theta, extends: bool) -> Found:
    """If it `extends`, a step that ends on a steep slope is doubled for as long as that gains."""
    best, too_long, length = Found(None, 0.0, 0), np.inf, 1.0
    for n_passes in range(1, MAX_TRIES + 1):
        move = step if length == 1 else _lengthened(problem, start.theta, step, length)
        trial = evaluate(rows, problem, start.theta + move)
        lasso = lasso_change(problem, start.theta, move)
        before, after = dot(start.gradient, move) + lasso, dot(trial.gradient, move) + lasso
        overshot = (
            length > 1 and best.point and after > 0 and trial.objective > best.point.objective
        )
        if descends(start, trial, before, after) and not overshot:
            best = Found(trial, length, n_passes)
            if too_long == np.inf and extends and after < STEEP * before:
                length *= 2
                continue
            # Rows that are all but certain have no curvature until a step runs into them. A step
            # that was cut back far short of them would gain little, and teach L-BFGS nothing.
            if not (after < WOLFE * before and 1.2 * length < too_long <= 1):
                break
        elif length > 1:
            break
        else:
            too_long = length
        if best.point:
            length = (best.length * too_long) ** 0.5
        else:
            cut = _parabola_minimum(float(trial.objective - start.objective), before, after)
            length *= cut * (IMPATIENT_CUT if n_passes > PATIENT_TRIES else 1)
    return best._replace(n_passes=n_passes)


def _lengthened(problem: Problem, theta: Theta, step: Theta, length: float) -> Theta:
    """Under L1, weights that a longer step would take past zero stop there."""
    if length < 1 or problem.l1 is None:
        return length * step
    crosses = ((theta + step) * (theta + length * step) <= 0) & (problem.l1 > 0)
    return np.where(crosses, -theta, length * step)


def _parabola_minimum(rise: float, before: Scalar, after: Scalar) -> float:
    """As a share of the move, within limits."""
    share = -before / (2 * (rise - before)) if rise > 0 else before / (before - after)
    return min(float(share), LEAST_CUT) if share > MOST_CUT else MOST_CUT
