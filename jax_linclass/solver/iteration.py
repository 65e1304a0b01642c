"""The iteration: L-BFGS, preconditioned by curvature that is measured again when that pays."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jax_linclass.core.losses import Scalar
from jax_linclass.data.rows import Rows
from jax_linclass.data.tracing import while_loop
from jax_linclass.solver.curvature import Curvature, measure, prepared
from jax_linclass.solver.lasso import lasso_step
from jax_linclass.solver.line_search import Point, Search, search, slope
from jax_linclass.solver.memory import Memory, empty_memory, forget, newton_step, remember
from jax_linclass.solver.preconditioner import Preconditioner, invert
from jax_linclass.solver.problem import Problem, Theta, logits_at

GAINS_KEPT = 64
HIDDEN = 1e4  # times the promise

Flag = Bool[Array, ""]
Report = Callable[[int, float, float], None]  # iteration, objective, gap


class Limits(NamedTuple):
    tol: Scalar
    max_iter: Int[Array, ""]


class State(NamedTuple):
    point: Point
    memory: Memory
    n_iter: Int[Array, ""]  # -1 until the starting point has been evaluated
    gap: Scalar
    promise: Scalar  # the fall in the objective that the last step was expected to give
    gains: Float[Array, " kept"]  # the falls that the steps did give, newest first
    stretch: Scalar
    shortened: Flag  # whether the last step fell short of its end, and so of any exact zeros
    converged: Flag
    finished: Flag
    unresolved: Flag


class Round(NamedTuple):
    """The steps taken with one measurement of the curvature."""

    state: State
    n_steps: Int[Array, ""]
    gained: Scalar
    over: Flag


def minimise(
    rows: Rows,
    problem: Problem,
    theta: Theta,
    limits: Limits,
    curvature: Curvature | None = None,
    keep_curvature: bool = False,
    report: Report | None = None,
) -> tuple[State, Curvature | None]:
    """Descend from theta, at first with the given curvature if there is one."""

    def descend(state: State, curvature: Curvature) -> State:
        preconditioner = None if problem.plan.has_l1 else invert(curvature, problem)
        model = curvature if preconditioner is None else preconditioner

        def iterate(current: Round) -> Round:
            current, step = _propose(problem, model, limits, current)
            state = current.state
            if report is not None and state.n_iter >= 0:
                report(int(state.n_iter), float(state.point.objective), float(state.gap))
            found = search(rows, problem, state.point, step, ~state.finished)
            return _advance(problem, limits, current, step, found)

        if preconditioner is not None:
            state = state._replace(unresolved=preconditioner.unresolved)
        if problem.plan.kind == "full":  # old steps know less than a new Hessian
            state = state._replace(memory=forget(state.memory, True))
        zero = jnp.zeros_like(state.gap)
        start = Round(state, jnp.minimum(state.n_iter, 0), zero, state.finished)
        return while_loop(lambda current: ~current.over, iterate, start).state

    def measure_and_descend(carry: tuple) -> tuple:
        measured = measure(rows, problem, logits_at(carry[0].point.theta))
        return descend(carry[0], measured), measured if keep_curvature else None

    rows, state = prepared(rows, problem), _first_state(problem, theta)
    if curvature is not None:
        state = descend(state, curvature)
    carry = state, curvature if keep_curvature else None
    return while_loop(lambda carry: ~carry[0].finished, measure_and_descend, carry)


def _first_state(problem: Problem, theta: Theta) -> State:
    """With a zero gradient the first step is zero, and its search evaluates the starting point."""
    infinity, no = jnp.array(jnp.inf, theta.dtype), jnp.array(False)
    return State(
        point=Point(theta, infinity, jnp.zeros_like(theta)),
        memory=empty_memory(theta),
        n_iter=jnp.array(-1, jnp.int32),
        gap=infinity,
        promise=infinity,
        gains=jnp.zeros(GAINS_KEPT, theta.dtype),
        stretch=jnp.ones_like(infinity),
        shortened=no,
        converged=no,
        finished=~problem.valid | ((problem.prior > 0).sum() < 2),
        unresolved=no,
    )


def target_gap(problem: Problem, objective: Scalar, tol: Scalar) -> Scalar:
    """`tol` of the objective, and ten times `tol` of total log-likelihood for each parameter.

    Neither has units. The second keeps a column that few rows use from being left unfinished.
    """
    per_parameter = problem.free.size / problem.n_rows
    target = tol * jnp.minimum(objective, 10 * per_parameter)
    if problem.plan.unpenalised:
        # Separated rows must get close enough to certainty to be told from the rest.
        strict = tol * 1e-3 * jnp.minimum(per_parameter, 1e3 * objective + 1 / problem.n_rows)
        target = jnp.where(problem.unpenalised[:-1].any(), strict, target)
    return jnp.maximum(target, jnp.finfo(target.dtype).eps * jnp.minimum(per_parameter, 0.05))


def _estimate_gap(problem: Problem, state: State, promise: Scalar) -> Scalar:
    """The next step's promise would be the gap if the curvature were exact.

    It is not, so the recent gains count too: over the last eighth of the run they exceed what is
    left as long as that eighth at least halved it.
    """
    recent = jnp.where(jnp.arange(GAINS_KEPT) <= state.n_iter // 8, state.gains, 0).sum()
    if problem.plan.kind == "full":
        gap = 4 * jnp.maximum(promise, jnp.sqrt(promise) * jnp.sqrt(recent))
    else:
        gap = 2 * (promise + recent)
    plan = problem.plan
    if plan.kind == "diagonal" and not plan.has_l1 and plan.n_rotated < len(problem.l2) - 1:
        # The columns not turned may be near-collinear. Only the penalty limits what they hide.
        slope = state.point.gradient[:, :-1]
        bound = jnp.sum(jnp.where(slope == 0, 0, slope * slope / problem.l2[:-1])) / 2
        gap = jnp.maximum(gap, jnp.minimum(bound, HIDDEN * promise))
    return jnp.where(state.n_iter < 3, jnp.maximum(gap, 100 * promise), gap)


@partial(jax.jit, inline=True)
def _propose(
    problem: Problem, model: Curvature | Preconditioner, limits: Limits, current: Round
) -> tuple[Round, Theta]:
    """The next step, and whether it is worth taking."""
    state = current.state
    theta, objective, gradient = state.point
    started, settled = state.n_iter >= 0, jnp.array(True)
    if isinstance(model, Preconditioner):
        step, stretch = newton_step(state.memory, model, gradient)
    else:
        step, stretch = lasso_step(problem, model, state.memory, state.stretch, theta, gradient)
        step = jnp.where(started, step, 0)
        settled = ~state.shortened | ~((theta != 0) & (theta + step == 0)).any()
    promise = jnp.abs(slope(problem, theta, gradient, step)) / 2
    gap = _estimate_gap(problem, state, promise)
    converged = started & (gap <= target_gap(problem, objective, limits.tol))
    finished = converged & settled
    if problem.plan.polish:
        finished &= (promise >= state.promise) | (promise < 1e-22)
    state = state._replace(
        gap=gap,
        promise=jnp.where(started, promise, jnp.inf),
        stretch=stretch,
        converged=converged,
        finished=finished | (state.n_iter >= limits.max_iter),
    )
    return current._replace(state=state), step


@partial(jax.jit, inline=True)
def _advance(problem: Problem, limits: Limits, current: Round, step: Theta, found: Search) -> Round:
    state, moved = current.state, found.accepted
    point = jax.tree.map(partial(jnp.where, moved), found.point, state.point)
    step = jnp.where(moved, found.length * step, 0)
    memory = remember(state.memory, step, point.gradient - state.point.gradient)
    fresh = (current.n_steps <= 0) & ~state.memory.inverse.any()
    state = state._replace(
        point=point,
        memory=forget(memory, ~moved | (found.length < 0.01)),
        n_iter=state.n_iter + moved,
        gains=jnp.where(moved, jnp.append(found.gain, state.gains[:-1]), state.gains),
        shortened=found.length < 1,
        # If fresh curvature gives no descent, nothing will.
        finished=state.finished | (~moved & (fresh | state.converged)),
    )
    current = Round(state, current.n_steps + 1, current.gained + found.gain, ~moved)
    return current._replace(over=~moved | _worth_measuring(problem, limits, current))


def _worth_measuring(problem: Problem, limits: Limits, current: Round) -> Flag:
    """Whether the curvature may have changed, and more passes remain than measuring costs."""
    state, cost = current.state, problem.plan.rebuild_cost
    if problem.plan.lanes:  # a lane that measured out of step would hold up all the others
        return current.n_steps >= cost
    earlier = state.n_iter - current.n_steps
    changed = current.gained > 3e-3 * state.point.objective
    soon = jnp.clip(1.5 * earlier, cost / 5, cost / 2)
    wait = jnp.where(changed, soon, jnp.maximum(2 * cost, earlier / 2))
    span = jnp.clip(current.n_steps - 1, 1, 3)
    rate = jnp.log(state.gains[span] / state.gains[0]) / span
    to_go = jnp.log(state.gains[0] / target_gap(problem, state.point.objective, limits.tol))
    return (current.n_steps >= jnp.maximum(wait, 1)) & ~(to_go < rate * (cost / 2 + 3))
