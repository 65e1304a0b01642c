"""The traced loop, for jit, vmap and grad: damped Newton's method in a `lax.while_loop`.

It cannot look at a value, so it has one precision, and shapes alone say how a step is solved for.
Each formula appears once in the program, since compiling is most of a small fit's time.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jax_linclass.core.arrays import Array
from jax_linclass.core.losses import Scalar
from jax_linclass.rows.resident import Resident
from jax_linclass.runtime.arrays import eps_of
from jax_linclass.runtime.trees import Flag, choose
from jax_linclass.solver.diagnosis.separation import separates, without_rounding
from jax_linclass.solver.gap import is_creeping
from jax_linclass.solver.line_search import FAR_OBJECTIVE, MAX_TRIES, MISJUDGED_LENGTH, descends
from jax_linclass.solver.objective import (
    Point,
    Problem,
    Theta,
    evaluate,
    slope_along,
)
from jax_linclass.solver.result import Status
from jax_linclass.solver.rounding import with_rounding
from jax_linclass.solver.traced import steps
from jax_linclass.solver.traced.steps import Memory, Plan

MOST_STALLS = 4
CUT = 0.25  # of a step that is too long
POLISHED_POWER = 1.2  # of eps: a decrement past which no step is worth taking


class State(NamedTuple):
    point: Point
    memory: Memory
    softened: Flag  # whether the last step was far too long
    gap: Scalar
    decrement: Scalar  # the least so far
    n_stalls: Int[Array, ""]  # steps in a row that showed no progress
    n_iter: Int[Array, ""]  # -1 until the starting point has been evaluated
    status: Int[Array, ""]  # -1 until the end


def newton(
    rows: Resident, problem: Problem, plan: Plan, theta: Theta, tol: Scalar, max_iter: Array
) -> State:
    """With a zero gradient the first step is zero, and its search evaluates the starting point."""
    eps = eps_of(theta)

    def iterate(state: State) -> State:
        point, started = state.point, state.n_iter >= 0

        # 1. Newton's step, and the bound on the gap that comes with it.
        may_end = state.n_iter >= max_iter
        step, proof, memory = steps.step_and_proof(
            rows, problem, plan, point, state.memory, state.softened, tol, may_end
        )
        step = jnp.where(started & jnp.isfinite(step), step, 0)
        decrement = abs(slope_along(problem, point.theta, point.gradient, step)) / 2
        gap = with_rounding(proof.gap, proof.sensitivity, plan.data_eps)
        gap = jnp.where(state.softened, jnp.inf, gap)

        # 2. The termination test. A proved fit goes on while its steps still gain digits.
        gaining = decrement < state.decrement / 2
        proved = (gap <= tol * point.objective) & (gap < jnp.inf)
        polished = ~gaining | (decrement < eps**POLISHED_POWER * point.objective)
        status = jnp.where(state.n_stalls >= MOST_STALLS, Status.STALLED, -1)
        status = jnp.where(may_end, Status.ITERATION_LIMIT, status)
        if plan.may_be_unpenalised:
            separated = _is_separated(rows, problem, point.theta, step) & ~proved
            status = jnp.where(separated, Status.SEPARATED, status)
        status = jnp.where(proved & (polished | may_end), Status.CONVERGED, status)

        # 3. Move along the step.
        found, length = _search(rows, problem, point, step, status < 0)
        too_long = (length == 0) | (decrement > point.objective)
        misled = (length < MISJUDGED_LENGTH) & too_long & ~state.softened
        creeping = is_creeping(proof, state.n_iter, eps)
        fell = found.objective < point.objective * (1 - 4 * eps)
        return State(
            point=found,
            memory=memory._replace(trusted=memory.trusted & (length == 1)),
            softened=jnp.where(started, misled, found.objective > FAR_OBJECTIVE) & (status < 0),
            gap=gap,
            decrement=jnp.where(started & (gaining | fell), decrement, state.decrement),
            n_stalls=jnp.where(fell | (started & gaining) | creeping, 0, state.n_stalls + 1),
            n_iter=state.n_iter + (status < 0),
            status=status.astype(jnp.int32),
        )

    infinity, unset = np.array(np.inf, theta.dtype), np.int32(-1)
    start = Point(theta, infinity, jnp.zeros_like(theta))
    memory = steps.first_memory(rows, problem, plan)
    state = State(start, memory, np.False_, infinity, infinity, np.int32(0), unset, unset)
    return jax.lax.while_loop(lambda state: state.status < 0, iterate, state)


def _search(
    rows: Resident, problem: Problem, start: Point, step: Theta, wanted: Flag
) -> tuple[Point, Scalar]:
    """The first length that descends, and its point. Or else zero, and the start."""

    def attempt(last: tuple) -> tuple:
        _, length, tries_left = last
        trial = evaluate(rows, problem, start.theta + (move := length * step))
        slopes = (slope_along(problem, start.theta, end.gradient, move) for end in (start, trial))
        accepted = descends(start, trial, *slopes)
        shorter = jnp.where(tries_left > 1, CUT * length, 0)
        return choose(accepted, (trial, length, 0), (start, shorter, tries_left - 1))

    first = start, np.ones((), step.dtype), jnp.where(wanted, np.int32(MAX_TRIES), 0)
    return jax.lax.while_loop(lambda last: last[2] > 0, attempt, first)[:2]


def _is_separated(rows: Resident, problem: Problem, theta: Theta, step: Theta) -> Flag:
    """If all rows are separated, theta shows it. If only some are, the step does, once the others
    have settled."""
    loose = problem.free & problem.unpenalised
    tried = [(theta * loose)[:, None], without_rounding(step * loose, (0.45,))]
    return separates(rows, problem, jnp.concatenate(tried, axis=1)).any()
