"""The proof of the optimum: an upper bound, by duality, on the objective less its least value.

Give each row any class probabilities q, and let v be minus the loss's gradient, were they the
model's. With p the model's own probabilities and r the penalty of one weight,

    objective - least  <=  mean KL(q || p)  +  sum over weights of r(w) + r*(v) - v w.

The second term is infinite unless v is 0 where there is no penalty, and huge where there is little.
So q is p moved along an exact Newton step in those columns, which cancels their terms. Rows that
keep q = p cost nothing, so the step may rest on a sample. docs/mathematics.md has the derivation.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float

from jax_linclass.core import losses
from jax_linclass.core.arrays import namespace, softmax
from jax_linclass.core.losses import Scalar
from jax_linclass.rows.block import Block, Rows, some_columns, times_rows
from jax_linclass.runtime.arrays import eps_of, times_transposed
from jax_linclass.runtime.control import Flag, choose
from jax_linclass.solver import gram
from jax_linclass.solver.curvature.exact import (
    Columns,
    ExactInverse,
    exact_inverse,
    loosest_columns,
)
from jax_linclass.solver.problem import Logits, Point, Problem, Theta, dot, logits_at, pull_back
from jax_linclass.solver.tails import derivatives

# q must keep this share of p. Strictly inside the simplex, it also rules out separation.
KEPT_SHARE = 0.5
N_PROBES = 2  # of what rounding in the gradient does to the step
SAFETY = 4  # on the cost of rounding, whose errors may all point one way
TIE_IN_ROUNDINGS = 4
LEVEL_POWER = 0.75  # of eps
WIDEST_TIE = 0.01  # of the L1 penalty


class Proof(NamedTuple):
    gap: Scalar  # infinite if there is no bound
    singular: Flag  # whether Newton's equations were lost in rounding
    outside: Flag  # whether the step would have taken q out of the simplex
    sensitivity: Scalar  # the rise in the objective if each parameter is off by e, over e squared
    floor: Scalar  # what rounding would leave of the gap at the optimum itself


def no_proof(like: Scalar) -> Proof:
    zero = namespace(like).zeros_like(like)[()]
    return Proof(zero + np.inf, zero > 0, zero > 0, zero, zero)


def with_rounding(gap: Scalar, sensitivity: Scalar, eps: Scalar | float) -> Scalar:
    """The bound once the parameters are rounded. Near the optimum, roots of gaps add as norms."""
    return (gap**0.5 + eps * sensitivity**0.5) ** 2


def prove(rows: Rows, problem: Problem, point: Point) -> Proof:
    plan, logits = problem.plan, logits_at(point.theta)
    if plan.proof_rows is not None:
        rows = rows.thinned(gram.spread_sample, problem.scale, size=plan.proof_rows)
    terms, weight = rows.reduce(_block_terms, logits, grain="block")
    terms /= weight  # the size of what adds up to the gradient, and so of its rounding
    xp = namespace(terms)
    zeros, no = xp.zeros_like(terms), xp.asarray(False)
    dual = _Dual(point.gradient, zeros > 0, zeros, zeros[0, 0], zeros[0, 0], no, no)
    if plan.exact_columns:
        columns = loosest_columns(problem, point.theta, plan.exact_columns)
        inverse = exact_inverse(rows, problem, logits, point.theta, columns, damped=True)
        steps = _newton_steps(inverse, point, terms)
        moved = rows.reduce(_block_dual_move, logits, columns, steps)
        dual = _moved_dual(inverse, point, terms, weight, inverse.widen(steps[0]), *moved)
    return _conclude(problem, point, terms, dual)


class _Dual(NamedTuple):
    """What the bound needs to know of q."""

    slope: Theta  # l2 w - v
    solved: Bool[Array, "k d+1"]  # where that is known from Newton's equations, free of rounding
    root_curvature: Theta  # 0 where it was not measured
    divergence: Scalar  # of q from p
    doubt: Scalar  # the cost of removing the rounding from what is solved
    singular: Flag
    outside: Flag


def _noise(terms: Theta) -> Theta:
    return eps_of(terms) * terms


def _block_terms(block: Block, logits: Logits) -> tuple[Theta, Scalar]:
    z = logits(block)
    t = losses.targets(block.y, z)
    size = (abs(derivatives(z).residual(t)) + t * (1 - t)) * block.weight
    return pull_back(size, block._replace(x=abs(block.x))), block.weight.sum()


def _newton_steps(inverse: ExactInverse, point: Point, terms: Theta) -> Float[Array, "steps k m"]:
    """The step, and then its answers to errors of the size of the gradient's rounding."""
    xp, problem, columns = namespace(terms), inverse.problem, inverse.columns
    k, m = inverse.units.unit.shape
    signs = 2 * np.sin(np.arange(1.0, N_PROBES * k * m + 1) ** 2).reshape(-1, k, m)
    slope = (point.gradient + problem.l1 * xp.sign(point.theta))[:, columns]
    slopes = xp.concatenate([-slope[None], _noise(terms)[:, columns] * signs.astype(terms.dtype)])
    steps = times_transposed(slopes.reshape(-1, k * m), inverse.root) @ inverse.root
    steps = steps.reshape(-1, k, m)
    if k == 1:
        return steps
    return steps - (problem.present & (problem.l1[columns] == 0)) * (problem.centring @ steps)


def _block_dual_move(
    block: Block, logits: Logits, columns: Columns, steps: Float[Array, "steps k m"]
) -> tuple[Array, ...]:
    """The change in the gradient from p to q, and how often q is outside or lost in rounding."""
    xp = namespace(steps)
    z, flat = logits(block), steps.reshape(-1, len(columns))
    moves = flat[:, -1:] + xp.zeros_like(block.weight)
    if len(columns) > 1:
        moves += times_rows(flat[:, :-1], some_columns(block.x, columns[:-1]))
    moves = moves.reshape(len(steps), *z.shape)
    p = softmax(losses.class_logits(z))
    # q = p (1 + growth), to first order in the step and exactly by definition.
    growth, *probes = (m - (p * m).sum(axis=0) for m in map(losses.class_logits, moves))
    doubt, counted = 2 * sum(map(abs, probes)), (p > 0) & (block.weight > 0)
    outside, lost = ~(growth - doubt >= KEPT_SHARE - 1), doubt > KEPT_SHARE + abs(growth) / 8
    change = pull_back(derivatives(z).curvature_times(moves[0]) * block.weight, block)
    return change, *(xp.sum(rows & counted, dtype=z.dtype) for rows in (outside, lost))


def _moved_dual(
    inverse: ExactInverse,
    point: Point,
    terms: Theta,
    weight: Scalar,
    step: Theta,
    change: Theta,
    n_outside: Scalar,
    n_lost: Scalar,
) -> _Dual:
    xp = namespace(step)
    problem, theta = inverse.problem, point.theta
    root_curvature, root_damping, unit = map(inverse.widen, inverse.units)
    change, solved = change / problem.total_weight, unit > 0
    slope = -(
        problem.l2 * step + root_damping * (root_damping * step) + problem.l1 * xp.sign(theta)
    )
    # A second step would remove what the first left over. Its cost is added, as is rounding.
    doubt = 2 * inverse.size(xp.where(solved, point.gradient + change - slope, 0))
    doubt += SAFETY * xp.sum((inverse.root * _noise(terms)[:, inverse.columns].ravel()) ** 2)
    if len(theta) > 1:  # v adds up to zero over the classes, so all but one tell the last
        rest = problem.free & ~solved
        total = xp.where(solved, problem.l2 * theta - slope, 0).sum(axis=0)
        slope = xp.where(solved, slope, problem.l2 * theta + total)
        solved |= rest & (rest.sum(axis=0) == 1)
    underflows = (
        problem.scale.max() * np.finfo(step.dtype).tiny * problem.n_rows > eps_of(step) ** 2
    )
    missed = (problem.free & problem.unpenalised & ~solved)[:, inverse.columns].any()
    return _Dual(
        slope=xp.where(solved, slope, point.gradient + change),
        solved=solved,
        root_curvature=root_curvature * xp.sqrt(problem.total_weight / weight),
        divergence=abs(dot(step, change)),  # chi-squared, which is at least KL
        doubt=doubt,
        singular=inverse.singular | missed | underflows | (n_lost > 0),
        outside=n_outside > 0,
    )


def _conclude(problem: Problem, point: Point, terms: Theta, dual: _Dual) -> Proof:
    xp = namespace(terms)
    gap = dual.divergence + _penalty_gap(problem, point, dual, _noise(terms))
    if len(terms) > 1:  # the weights of a class with no rows only add to the penalty
        idle = abs(xp.where(problem.present, 0, point.theta))
        gap += xp.sum(idle * (problem.l1 + problem.l2 * idle / 2))
    gap = (xp.sqrt(gap) + xp.sqrt(dual.doubt)) ** 2
    # Past the limit of an exact solve, a gradient that is all but rounding has to do.
    level = abs(dual.slope) <= eps_of(gap) ** LEVEL_POWER * terms
    feasible = (level | dual.solved | ~problem.unpenalised | ~problem.free).all()

    root = xp.maximum(dual.root_curvature, xp.where(terms > 0, terms / terms[:, -1:] ** 0.5, 0))
    root = root + root[:, -1:] * abs(problem.shift) + xp.sqrt(problem.l2)
    sensitivity = SAFETY * xp.sum(xp.where(problem.free, point.theta * root, 0) ** 2) / 2
    valid = feasible & ~dual.singular & ~dual.outside & (gap + sensitivity < xp.inf)
    gap, sensitivity = choose(valid, gap, np.inf), choose(valid, sensitivity, 0)
    ridged = problem.free & ~dual.solved & (problem.l2 > 0) & (problem.l1 == 0)
    floor = xp.where(ridged, (_noise(terms) / xp.sqrt(2 * problem.l2)) ** 2, 0).sum()
    return Proof(gap, dual.singular, dual.outside, sensitivity, floor)


def _penalty_gap(problem: Problem, point: Point, dual: _Dual, noise: Theta) -> Scalar:
    """The sum of r(w) + r*(v) - v w."""
    xp = namespace(noise)
    theta, l2, l1, doubt = point.theta, problem.l2, problem.l1, xp.where(dual.solved, 0, noise)

    def ridge_gap(excess: Theta) -> Theta:
        return xp.where(l2 > 0, ((abs(excess) + doubt) / xp.sqrt(2 * l2)) ** 2, 0)

    if not problem.plan.has_l1:
        return xp.where(problem.free, ridge_gap(dual.slope), 0).sum()
    # Collinear columns tie exactly at |v| = l1, and rounding must not break such a tie.
    v, width = l2 * theta - dual.slope, TIE_IN_ROUNDINGS * noise
    width = xp.where(dual.solved, xp.minimum(width, WIDEST_TIE * l1), width)
    tied = (l2 == 0) & (abs(abs(v) - l1) <= width) & (width <= WIDEST_TIE * l1)
    unexplained = xp.where(tied, xp.maximum(abs(abs(v) - l1) - noise, 0), 0)
    v = xp.where(tied, l1 * xp.sign(v), v)
    # Under L1 alone r* is infinite past l1. Mixing the targets into q shrinks v, at a cost in KL.
    size = abs(v) + xp.where(tied, 0, doubt)
    past = problem.free & (l2 == 0) & (l1 > 0) & (size > l1)
    mixed = xp.where(past, (size - l1) / size, 0).max()
    held = xp.clip((1 - mixed) * v, -l1, l1)
    gaps = abs(theta) * (l1 - held * xp.sign(theta) + unexplained)
    gaps += xp.where((theta != 0) | (size > l1), ridge_gap(dual.slope + mixed * v + held), 0)
    return xp.where(problem.free, gaps, 0).sum() + mixed * point.objective
