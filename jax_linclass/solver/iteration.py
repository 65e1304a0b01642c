"""The iteration: L-BFGS on measured curvature, which is measured again when that pays.

Three loops nest. A round measures the curvature. Within it, steps go on until the proof is due,
and after a proof that fails they go on again.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Array, Float, Int

from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.rows.block import Rows
from jax_linclass.runtime.arrays import on_host
from jax_linclass.runtime.batching import by_lane
from jax_linclass.runtime.control import (
    Flag,
    choose,
    in_threads,
    known_true,
    larger,
    smaller,
    when,
    while_loop,
)
from jax_linclass.runtime.tracing import roughly
from jax_linclass.solver import gram
from jax_linclass.solver.lasso import lasso_step, recentred
from jax_linclass.solver.lbfgs import Pairs, forget, no_pairs, quasi_newton_step, remember
from jax_linclass.solver.line_search import Search, search, slope
from jax_linclass.solver.plan import Measured
from jax_linclass.solver.problem import Point, Problem, Theta, evaluate, logits_at
from jax_linclass.solver.proof import prove
from jax_linclass.solver.review import Limits, Review, first_review, goal, review
from jax_linclass.solver.walls import logits_before_walls

T = TypeVar("T")

GAINS_KEPT = 4
FADING, BUMPY = 0.85, 1.2  # each step; and the bumpiness at which curvature lasts only one
AMPLE_ROWS = 10  # in a sample, for each parameter
POLISHED = 1e-22  # a decrement that leaves the parameters right to about ten digits
MISJUDGED_LENGTH = 0.01  # a step cut this short shows that the pairs mislead
ROUGH_FLOOR, HIGHEST_ROUGH_FLOOR = 1e-6, 1e-3  # of the objective: decrements that TF32 still sees
CURVATURE_CHANGING_GAIN = 3e-3  # of the objective


class State(NamedTuple):
    point: Point
    pairs: Pairs
    n_iter: Int[Array, ""]  # -1 until the starting point has been evaluated
    decrement: Scalar  # the fall in the objective that the last step was expected to give
    gains: Float[Array, " kept"]  # the falls that the steps did give, newest first
    scaling: Scalar  # L-BFGS's factor on the inverse curvature
    shortened: Flag  # whether the last step fell short of its end, and so of any exact zeros
    bumpiness: Scalar  # a fading count of the steps that did
    overshoot: Theta | None  # and what was cut off the last of them, under Newton's method
    stuck: Flag  # whether fresh curvature gave no descent
    due: Flag  # whether the descent waits for the proof
    exact: Flag  # whether passes are at full precision, as they are from near the end
    review: Review


class Round(NamedTuple):
    """The steps taken with one measurement of the curvature."""

    state: State
    n_steps: Int[Array, ""]
    gained: Scalar
    over: Flag


Direction = Callable[[State], tuple[Theta, Scalar]]  # the next step, and the new scaling
Report = Callable[[State], None]


def minimise(
    rows: Rows,
    problem: Problem,
    theta: Theta,
    limits: Limits,
    curvature: Measured | None = None,
    report: Report | None = None,
) -> tuple[State, Measured | None]:
    """Descend from theta. Given curvature to start with, it also returns the last that it used."""
    plan, state = problem.plan, _first_state(problem, theta)
    if plan.curvature.sample_rows is not None:
        rows = rows.with_lengths(gram.row_lengths, problem.scale)
    if on_host(theta) and not plan.lanes and limits.max_iter == 0:  # which needs no curvature
        state = state._replace(point=evaluate(rows, problem, theta), n_iter=state.n_iter + 1)
        return _reviewed(rows, problem, limits, report, state._replace(due=~state.due)), curvature
    descend = partial(_descend, rows, problem, limits, report)

    def one_round(carry: tuple[State, Measured | None]) -> tuple[State, Measured | None]:
        state, last = carry
        logits, moving = logits_at(state.point.theta), problem
        if plan.has_l1:
            moving = problem._replace(free=problem.active(state.point.theta))
        if state.overshoot is not None and not known_true(~state.overshoot.any()):
            logits = logits_before_walls(state.point.theta, state.overshoot)
        measure = partial(_by_plan, plan.curvature.measure, rows, moving, logits)
        measure = partial(roughly, measure) if plan.rough else measure
        if last is None:
            return descend(state, measure()), None
        measured = when(state.n_iter >= 0, measure, last)
        return descend(state, measured), measured

    if curvature is not None and plan.lanes:  # outside the loop, all lanes share its products
        state, curvature = descend(state, curvature), None
    return while_loop(lambda carry: ~carry[0].review.finished, one_round, (state, curvature))


def _by_plan(stage: Callable[..., T], rows: Rows, problem: Problem, at: object) -> T:
    if stage.__name__ not in problem.plan.apart:
        return stage(rows, problem, at)
    return by_lane(stage, rows, problem, at, mapper=in_threads)


def _first_state(problem: Problem, theta: Theta) -> State:
    """With a zero gradient the first step is zero, and its search evaluates the starting point."""
    xp, plan, nothing = namespace(theta), problem.plan, first_review(problem)
    infinity, no = nothing.goal, nothing.converged
    return State(
        point=Point(theta, infinity, xp.zeros_like(theta)),
        pairs=no_pairs(theta),
        n_iter=xp.int32(-1),
        decrement=infinity,
        gains=xp.zeros(GAINS_KEPT, theta.dtype),
        scaling=xp.ones_like(infinity)[()],
        shortened=no,
        bumpiness=xp.zeros_like(infinity)[()],
        overshoot=xp.zeros_like(theta) if plan.curvature.complete and not plan.lanes else None,
        stuck=no,
        due=no,
        exact=no | (not plan.rough),
        review=nothing,
    )


def _descend(
    rows: Rows,
    problem: Problem,
    limits: Limits,
    report: Report | None,
    state: State,
    curvature: Measured,
) -> State:
    """One round."""
    direction = _direction(problem, curvature)

    def step(current: Round) -> Round:
        state, move = _propose(problem, limits, direction, current.state)
        if known_true(state.due):
            return current._replace(state=state)
        if report is not None and state.n_iter >= 0:
            report(state)
        found = search(rows, problem, state.point, move, ~state.due, state.exact)
        return _advance(problem, limits, current._replace(state=state), move, found)

    def steps_and_proof(current: Round) -> Round:
        current = while_loop(lambda c: ~c.over & ~c.state.due, step, current)
        if problem.plan.rough:
            current = current._replace(state=_sharpened(rows, problem, current.state))
        return current._replace(state=_reviewed(rows, problem, limits, report, current.state))

    # Old steps know less than a new Hessian.
    state = state._replace(pairs=forget(state.pairs, problem.plan.curvature.complete))
    start = Round(state, smaller(state.n_iter, 0), 0 * state.scaling, state.review.finished)
    return while_loop(lambda c: ~c.over & ~c.state.review.finished, steps_and_proof, start).state


def _direction(problem: Problem, curvature: Measured) -> Direction:
    if problem.plan.has_l1:
        return lambda s: lasso_step(problem, curvature, s.pairs, s.scaling, s.point)
    inverse = curvature.inverse(problem)
    return lambda s: quasi_newton_step(s.pairs, inverse, s.point.gradient)


def _propose(
    problem: Problem, limits: Limits, direction: Direction, state: State
) -> tuple[State, Theta]:
    """The next step, and whether to try the proof instead."""
    (theta, objective, gradient), started = state.point, state.n_iter >= 0
    if known_true(~started):
        return state, gradient
    step, scaling = direction(state)
    decrement = abs(slope(problem, theta, gradient, step)) / 2
    ready = decrement < goal(problem, limits, state.review, objective)
    if problem.plan.has_l1:
        step = choose(started, step, 0)
        ready &= ~state.shortened | ~((theta != 0) & (theta + step == 0)).any()
    if problem.plan.polish:
        ready &= (decrement >= state.decrement) | (decrement < POLISHED)
    if problem.plan.rough:  # a step that was cut short this late has met rounding's floor already
        floor = ROUGH_FLOOR + state.shortened * (HIGHEST_ROUGH_FLOOR - ROUGH_FLOOR)
        ready |= ~state.exact & (decrement < floor * objective)
    late = state.n_iter >= smaller(state.review.deadline, limits.max_iter)
    decrement = choose(started, decrement, float("inf"))
    return state._replace(decrement=decrement, scaling=scaling, due=started & (ready | late)), step


def _advance(problem: Problem, limits: Limits, current: Round, step: Theta, found: Search) -> Round:
    xp, state, moved = namespace(step), current.state, found.accepted
    point, failed = choose(moved, found.point, state.point), ~moved & ~state.due
    stuck = failed & (current.n_steps <= 0) & ~state.pairs.inverse.any()
    cut, overshoot = moved & (found.length < 1), state.overshoot
    if overshoot is not None:
        overshoot = choose(cut, (1 - found.length) * step, overshoot * state.shortened / 2)
    step = choose(moved, found.length * step, 0)
    misjudged = moved & (found.length < MISJUDGED_LENGTH)
    # With no pairs to blame, it is the curvature that misleads.
    stale = misjudged & ~state.pairs.inverse.any() & (current.n_steps > 0)
    stale = stale & (not problem.plan.lanes)
    pairs = remember(state.pairs, step, point.gradient - state.point.gradient, moved)
    state = state._replace(
        point=point,
        pairs=forget(pairs, failed | misjudged),
        n_iter=state.n_iter + moved,
        gains=choose(moved, xp.concatenate([found.gain[None], state.gains[:-1]]), state.gains),
        shortened=choose(moved, found.length < 1, state.shortened),
        bumpiness=FADING * state.bumpiness + cut,
        overshoot=overshoot,
        stuck=stuck,
        due=state.due | stuck,
    )
    current = Round(state, current.n_steps + moved, current.gained + found.gain, failed)
    over = failed | stale | (moved & _worth_measuring(problem, limits, current))
    return current._replace(over=over)


def _sharpened(rows: Rows, problem: Problem, state: State) -> State:
    """Where tensor cores would have called for the proof, go on at full precision instead."""
    switch = state.due & ~state.exact
    point = when(switch, partial(evaluate, rows, problem, state.point.theta), state.point)
    flags = {
        "exact": state.exact | switch,
        "due": state.due & ~switch,
        "stuck": state.stuck & ~switch,
    }
    return state._replace(point=point, **flags)  # type: ignore[arg-type]


def _reviewed(
    rows: Rows, problem: Problem, limits: Limits, report: Report | None, state: State
) -> State:
    """After the proof, if it is due."""
    try_proof = partial(_try_proof, rows, problem, limits, state)
    point, last = when(state.due, try_proof, (state.point, state.review))
    state = state._replace(point=point, review=last, due=state.due & False)
    if report is not None and last.finished:
        report(state)
    return state


def _try_proof(rows: Rows, problem: Problem, limits: Limits, state: State) -> tuple[Point, Review]:
    point = state.point
    if problem.plan.has_l1 and len(point.theta) > 1:
        point = recentred(problem, point)
    progress = point.objective, state.decrement, state.n_iter, state.stuck
    return point, review(
        problem, limits, state.review, _by_plan(prove, rows, problem, point), *progress
    )


def _worth_measuring(problem: Problem, limits: Limits, current: Round) -> Flag:
    """Whether the curvature may have changed, and more passes remain than measuring costs."""
    (state, n_steps, gained, _), plan = current, problem.plan
    xp, cost, objective = namespace(gained), plan.measure_passes, state.point.objective
    if plan.lanes:  # a lane that measured out of step would hold up all the others
        return n_steps >= cost
    # The wait grows with the run, and is much longer once the curvature has stopped changing.
    earlier = (state.n_iter - n_steps).astype(gained.dtype)
    soon, late = smaller(larger(1.5 * earlier, cost / 5), cost / 2), larger(earlier / 2, 2 * cost)
    wait = choose(gained > CURVATURE_CHANGING_GAIN * objective, soon, late)
    # Rows that are on their way to certainty, or back, change their curvature at every step.
    creeping = state.review.proof.outside & (plan.curvature.sample_rows is None)
    # A thin sample cuts steps short by its own noise, which only L-BFGS's pairs can correct.
    thin = (plan.curvature.sample_rows or np.inf) < AMPLE_ROWS * problem.free.size
    bumpy = (state.bumpiness > BUMPY) & (not thin)
    changing = (creeping | bumpy) & plan.curvature.complete & (n_steps >= 1)
    if known_true((n_steps < wait) | changing):
        return changing
    # At the rate of the last few steps, the goal may come sooner than a measurement would pay.
    back = smaller(larger(n_steps - 1, 1), GAINS_KEPT - 1)
    rate = xp.log(state.gains[back] / state.gains[0]) / back.astype(gained.dtype)
    to_go = xp.log(state.gains[0] / (4 * goal(problem, limits, state.review, objective)))
    return changing | ((n_steps >= larger(wait, 1)) & ~(to_go < rate * (cost / 2 + 3)))
