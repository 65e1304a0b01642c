"""Finding a direction along which no row gets worse and some get better: then no optimum exists."""

import math
from typing import NamedTuple

from jax.tree_util import Partial
from jaxtyping import Array, Bool

from jax_linclass.core import losses
from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.functions.scores import ABSENT_BIAS
from jax_linclass.rows.block import Block, Rows
from jax_linclass.runtime.arrays import eps_of
from jax_linclass.runtime.control import Flag, choose, when, while_loop
from jax_linclass.solver.conjugate_gradient import solve_hessian
from jax_linclass.solver.problem import (
    Logits,
    PerRow,
    Problem,
    Theta,
    block_logits,
    change_in_logits,
    hessian_times,
    logits_at,
)

MAX_PROJECTIONS = 40
RULED_OUT = 7.0  # a class this far below a row's own, in logits, may be on its way to infinity
LEVEL = 0.01
# A direction is tried with its smallest parts taken for rounding, up to these powers of eps.
NEGLIGIBLE_POWERS = (2.0, 0.7, 0.45, 0.25)
ROUNDING_POWER = 0.7  # a margin may fall by this much of the terms that add up to it


def separating_direction(rows: Rows, problem: Problem, theta: Theta) -> Theta:
    """A direction that separates, verified on every row, or zeros.

    The solver has already run off along any such direction. So theta is projected on those that
    keep each row's remaining rivals level with its own class: the null space of a Hessian H in
    which all rivals weigh alike, by v = v - solve(H + a little, H v). The classes that v then lifts
    highest are rivals too in the next round.
    """
    xp = namespace(theta)
    problem = problem._replace(free=problem.free & problem.unpenalised)
    little = eps_of(theta) ** 0.4

    def project(search: _Search) -> _Search:
        v = search.v
        sharp, blurred = (
            Partial(_rival_logits, theta, v, search.worst, problem.prior, others)
            for others in (ABSENT_BIAS, math.log(little))
        )
        preconditioner = problem.plan.curvature.measure(rows, problem, blurred).inverse(problem)
        product = hessian_times(rows, problem, sharp, v)
        v -= solve_hessian(rows, problem, blurred, preconditioner, product, 1e-3, 100)[0]
        return judged(v, search)

    def judged(v: Theta, last: _Search) -> _Search:
        worst, best = rows.reduce(_block_margins, Partial(change_in_logits, v), problem, op="max")
        close = (best > 1) & (worst < 10 * little)
        direction = when(close, lambda: _verified(rows, problem, v), last.direction)
        idle = choose(close & (worst >= last.worst / 2), last.idle + 1, 0)
        going = (best > 1) & ~direction.any() & (idle < 3) & (last.n_rounds < MAX_PROJECTIONS)
        return _Search(v, direction, worst, going, idle, last.n_rounds + 1)

    none, zero = xp.zeros_like(theta), xp.int32(0)
    # Separation drives some row's logits far apart, which one pass can rule out.
    _, spread = rows.reduce(_block_margins, logits_at(theta), problem, op="max")
    start = _Search(
        xp.where(problem.free, theta, 0), none, 0 * spread + xp.inf, spread > 0, zero, zero
    )
    start = judged(start.v, start)
    start = start._replace(going=start.going & (spread > RULED_OUT))
    return while_loop(lambda search: search.going, project, start).direction


class _Search(NamedTuple):
    v: Theta
    direction: Theta  # zeros until one is verified
    worst: Scalar  # the most by which v lowers a margin
    going: Flag
    idle: Array  # projections in a row that have gained nothing
    n_rounds: Array


def _verified(rows: Rows, problem: Problem, v: Theta) -> Theta:
    """v without its rounding, if that lowers no row's margin and raises some; or else zeros.

    Each row is judged by the size of its own terms. By any common measure, one huge cell would
    make the losses of all other rows look like rounding.
    """
    xp = namespace(v)
    size, eps = abs(v) * problem.scale, eps_of(v)

    def attempt(state: tuple) -> tuple:
        cleaned = xp.where(
            size > (eps ** xp.asarray(NEGLIGIBLE_POWERS, v.dtype))[state[1]] * size.max(), v, 0
        )
        worst, best = rows.reduce(_block_relative_margins, cleaned, problem, op="max")
        separates = (worst <= eps**ROUNDING_POWER) & (best > 100 * eps**ROUNDING_POWER)
        return xp.where(separates, cleaned, 0), state[1] - 1

    start = xp.zeros_like(v), xp.int32(len(NEGLIGIBLE_POWERS) - 1)
    return while_loop(lambda state: ~state[0].any() & (state[1] >= 0), attempt, start)[0]


def _block_relative_margins(block: Block, v: Theta, problem: Problem) -> tuple[Scalar, Scalar]:
    xp = namespace(v)
    terms = change_in_logits(abs(v).max(axis=0, keepdims=True), block._replace(x=abs(block.x)))
    relative = change_in_logits(v, block) / xp.where(terms > 0, terms, 1)
    return _block_margins(block, lambda _: relative, problem)


def _rival_logits(
    theta: Theta, v: Theta, worst: Scalar, prior: Array, others: Scalar, block: Block
) -> PerRow:
    """0 for each row's own class and its rivals, and `others` for the classes ruled out."""
    xp = namespace(theta)
    z = block_logits(theta, block)
    own = _own_classes(block, z)

    def above_own(z: PerRow) -> Array:
        z = losses.class_logits(z)
        return z - xp.where(own, z, xp.inf).min(axis=0)

    lift = above_own(change_in_logits(v, block))
    rival = (above_own(z) > -RULED_OUT) | (abs(lift) < LEVEL) | (lift > worst / 2)
    logits = xp.where(prior[:, None] > 0, xp.where(rival, 0, others), ABSENT_BIAS).astype(z.dtype)
    return logits[1:] - logits[:1] if len(z) == 1 else logits


def _own_classes(block: Block, z: PerRow) -> Bool[Array, "K rows"]:
    return losses.class_shares(losses.targets(block.y, z)) > 0


def _block_margins(block: Block, logits: Logits, problem: Problem) -> tuple[Scalar, Scalar]:
    """How far any row's own class lies below its top logit, and how far any class does."""
    xp = namespace(block.weight)
    z = logits(block)
    own, z, present = _own_classes(block, z), losses.class_logits(z), problem.prior[:, None] > 0
    below = xp.where(present, z, -xp.inf).max(axis=0) - z
    below = xp.where(present & (block.weight > 0), below, 0)
    return xp.where(own, below, 0).max(), below.max()
