"""The iteration: L-BFGS, preconditioned by curvature that is measured again when that pays."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jax_linclass.core.losses import Scalar
from jax_linclass.data.rows import Rows
from jax_linclass.data.tracing import when, while_loop
from jax_linclass.solver.curvature import Curvature, measure, prepared
from jax_linclass.solver.exact import ExactInverse, exact_inverse
from jax_linclass.solver.lasso import l1_change, lasso_step, recentred
from jax_linclass.solver.line_search import Point, Search, search, slope
from jax_linclass.solver.memory import Memory, empty_memory, forget, newton_step, remember
from jax_linclass.solver.preconditioner import invert
from jax_linclass.solver.problem import Problem, Theta, dot, logits_at
from jax_linclass.solver.proof import Proof, no_proof, prove, with_rounding

GAINS_KEPT = 4
FIRST_REVIEW = 64  # steps, after which the proof is tried though the descent has not settled
MOST_STRIKES = 3
MARGIN = 0.8  # of `tol`, which leaves room to round the parameters to float32

Flag = Bool[Array, ""]
Report = Callable[["State", Problem], None]


class Limits(NamedTuple):
    tol: Scalar
    max_iter: Any
    eps: Any  # of the type in which the parameters are returned
    patient: Any  # whether to go on when the lack of a bound may have another remedy


class Review(NamedTuple):
    """The last try at the proof, which decides when to make the next."""

    proof: Proof
    least_gap: Scalar  # of all the tries
    objective: Scalar  # likewise
    goal: Scalar  # the decrement at which to try again
    deadline: Int[Array, ""]  # or the iteration
    strikes: Int[Array, ""]  # tries in a row that showed no progress


class State(NamedTuple):
    point: Point
    memory: Memory
    n_iter: Int[Array, ""]  # -1 until the starting point has been evaluated
    decrement: Scalar  # the fall in the objective that the last step was expected to give
    gains: Float[Array, " kept"]  # the falls that the steps did give, newest first
    stretch: Scalar
    shortened: Flag  # whether the last step fell short of its end, and so of any exact zeros
    stuck: Flag  # whether fresh curvature gave no descent
    due: Flag  # whether the descent waits for the proof
    review: Review
    converged: Flag
    finished: Flag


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

    def descend(state: State, curvature: Curvature | ExactInverse) -> State:
        model: Any = curvature
        if not problem.plan.has_l1 and not isinstance(curvature, ExactInverse):
            model = invert(curvature, problem)

        def iterate(current: Round) -> Round:
            current, step = _propose(problem, model, limits, current)
            state = current.state
            if report is not None and state.n_iter >= 0 and not state.due:
                report(state, problem)
            found = search(rows, problem, state.point, step, ~state.due)
            return _advance(problem, limits, current, step, found)

        def iterate_and_prove(current: Round) -> Round:
            current = while_loop(lambda c: ~c.over & ~c.state.due, iterate, current)
            state = current.state
            state = when(state.due, partial(_prove_and_review, rows, problem, limits, state), state)
            if report is not None and state.finished:
                report(state, problem)
            return current._replace(state=state)

        if problem.plan.kind in ("full", "exact"):  # old steps know less than a new Hessian
            state = state._replace(memory=forget(state.memory, True))
        start = Round(state, jnp.minimum(state.n_iter, 0), 0 * state.stretch, state.finished)
        return while_loop(lambda c: ~c.over & ~c.state.finished, iterate_and_prove, start).state

    def measure_and_descend(carry: tuple) -> tuple:
        state, theta = carry[0], carry[0].point.theta
        if problem.plan.kind == "exact":
            columns = jnp.arange(theta.shape[1])
            return descend(state, exact_inverse(rows, problem, theta, columns, damped=False)), None
        measured = partial(measure, rows, problem, logits_at(theta))
        fresh = measured() if curvature is None else when(state.n_iter >= 0, measured, curvature)
        return descend(state, fresh), fresh if keep_curvature else None

    rows, state = prepared(rows, problem), _first_state(problem, theta)
    if curvature is not None and problem.plan.lanes:  # all lanes share these products
        state, curvature = descend(state, curvature), None
    carry = state, curvature if keep_curvature else None
    return while_loop(lambda carry: ~carry[0].finished, measure_and_descend, carry)


def _prove_and_review(rows: Rows, problem: Problem, limits: Limits, state: State) -> State:
    if problem.plan.has_l1 and len(state.point.theta) > 1:
        theta, objective, gradient = state.point
        move = recentred(problem, theta) - theta
        objective += l1_change(problem, theta, move) + dot(problem.l2 * move, theta + move / 2)
        state = state._replace(point=Point(theta + move, objective, gradient + problem.l2 * move))
    return _review(problem, limits, state, prove(rows, problem, state.point))


def _first_state(problem: Problem, theta: Theta) -> State:
    """With a zero gradient the first step is zero, and its search evaluates the starting point."""
    infinity, no = jnp.array(jnp.inf, theta.dtype), jnp.array(False)
    return State(
        point=Point(theta, infinity, jnp.zeros_like(theta)),
        memory=empty_memory(theta),
        n_iter=jnp.array(-1, jnp.int32),
        decrement=infinity,
        gains=jnp.zeros(GAINS_KEPT, theta.dtype),
        stretch=jnp.ones_like(infinity),
        shortened=no,
        stuck=no,
        due=no,
        review=Review(
            no_proof(theta.dtype), infinity, infinity, infinity, *jnp.int32([FIRST_REVIEW, 0])
        ),
        converged=no,
        finished=~problem.valid | ((problem.prior > 0).sum() < 2),
    )


def _first_goal(problem: Problem, objective: Scalar, tol: Scalar) -> Scalar:
    """The decrement at which the proof is worth a try.

    It counts the log-likelihood for each parameter too, so that a column which few rows use is not
    left unfinished.
    """
    per_parameter = problem.free.size / problem.n_rows
    goal = tol * jnp.minimum(objective, 10 * per_parameter)
    goal /= 32 if problem.plan.kind == "full" else 4  # where steps gain most, one more is cheap
    if problem.plan.unpenalised:
        # Separated rows must get close enough to certainty to be told from the rest.
        strict = tol * 1e-3 * jnp.minimum(per_parameter, 1e3 * objective + 1 / problem.n_rows)
        goal = jnp.where(problem.unpenalised[:-1].any(), strict, goal)
    return jnp.maximum(goal, jnp.finfo(goal.dtype).eps * jnp.minimum(per_parameter, 0.05) / 4)


def _has_fallen(state: State, tol: Scalar) -> Flag:
    """Whether the objective is clearly lower than at the last review."""
    share = 10 * jnp.maximum(tol, 4 * jnp.finfo(tol.dtype).eps)
    return state.point.objective * (1 + share) < state.review.objective


@partial(jax.jit, inline=True)
def _propose(problem: Problem, model: Any, limits: Limits, current: Round) -> tuple[Round, Theta]:
    """The next step, and whether to try the proof instead."""
    state = current.state
    theta, objective, gradient = state.point
    started, settled = state.n_iter >= 0, jnp.array(True)
    if problem.plan.has_l1:
        step, stretch = lasso_step(problem, model, state.memory, state.stretch, theta, gradient)
        step = jnp.where(started, step, 0)
        settled = ~state.shortened | ~((theta != 0) & (theta + step == 0)).any()
    else:
        step, stretch = newton_step(state.memory, model, gradient)
    decrement = jnp.abs(slope(problem, theta, gradient, step)) / 2
    goal = _first_goal(problem, objective, limits.tol)
    goal = jnp.where(_has_fallen(state, limits.tol), goal, jnp.minimum(goal, state.review.goal))
    ready = settled & (decrement < goal)
    if problem.plan.polish:
        ready &= (decrement >= state.decrement) | (decrement < 1e-22)
    late = state.n_iter >= jnp.minimum(state.review.deadline, limits.max_iter)
    state = state._replace(
        decrement=jnp.where(started, decrement, jnp.inf),
        stretch=stretch,
        due=started & (ready | late),
    )
    return current._replace(state=state), step


@partial(jax.jit, inline=True)
def _advance(problem: Problem, limits: Limits, current: Round, step: Theta, found: Search) -> Round:
    state, moved = current.state, found.accepted
    point = jax.tree.map(partial(jnp.where, moved), found.point, state.point)
    step = jnp.where(moved, found.length * step, 0)
    memory = remember(state.memory, step, point.gradient - state.point.gradient, moved)
    failed = ~moved & ~state.due
    stuck = failed & (current.n_steps <= 0) & ~state.memory.inverse.any()
    state = state._replace(
        point=point,
        memory=forget(memory, failed | (moved & (found.length < 0.01))),
        n_iter=state.n_iter + moved,
        gains=jnp.where(moved, jnp.append(found.gain, state.gains[:-1]), state.gains),
        shortened=jnp.where(moved, found.length < 1, state.shortened),
        stuck=stuck,
        due=state.due | stuck,
    )
    current = Round(state, current.n_steps + moved, current.gained + found.gain, failed)
    return current._replace(over=failed | (moved & _worth_measuring(problem, limits, current)))


@partial(jax.jit, inline=True)
def _review(problem: Problem, limits: Limits, state: State, proof: Proof) -> State:
    """Stop if the proof holds or if nothing comes of further steps. Otherwise set the next try."""
    last, objective = state.review, state.point.objective
    proof = proof._replace(gap=with_rounding(proof.gap, proof.sensitivity, limits.eps))
    target = MARGIN * limits.tol * objective
    converged = proof.gap <= target
    # Each step takes a row that is on its way to certainty about one logit further.
    until_underflow = -1.5 * np.log(jnp.finfo(objective.dtype).tiny)
    progress = (
        (proof.gap < 0.7 * last.least_gap)
        | (state.decrement < last.goal)
        | _has_fallen(state, limits.tol)
        | (proof.outside & ~proof.singular & (state.n_iter < until_underflow))
    )
    strikes = jnp.where(progress, 0, last.strikes + 1)
    # Under L1, the bound falls only as the root of the decrement.
    short = (target / proof.gap / 2) ** (2 if problem.plan.has_l1 else 1)
    goal = state.decrement * jnp.where(short > 0, jnp.clip(short, 1e-6, 0.3), 0.01)
    goal = jnp.where(_has_fallen(state, limits.tol), goal, jnp.minimum(goal, last.goal))
    ready = state.decrement < _first_goal(problem, objective, limits.tol)
    deadline = state.n_iter + jnp.where(ready, 8 + state.n_iter // 4, FIRST_REVIEW)
    other_remedy = proof.singular | (problem.unpenalised[:-1].any() & (proof.gap == jnp.inf))
    given_up = state.stuck | (strikes >= MOST_STRIKES) | (other_remedy & ~limits.patient)
    return state._replace(
        due=jnp.array(False),
        review=Review(
            proof,
            jnp.minimum(proof.gap, last.least_gap),
            jnp.minimum(objective, last.objective),
            goal,
            deadline,
            strikes,
        ),
        converged=converged,
        finished=converged | given_up | (state.n_iter >= limits.max_iter),
    )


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
    goal = jnp.minimum(_first_goal(problem, state.point.objective, limits.tol), state.review.goal)
    to_go = jnp.log(state.gains[0] / (4 * goal))
    # A row on its way to certainty loses its curvature from one step to the next.
    if problem.plan.kind in ("full", "exact") and problem.plan.sample_rows is None:
        wait, to_go = (
            jnp.where(state.review.proof.outside, a, b) for a, b in ((1, wait), (jnp.inf, to_go))
        )
    return (current.n_steps >= jnp.maximum(wait, 1)) & ~(to_go < rate * (cost / 2 + 3))
