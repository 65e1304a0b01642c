"""When to try the proof, and what to do after each try: stop, give up, or set the next."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Int

from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.runtime.arrays import eps_of
from jax_linclass.runtime.control import Flag, choose, larger, smaller
from jax_linclass.solver.problem import Problem
from jax_linclass.solver.proof import Proof, no_proof, with_rounding

MARGIN = 0.8  # of `tol`, which leaves room to round the parameters to float32
LONG_WAIT, SHORT_WAIT = 64, 8  # steps until the next try, while the descent is slow or has settled
MOST_STRIKES = 3
PROGRESS_ROUNDINGS = 64  # by which the objective must fall to count as progress
HIGHEST_FLOOR = 0.5  # of the gap that would do; above it, steps cannot help but precision can
PROGRESS = 0.7  # of the least gap so far
# The first try is when the decrement is this far within `tol`. Newton's steps gain so much that
# one more is cheap, and separated rows must get close enough to certainty to be told from the rest.
HEADROOM, NEWTON_HEADROOM, UNPENALISED_HEADROOM = 4, 32, 1000
LIKELIHOOD_PER_PARAMETER = 10  # times `tol`, so that a column which few rows use is finished too
NEXT_GOALS = 1e-6, 0.3, 0.01  # of the decrement: the least, the most, and with no bound to go by


class Limits(NamedTuple):
    tol: Scalar
    max_iter: Int[Array, ""]
    eps: Scalar  # of the type in which the parameters are returned
    patient: Flag  # whether to go on when the lack of a bound may have another remedy


class Review(NamedTuple):
    """The last try."""

    proof: Proof
    converged: Flag
    finished: Flag
    least_gap: Scalar  # of all the tries
    least_objective: Scalar
    goal: Scalar  # the decrement at which to try again
    deadline: Int[Array, ""]  # or the iteration
    strikes: Int[Array, ""]  # tries in a row that showed no progress


def first_review(problem: Problem) -> Review:
    xp, proof = namespace(problem.prior), no_proof(problem.total_weight)
    hopeless, none = ~problem.valid | ((problem.prior > 0).sum() < 2), proof.gap
    return Review(
        proof, proof.singular, hopeless, none, none, none, xp.int32(LONG_WAIT), xp.int32(0)
    )


def goal(problem: Problem, limits: Limits, last: Review, objective: Scalar) -> Scalar:
    """The decrement at which the proof is worth a try."""
    first = _first_goal(problem, objective, limits.tol)
    return choose(_has_fallen(limits, last, objective), first, smaller(first, last.goal))


def _first_goal(problem: Problem, objective: Scalar, tol: Scalar) -> Scalar:
    per_parameter = problem.free.size / problem.n_rows
    headroom = NEWTON_HEADROOM if problem.plan.curvature.complete else HEADROOM
    first = tol * smaller(objective, LIKELIHOOD_PER_PARAMETER * per_parameter) / headroom
    if problem.plan.unpenalised:
        small = UNPENALISED_HEADROOM * objective + 1 / problem.n_rows
        strict = tol * smaller(per_parameter, small) / UNPENALISED_HEADROOM
        first = choose(problem.unpenalised[:-1].any(), strict, first)
    return larger(first, eps_of(first) * smaller(per_parameter, 0.05) / HEADROOM)


def _has_fallen(limits: Limits, last: Review, objective: Scalar) -> Flag:
    """Whether the objective is clearly lower than at any try."""
    return objective * (1 + 10 * larger(limits.tol, 4 * eps_of(objective))) < last.least_objective


def review(
    problem: Problem,
    limits: Limits,
    last: Review,
    proof: Proof,
    objective: Scalar,
    decrement: Scalar,
    n_iter: Int[Array, ""],
    stuck: Flag,
) -> Review:
    gap = with_rounding(proof.gap, proof.sensitivity, limits.eps)
    target, fallen = MARGIN * limits.tol * objective, _has_fallen(limits, last, objective)
    converged = (gap <= target) & (gap < np.inf)
    # Each step takes a row that is on its way to certainty about one logit further.
    until_underflow = -1.5 * math.log(np.finfo(objective.dtype).tiny)
    creeping = proof.outside & ~proof.singular & (n_iter < until_underflow)
    progress = (gap < PROGRESS * last.least_gap) | (decrement < last.goal) | creeping
    progress |= objective * (1 + PROGRESS_ROUNDINGS * eps_of(objective)) < last.least_objective
    strikes = choose(progress, 0, last.strikes + 1)
    settled = decrement < _first_goal(problem, objective, limits.tol)
    other_remedy = proof.singular | (problem.unpenalised[:-1].any() & (gap == np.inf))
    other_remedy |= settled & (proof.floor > HIGHEST_FLOOR * target)
    given_up = stuck | (strikes >= MOST_STRIKES) | (other_remedy & ~limits.patient)

    # Under L1, the bound falls only as the root of the decrement.
    short = (target / gap / 2) ** (2 if problem.plan.has_l1 else 1)
    least, most, blind = NEXT_GOALS
    next_goal = decrement * choose(short > 0, smaller(larger(short, least), most), blind)
    return Review(
        proof=proof._replace(gap=gap),
        converged=converged,
        finished=converged | given_up | (n_iter >= limits.max_iter),
        least_gap=smaller(gap, last.least_gap),
        least_objective=smaller(objective, last.least_objective),
        goal=choose(fallen, next_goal, smaller(next_goal, last.goal)),
        deadline=n_iter + choose(settled, SHORT_WAIT + n_iter // 4, LONG_WAIT),
        strikes=strikes,
    )
