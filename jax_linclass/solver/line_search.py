"""Finding a length at which a step descends. The first length nearly always does, in one pass."""

from functools import partial
from typing import NamedTuple

from jaxtyping import Array, Int

from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.rows.block import Rows
from jax_linclass.runtime.arrays import eps_of
from jax_linclass.runtime.control import Flag, choose, either, while_loop
from jax_linclass.runtime.tracing import roughly
from jax_linclass.solver.lasso import l1_change
from jax_linclass.solver.problem import Point, Problem, Theta, dot, evaluate

MAX_TRIES = 30
ARMIJO = 1e-4  # the share of the slope's promise that the objective must fall by
WOLFE = 0.9  # the share of the slope that may be left at the step's end
LEAST_CUT, MOST_CUT = 0.5, 0.02
PATIENT_TRIES = 3
IMPATIENT_CUT = 1 / 8  # a step that is still too long is so by orders of magnitude
OBJECTIVE_ROUNDINGS, SLOPE_ROUNDINGS = 16, 64


class Search(NamedTuple):
    point: Point
    length: Scalar  # of the step to `point` if accepted, else of the next one to try
    gain: Scalar  # the fall in the objective, judged from gradients, which round less
    accepted: Flag
    tries_left: Int[Array, ""]
    too_short: Scalar
    too_long: Scalar


def slope(problem: Problem, theta: Theta, gradient: Theta, step: Theta) -> Scalar:
    """The change in the objective over the step, were the loss linear."""
    return dot(gradient, step) + (l1_change(problem, theta, step) if problem.plan.has_l1 else 0)


def search(
    rows: Rows, problem: Problem, start: Point, step: Theta, wanted: Flag, exact: Flag
) -> Search:
    """Make no pass at all unless `wanted`. Only an `exact` one keeps off the tensor cores."""

    def attempt(last: Search) -> Search:
        move = last.length * step
        trial = partial(evaluate, rows, problem, start.theta + move)
        found = either(exact, trial, partial(roughly, trial)) if problem.plan.rough else trial()
        return _judge(problem, start, move, last, found)

    xp = namespace(step)
    one, tries = xp.ones((), step.dtype)[()], xp.int32(MAX_TRIES) * wanted
    first = Search(start, one, 0 * one, one < 0, tries, 0 * one, one)
    return while_loop(lambda last: last.tries_left > 0, attempt, first)


def _judge(problem: Problem, start: Point, move: Theta, last: Search, trial: Point) -> Search:
    xp, eps, length = namespace(move), eps_of(move), last.length
    before = slope(problem, start.theta, start.gradient, move)
    after = slope(problem, start.theta, trial.gradient, move)
    rise = trial.objective - start.objective
    rounding = OBJECTIVE_ROUNDINGS * eps * (start.objective + 0.1)
    # A row with a huge cell can still have far to go when rounding hides all that it gains.
    blind = abs(before) + abs(after) < (SLOPE_ROUNDINGS * eps) ** 2 * start.objective
    descends = (abs(trial.objective + after) < xp.inf) & (
        (rise < ARMIJO * before - rounding)
        | (after <= 0)  # by convexity, the objective fell all the way
        | ((rise <= rounding) & ((after < -WOLFE * before) | blind))  # as Hager and Zhang do
    )
    parabola = choose(rise > rounding, -before / (2 * (rise - before)), before / (before - after))
    cut = choose(parabola > MOST_CUT, choose(parabola < LEAST_CUT, parabola, LEAST_CUT), MOST_CUT)
    cut = choose(last.tries_left < MAX_TRIES - PATIENT_TRIES, cut * IMPATIENT_CUT, cut)
    # Rows that are all but certain have no curvature until a step runs into them. A step that was
    # cut back far short of such a wall would gain little, and teach L-BFGS nothing of it.
    steep = descends & (after < WOLFE * before) & (last.too_long > 1.2 * length)
    too_short = choose(descends, length, last.too_short)
    too_long = choose(descends, last.too_long, length)
    between = choose(too_short > 0, (too_short * too_long) ** 0.5, length * cut)
    accepted = descends & ~(steep & (last.tries_left > MAX_TRIES // 2))
    return Search(
        point=trial,
        length=choose(accepted, length, between),
        gain=abs(before + after) / 2,
        accepted=accepted,
        tries_left=choose(accepted, 0, last.tries_left - 1),
        too_short=too_short,
        too_long=too_long,
    )
