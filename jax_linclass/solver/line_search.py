"""Finding a length at which a step descends. The first length nearly always does, in one pass."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jax_linclass.core.losses import Scalar
from jax_linclass.data.rows import Rows
from jax_linclass.data.tracing import while_loop
from jax_linclass.solver.lasso import l1_change
from jax_linclass.solver.problem import Problem, Theta, dot, evaluate

MAX_TRIES = 30


class Point(NamedTuple):
    theta: Theta
    objective: Scalar
    gradient: Theta  # of all but the L1 term


class Search(NamedTuple):
    point: Point
    length: Scalar  # of the step to `point` if accepted, else of the next one to try
    gain: Scalar  # the fall in the objective, judged from gradients, which round less
    accepted: Bool[Array, ""]
    tries_left: Int[Array, ""]
    too_short: Scalar
    too_long: Scalar


def slope(problem: Problem, theta: Theta, gradient: Theta, step: Theta) -> Scalar:
    """The change in the objective over the step, were the loss linear."""
    return dot(gradient, step) + (l1_change(problem, theta, step) if problem.plan.has_l1 else 0)


def search(rows: Rows, problem: Problem, start: Point, step: Theta, wanted: Array) -> Search:
    """Make no pass at all unless `wanted`."""

    def attempt(state: Search) -> Search:
        theta = start.theta + state.length * step
        return _judge(problem, start, step, state, Point(theta, *evaluate(rows, problem, theta)))

    one = jnp.ones_like(start.objective)
    tries = jnp.where(wanted, MAX_TRIES, 0)
    state = Search(start, one, 0 * one, jnp.array(False), tries, 0 * one, one)
    return while_loop(lambda state: state.tries_left > 0, attempt, state)


@partial(jax.jit, inline=True)
def _judge(problem: Problem, start: Point, step: Theta, state: Search, trial: Point) -> Search:
    step = state.length * step
    before = slope(problem, start.theta, start.gradient, step)
    after = slope(problem, start.theta, trial.gradient, step)
    rise = trial.objective - start.objective
    rounding = 16 * jnp.finfo(step.dtype).eps * (start.objective + 0.1)
    # A row with a huge cell can still have far to go when rounding hides all that it gains.
    blind = (
        jnp.abs(before) + jnp.abs(after) < (64 * jnp.finfo(step.dtype).eps) ** 2 * start.objective
    )
    descends = jnp.isfinite(trial.objective + after) & (
        (rise < 1e-4 * before - rounding)
        | (after <= 0)  # by convexity, the objective fell all the way
        | ((rise <= rounding) & ((after < -0.9 * before) | blind))
    )
    parabola = jnp.where(
        rise > rounding, -before / (2 * (rise - before)), before / (before - after)
    )
    shorter = jnp.where(parabola > 0.02, jnp.minimum(parabola, 0.5), 0.02)
    # A step that is still too long after several cuts is wrong by orders of magnitude.
    shorter = jnp.where(state.tries_left < MAX_TRIES - 3, shorter / 8, shorter)
    # Rows that are all but certain have no curvature until a step runs into them. A step that was
    # cut back far short of such a wall would gain little, and teach L-BFGS nothing of it.
    steep = descends & (after < 0.9 * before) & (state.too_long > 1.2 * state.length)
    too_short = jnp.where(descends, state.length, state.too_short)
    too_long = jnp.where(descends, state.too_long, state.length)
    between = jnp.where(too_short > 0, jnp.sqrt(too_short * too_long), state.length * shorter)
    accepted = descends & ~(steep & (state.tries_left > MAX_TRIES // 2))
    return Search(
        point=trial,
        length=jnp.where(accepted, state.length, between),
        gain=jnp.abs(before + after) / 2,
        accepted=accepted,
        tries_left=jnp.where(accepted, 0, state.tries_left - 1),
        too_short=too_short,
        too_long=too_long,
    )
