"""Finding a direction along which no row gets worse and some get better: then no optimum exists."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from jax.tree_util import Partial

from jax_linclass.core import losses
from jax_linclass.core.arrays import Array, namespace, softmax
from jax_linclass.core.losses import PerClass, PerLogit, Scalar
from jax_linclass.functions.scores import ABSENT_BIAS
from jax_linclass.rows.block import Block, Rows
from jax_linclass.runtime.arrays import eps_of
from jax_linclass.solver.conjugate_gradient import conjugate_gradient
from jax_linclass.solver.objective import PerColumn, Problem, Theta, hessian_times

MAX_PROJECTIONS = 40
MOST_SUSPECTS = 16
RULED_OUT = 7.0  # a class this far below a row's own, in logits, may be on its way to infinity
LEVEL = 0.01
# A direction is tried with its smallest parts taken for rounding, up to these powers of eps.
NEGLIGIBLE_POWERS = (0.25, 0.45, 0.7, 2.0)
ROUNDING_POWER = 0.7  # a margin may fall by this much of the terms that add up to it


def separates(rows: Rows, problem: Problem, directions: Theta) -> Array:
    """For each of the directions (k, count, m): whether it lowers no row's margin and raises some.

    Each row is judged by the size of its own terms. By any common measure, one huge cell would
    make the losses of all other rows look like rounding.
    """
    worst, best = rows.reduce(
        _block_relative_margins, directions, problem.prior, op="max", copies=True
    )
    rounding = eps_of(directions) ** ROUNDING_POWER
    return (worst <= rounding) & (best > 100 * rounding)


def without_rounding(v: Theta, powers: tuple[float, ...] = NEGLIGIBLE_POWERS) -> Theta:
    """(k, powers, m)."""
    shares = eps_of(v) ** np.array(powers, v.dtype)[:, None]
    return namespace(v).where(abs(v[:, None]) > shares * abs(v).max(), v[:, None], 0)


def separating_direction(
    rows: Rows, problem: Problem, theta: Theta, build: Callable
) -> Theta | None:
    """One that has been verified on every row. `build` makes a preconditioner.

    The solver has already run off along any such direction. So theta is projected on those that
    keep each row's remaining rivals level with its own class: the null space of a Hessian H in
    which all rivals weigh alike, by v = v - solve(H + a little, H v). The classes that v then lifts
    highest are rivals too in the next round.
    """
    problem = problem._replace(free=problem.free & problem.unpenalised, l1=None)
    little, last_worst, n_idle = eps_of(theta) ** 0.4, math.inf, 0
    # Separation drives some row's logits far apart, which one pass can rule out.
    _, spread = rows.reduce(_block_margins, theta, problem.prior, 1.0, op="max")
    v = theta * problem.free
    for _ in range(MAX_PROJECTIONS):
        worst, best = rows.reduce(_block_margins, v, problem.prior, 0.0, op="max")
        close = best > 1 and worst < 10 * little
        if close and (verdicts := separates(rows, problem, tried := without_rounding(v))).any():
            return tried[:, verdicts.argmax()]
        n_idle, last_worst = (n_idle + 1 if close and worst >= last_worst / 2 else 0), worst
        if not (best > 1 and spread > RULED_OUT and n_idle < 3):
            break
        sharp, blurred = (
            Partial(_rivals, theta, v, worst, problem.prior, others)
            for others in (ABSENT_BIAS, math.log(little))
        )
        inverse = build(rows, problem, blurred)
        v = (
            v
            - conjugate_gradient(
                partial(hessian_times, rows, problem, blurred),
                lambda r: problem.centred(inverse.solve(r)),  # noqa: B023
                hessian_times(rows, problem, sharp, v),
                tol=1e-3,
                max_iter=100,
            )[0]
        )
    return None


def without_bystanders(rows: Rows, problem: Problem, direction: Theta, shift: PerColumn) -> Theta:
    """Only the columns that separate by themselves, if any do. `shift` is what each has lost.

    Beside a bias, lowering one dummy is the same as raising all the others of its category.
    """
    columns = np.argsort(-abs(direction[:, :-1]).max(axis=0), kind="stable")[:MOST_SUSPECTS]
    alone = np.zeros((len(direction), len(columns), direction.shape[1]), direction.dtype)
    alone[:, np.arange(len(columns)), columns] = direction[:, columns]
    alone[..., -1] = direction[:, columns] * shift[columns]
    guilty = separates(rows, problem, alone)
    return alone[:, guilty].sum(axis=1) if guilty.any() else direction


def _rivals(
    theta: Theta, v: Theta, worst: Scalar, prior: Array, others: Scalar, block: Block
) -> PerClass:
    """Even chances for each row's own class and its rivals, and the logit `others` for the rest."""
    xp, own = namespace(theta), losses.class_shares(block.targets(len(theta))) > 0

    def above_own(z: PerLogit) -> PerClass:
        z = losses.class_logits(z)
        return z - xp.where(own, z, np.inf).min(axis=0)

    lift = above_own(block.design.times(v))
    rival = (above_own(block.logits(theta)) > -RULED_OUT) | (abs(lift) < LEVEL) | (lift > worst / 2)
    logits = xp.where(prior[:, None] > 0, xp.where(rival, 0, others), ABSENT_BIAS)
    return softmax(logits.astype(theta.dtype))


def _block_relative_margins(block: Block, directions: Theta, prior: Array) -> tuple[Array, Array]:
    terms = block.design.absolute().times(abs(directions).max(axis=0, keepdims=True))
    moves = block.design.times(directions) / (terms + np.finfo(terms.dtype).tiny)
    return _margins(block, moves, prior)


def _block_margins(block: Block, v: Theta, prior: Array, offsets: float) -> tuple[Scalar, Scalar]:
    z = block.design.times(v)
    z = z if block.offset is None else z + offsets * block.offset.T
    worst, best = _margins(block, z[:, None], prior)
    return worst[0], best[0]


def _margins(block: Block, z: Array, prior: Array) -> tuple[Array, Array]:
    """How far any row's own class lies below its top logit, and how far any class does."""
    xp, own = namespace(z), losses.class_shares(block.targets(len(z)))[:, None] > 0
    z, present = losses.class_logits(z), prior[:, None, None] > 0
    below = xp.where(present, z, -np.inf).max(axis=0) - z
    below = xp.where(present & (block.weight > 0), below, 0)
    return xp.where(own, below, 0).max(axis=(0, -1)), below.max(axis=(0, -1))
