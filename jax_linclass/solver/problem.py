"""The problem as the solver sees it, and the passes over the data that evaluate it.

The solver's parameters are one array, `theta` (k, d + 1): a row per logit, with the bias last.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float

from jax_linclass.core import losses
from jax_linclass.core.arrays import namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.functions.scores import ABSENT_BIAS
from jax_linclass.inputs.guards import valid_weights
from jax_linclass.rows.block import Block, Rows, times_rows
from jax_linclass.runtime.arrays import appended, constant
from jax_linclass.runtime.control import Flag
from jax_linclass.solver.plan import Plan
from jax_linclass.solver.tails import derivatives

Theta = Float[Array, "k d+1"]
Scale = Float[Array, " d+1"]
PerRow = Float[Array, "k rows"]
Logits = Callable[[Block], PerRow]  # a Partial, so that it can be passed through jit


class Problem(NamedTuple):
    plan: Plan
    l2: Scale
    l1: Scale
    total_weight: Scalar
    n_rows: Scalar  # of positive weight
    prior: Float[Array, " K"]  # each class's share of the weight
    scale: Scale  # each column's mean size
    shift: Scale  # what was taken from each column
    present: Bool[Array, "k 1"]  # the logits whose class has weight
    centring: Float[Array, "1 k"]  # the weights of a mean over those
    free: Bool[Array, "k d+1"]  # what the solver may move
    valid: Flag

    @property
    def unpenalised(self) -> Bool[Array, " d+1"]:
        return (self.l2 == 0) & (self.l1 == 0)

    def active(self, theta: Theta) -> Bool[Array, "k d+1"]:
        """What is free, and not held at zero by L1."""
        return self.free & ((theta != 0) | (self.l1 == 0))

    def centred(self, v: Theta) -> Theta:
        """Softmax ignores what all classes share, and without L1 the penalty wants it to be 0."""
        if len(v) == 1:
            return v
        smooth = self.present & (self.l1 == 0) if self.plan.has_l1 else self.present
        return v - smooth * (self.centring @ v)


class Point(NamedTuple):
    theta: Theta
    objective: Scalar
    gradient: Theta  # of all but the L1 term


def change_in_logits(theta: Theta, block: Block) -> PerRow:
    return times_rows(theta[:, :-1], block.x) + theta[:, -1:]


def block_logits(theta: Theta, block: Block) -> PerRow:
    z = change_in_logits(theta, block)
    return z if block.offset is None else z + block.offset.T


def logits_at(theta: Theta) -> Logits:
    return Partial(block_logits, theta)


def pull_back(slopes: PerRow, block: Block) -> Theta:
    """From derivatives in the logits to derivatives in theta."""
    parts = [slopes @ block.x, slopes.sum(axis=1, keepdims=True)]
    return namespace(slopes).concatenate(parts, axis=1)


def class_targets(block: Block, n_classes: int) -> Float[Array, "K rows"]:
    like = namespace(block.weight).zeros((losses.n_logits(n_classes), 1), block.weight.dtype)
    return losses.class_shares(losses.targets(block.y, like))


def describe(
    rows: Rows, plan: Plan, l2: Scale, l1: Scale, shift: Scale, scale: Scale | None
) -> Problem:
    """One pass for the totals, the columns' sizes unless they are known, and any invalid value."""
    totals = _block_totals if scale is not None else _block_totals_and_sizes
    class_weight, n_rows, *sizes = rows.reduce(totals, plan, grain="block")
    xp, total = namespace(class_weight), class_weight.sum()
    prior = class_weight / total
    if scale is None:
        scale = constant(appended(sizes[0] / n_rows, 1))
        scale = xp.where(scale == 0, 1, scale)
    valid = (xp.isfinite(scale + l2 + l1) & (l2 >= 0) & (l1 >= 0)).all() & xp.isfinite(prior.sum())
    present = (prior[:, None] > 0) if len(prior) > 2 else xp.ones((1, 1), bool)
    centring = present.T / present.sum(dtype=prior.dtype)
    free = present & ((np.arange(len(l2)) < len(l2) - 1) | plan.bias)
    return Problem(plan, l2, l1, total, n_rows, prior, scale, shift, present, centring, free, valid)


def _block_totals(block: Block, plan: Plan) -> tuple:
    weight = valid_weights(block.y, block.weight, plan.n_classes)
    if block.offset is not None:
        weight = weight + 0 * block.offset.sum(axis=1)  # NaN if the offset is not finite
    return class_targets(block, plan.n_classes) @ weight, (weight > 0).sum(dtype=weight.dtype)


def _block_totals_and_sizes(block: Block, plan: Plan) -> tuple:
    counted = (block.weight > 0).astype(block.weight.dtype)
    return *_block_totals(block, plan), (counted[None] @ abs(block.x))[0]


def starting_point(problem: Problem, guess: Theta) -> Theta:
    """The guess, with the base rates as its bias wherever that is NaN."""
    xp = namespace(problem.prior)
    log_prior = xp.log(xp.where(problem.prior > 0, problem.prior, 1))
    base_rates = log_prior[1:] - log_prior[0] if len(guess) == 1 else log_prior
    is_bias = xp.arange(guess.shape[1]) == guess.shape[1] - 1
    theta = xp.where(xp.isnan(guess), base_rates[:, None] * is_bias, guess)
    theta = problem.centred(xp.where(problem.free, theta, 0))
    return xp.where(~problem.present & is_bias, ABSENT_BIAS, theta)


def evaluate(rows: Rows, problem: Problem, theta: Theta) -> Point:
    """In one pass."""
    loss, gradient = rows.reduce(_block_loss, theta)
    pull, total = problem.l2 * theta, problem.total_weight
    penalty = (pull * theta).sum() / 2  # a dot product of millions would lose digits in float32
    if problem.plan.has_l1:
        penalty += (abs(theta) @ problem.l1).sum()
    return Point(theta, loss / total + penalty, gradient / total + pull)


def _block_loss(block: Block, theta: Theta) -> tuple[Scalar, Theta]:
    z = block_logits(theta, block)
    t = losses.targets(block.y, z)
    loss = (losses.cross_entropy(z, t) * block.weight).sum()
    return loss, pull_back(derivatives(z).residual(t) * block.weight, block)


def hessian_times(rows: Rows, problem: Problem, logits: Logits, v: Theta) -> Theta:
    """The Hessian at `logits`, over the free parameters, times v."""
    v = namespace(v).where(problem.free, v, 0)
    product = rows.reduce(_block_hessian_times, logits, v) / problem.total_weight + problem.l2 * v
    return namespace(v).where(problem.free, product, 0)


def _block_hessian_times(block: Block, logits: Logits, v: Theta) -> Theta:
    slopes = derivatives(logits(block)).curvature_times(change_in_logits(v, block))
    return pull_back(slopes * block.weight, block)


def dot(a: Array, b: Array) -> Scalar:
    return a.ravel() @ b.ravel()
