"""The proof of the optimum: an upper bound, by duality, on the objective less its least value.

Give each row any class probabilities q, and let v be minus the loss's gradient, were they the
model's. With p the model's own probabilities and r the penalty of one weight,

    objective - least  <=  mean KL(q || p)  +  sum over weights of r(w) + r*(v) - v w.

The second term is infinite unless v is 0 where there is no penalty, and huge where there is little.
Newton's step cancels it: let q be the probabilities that the quadratic model predicts at the end of
that step. Any Hessian will do for the model, so the solver's last one serves, even if it was built
a few steps ago or from a sample of the rows. docs/solver.md has the derivation.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jax_linclass.core import losses
from jax_linclass.core.arrays import Array, namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.rows.block import Block, Rows
from jax_linclass.runtime.arrays import eps_of, on_host
from jax_linclass.runtime.trees import Flag
from jax_linclass.solver.hessian import Factor
from jax_linclass.solver.objective import (
    Point,
    Probabilities,
    Problem,
    Theta,
    per_fit,
    probabilities_at,
)
from jax_linclass.solver.rounding import SAFETY, measured_rounding, probes, worst_rounding
from jax_linclass.solver.sampling import Draw

KEPT_SHARE = 0.5  # of p, by q. Strictly inside the simplex, q also rules out separation.
MOST_LOST = 0.1  # of a direction, in the factor
LEVEL_POWER = 0.75  # of eps


class Model(NamedTuple):
    """A quadratic model of the objective."""

    factor: Factor
    rows: Rows  # that its Hessian was built from
    at: Probabilities | None = None  # and where, if not at the point that is to be proved
    damping: Array | float = 0.0  # that was added to it
    draw: Draw | None = None  # if those rows are a sample

    def solve(self, v: Theta) -> Theta:
        return self.factor.solve(v)


class Proof(NamedTuple):
    gap: Scalar  # infinite if there is no bound
    singular: Flag  # whether Newton's equations were lost in rounding
    outside: Flag  # whether the step would have taken q out of the simplex
    sensitivity: Scalar  # the rise in the objective if each parameter is off by e, over e squared
    floor: Scalar  # what rounding would leave of the gap at the optimum itself


NO_PROOF = Proof(np.float64(np.inf), np.False_, np.False_, np.float64(0), np.float64(0))


def is_creeping(proof: Proof, n_iter: int | Array, eps: float) -> Flag:
    """Whether a row is on its way to certainty. Each step takes it about one logit further, with
    no gain that rounding lets through, until its probability underflows."""
    return proof.outside & ~proof.singular & (n_iter < (1000 if eps < 1e-10 else 130))


def prove(
    rows: Rows,
    problem: Problem,
    point: Point,
    model: Model,
    measures: bool,
    here: Probabilities | None = None,
) -> tuple[Proof, Theta]:
    """The bound at the point, and Newton's step. It takes a pass over the model's rows, and one
    over all rows if it `measures` their rounding errors."""
    xp, (theta, objective, gradient, _), factor = namespace(point.theta), point, model.factor
    total, here = problem.total_weight, here or probabilities_at(point)
    if measures:
        rounding = measured_rounding(rows, problem, theta, here)
    else:
        rounding = worst_rounding(problem, theta)
    noise = rounding.noise

    # 1. Newton's step and, if they are measured, its answers to errors in the gradient.
    lasso_slope = 0 if problem.l1 is None else problem.l1 * xp.sign(theta)
    slopes = -(gradient + lasso_slope)[:, None]
    if measures:
        slopes = xp.concatenate([slopes, probes(noise)], axis=1)
    steps = factor.solve(slopes)
    steps = problem.centred(steps) if problem.l1 is None else steps
    step = steps[:, 0]

    # 2. Move each row's probabilities along that step, from p to q.
    change, squares, n_outside, n_lost = model.rows.reduce(_block_move, here, model.at, steps)
    change, divergence = change / total, squares[0] / total
    if problem.ties is not None:
        change += (pull := (step @ problem.ties.T) @ problem.ties)
        divergence += per_fit(step * pull)
    slope = gradient + change  # l2 w - v

    # 3. Where Newton's equations were solved, they tell what that slope is without rounding. A
    # second step would remove the difference, and its cost is added to the bound as `doubt`.
    variances = factor.as_theta((factor.root * factor.root).sum(axis=-2), theta)
    solved, exact = variances > 0, -((problem.l2 + model.damping) * step + lasso_slope)
    leftover, doubt = factor.whiten(slope - exact), SAFETY * per_fit(variances * noise * noise)
    if not measures:  # a bound on what that does to any logit, as no cell of A exceeds 2 n
        largest_move = xp.sqrt(doubt) * 2 * problem.n_rows * per_fit(xp.sqrt(variances))
        n_lost = n_lost + (largest_move > MOST_LOST)
    doubt += 2 * (leftover * leftover).sum(axis=(-2, -1))
    if model.at is not None:  # an older or thinner Hessian makes each step cost more
        decrements = total * (slopes * steps).sum(axis=(0, -1))
        doubt *= xp.where(decrements > 0, squares / decrements, 1).max(axis=0, initial=1)
    if len(theta) > 1:  # v adds up to zero over the classes, so all but one tell the last
        rest = problem.free & ~solved
        others = xp.where(solved, problem.l2 * theta - exact, 0).sum(axis=0)
        exact = xp.where(solved, exact, problem.l2 * theta + others)
        solved = solved | (rest & (rest.sum(axis=0) == 1))
    slope, noise = xp.where(solved, exact, slope), noise * ~solved

    # 4. Add up the bound.
    if problem.l1 is None:
        gap = divergence + per_fit(_ridge_gaps(problem, slope, noise))
    else:
        gap = _lasso_gap(problem, point, slope, noise, divergence, rounding.mixing)
    gap = (xp.sqrt(gap) + xp.sqrt(doubt)) ** 2
    singular, outside, floor = ~(factor.lost < MOST_LOST) | (n_lost > 0), n_outside > 0, 0 * doubt
    unsolved = problem.free & ~solved
    if not on_host(unsolved) or unsolved.any():
        # Past the limit of an exact solve, a gradient that is all but rounding has to do.
        loose = unsolved & problem.unpenalised
        steep = abs(slope) > noise * measures * eps_of(theta) ** (LEVEL_POWER - 1)
        gap = xp.where(per_fit(loose & steep) > 0, np.inf, gap)
        singular |= per_fit(factor.selection.of(loose)) > 0
        smooth = noise if problem.l1 is None else noise * (problem.l1 == 0)
        floor = per_fit(_ridge_gaps(problem, 0 * noise, smooth))
    valid = ~(singular | outside) & (gap + rounding.sensitivity + objective < np.inf)
    gap, sensitivity = xp.where(valid, gap, np.inf), xp.where(valid, rounding.sensitivity, 0)
    return Proof(gap, singular, outside, sensitivity, floor), step


def _block_move(
    block: Block,
    here: Probabilities,
    at: Probabilities | None,
    steps: Float[Array, "k steps *fits m"],
) -> tuple[Theta, Array, Scalar, Scalar]:
    """The change in the gradient from p to q; each step's chi-squared, which is at least its KL;
    and how often q is outside the simplex, or is lost in rounding."""
    xp, p, moves = namespace(steps), here(block), block.design.times(steps)
    modelled, weight = p if at is None else at(block), block.weight
    change = block.design.pull_back(losses.curvature_times(modelled, moves[:, 0]) * weight)
    # q = p (1 + growth)
    growth = losses.class_logits(moves)
    growth -= (modelled[:, None] * growth).sum(axis=0)
    share = modelled * weight
    ratio = 1 if at is None else modelled / p * (1 if block.inflation is None else block.inflation)
    ratio = xp.where(share > 0, ratio, 0).astype(p.dtype)
    squares = ((share * ratio)[:, None] * growth * growth).sum(axis=(0, -1))
    growth *= ratio[:, None]
    if growth.shape[1] == 1:
        return change, squares, per_fit(~(growth[:, 0] >= KEPT_SHARE - 1)), 0
    growth, doubt = growth[:, 0], 2 * abs(growth[:, 1:]).sum(axis=1)
    outside, lost = ~(growth - doubt >= KEPT_SHARE - 1), doubt > KEPT_SHARE + abs(growth) / 8
    return change, squares, *(flags.any(axis=(0, -1)) * 1 for flags in (outside, lost))


def _ridge_gaps(problem: Problem, excess: Theta, noise: Theta) -> Theta:
    xp, counted = namespace(noise), problem.free & (problem.l2 > 0)
    return xp.where(counted, ((abs(excess) + noise) / xp.sqrt(2 * problem.l2)) ** 2, 0)


def _lasso_gap(
    problem: Problem,
    point: Point,
    slope: Theta,
    noise: Theta,
    divergence: Scalar,
    mixing: Array | None,
) -> Scalar:
    """Under L1 alone r* is infinite past l1. Mixing a share of the targets into q shrinks v."""
    xp, theta, l2, l1 = namespace(noise), point.theta, problem.l2, problem.l1
    assert l1 is not None
    v = l2 * theta - slope
    size = abs(v) + noise
    past: Bool[Array, "k m"] = problem.free & (l2 == 0) & (l1 > 0) & (size > l1)
    mixed = xp.where(past, (size - l1) / size, 0).max()
    held = xp.clip((1 - mixed) * v, -l1, l1)
    gaps = abs(theta) * (l1 - held * xp.sign(theta) + noise * (l2 == 0) * (l1 > 0))
    ridge_gaps = _ridge_gaps(problem, slope + mixed * v + held, noise)
    gaps += xp.where((theta != 0) | (size > l1), ridge_gaps, 0)
    # KL is convex, which gives a bound of the first order in that share, and one of the second.
    cost = mixed * point.objective
    if mixing is not None:
        second = divergence + 2 * mixed * mixed * mixing[0] + mixed * mixing[1]
        cost = xp.where(mixed < KEPT_SHARE, xp.minimum(cost, second), cost)
    return xp.where(problem.free, gaps, 0).sum() + divergence + cost
