"""The problem as the solver sees it, and the passes over the data that evaluate it.

The solver's parameters are one array, `theta` (k, d + 1): a row per logit, with the bias last.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float

from jax_linclass.core import losses
from jax_linclass.core.losses import Scalar
from jax_linclass.data.rows import Block, Rows, times_rows
from jax_linclass.solver import tails
from jax_linclass.solver.plan import Plan

Theta = Float[Array, "k d+1"]
PerRow = Float[Array, "k rows"]
Logits = Callable[[Block], PerRow]  # a Partial, so that it can be passed through jit

# The bias of a class with no weight: its probability is exactly zero, and 0 * bias is not NaN.
ABSENT_BIAS = -1e9


class Problem(NamedTuple):
    plan: Plan
    l2: Float[Array, " d+1"]
    l1: Float[Array, " d+1"]
    total_weight: Scalar
    n_rows: Scalar  # of positive weight
    prior: Float[Array, " K"]  # each class's share of the weight
    scale: Float[Array, " d+1"]  # each column's mean size
    shift: Float[Array, " d+1"]  # what was taken from each column
    free: Bool[Array, "k d+1"]  # what the solver may move
    valid: Bool[Array, ""]

    @property
    def present(self) -> Bool[Array, "k 1"]:
        return (self.prior[:, None] > 0) if len(self.prior) > 2 else jnp.ones((1, 1), bool)

    @property
    def unpenalised(self) -> Bool[Array, " d+1"]:
        return (self.l2 == 0) & (self.l1 == 0)

    def active(self, theta: Theta) -> Bool[Array, "k d+1"]:
        """What is free, and not held at zero by L1."""
        return self.free & ((theta != 0) | (self.l1 == 0))


def change_in_logits(theta: Theta, block: Block) -> PerRow:
    return times_rows(theta[:, :-1], block.x) + theta[:, -1:]


def block_logits(theta: Theta, block: Block) -> PerRow:
    z = change_in_logits(theta, block)
    return z if block.offset is None else z + block.offset.T


def logits_at(theta: Theta) -> Logits:
    return Partial(block_logits, theta)


def pull_back(slopes: PerRow, block: Block) -> Theta:
    """From derivatives in the logits to derivatives in theta."""
    return jnp.concatenate([slopes @ block.x, slopes.sum(axis=1, keepdims=True)], axis=1)


def describe(
    rows: Rows,
    plan: Plan,
    l2: Float[Array, " d+1"],
    l1: Float[Array, " d+1"],
    shift: Float[Array, " d+1"],
    scale: Array | None = None,
) -> Problem:
    """One pass for the totals, the columns' sizes unless they are known, and any invalid value."""
    class_weight, n_rows, size = rows.reduce(_block_totals, plan, grain="block")
    total = class_weight.sum()
    prior = class_weight / total
    if scale is None:
        scale = jax.lax.stop_gradient(jnp.append(size / n_rows, 1))
        scale = jnp.where(scale == 0, 1, scale)
    finite = jnp.isfinite(scale + l2 + l1) & (l2 >= 0) & (l1 >= 0)
    valid = finite.all() & jnp.isfinite(prior.sum())
    movable = (jnp.arange(len(l2)) < len(l2) - 1) | plan.bias
    problem = Problem(plan, l2, l1, total, n_rows, prior, scale, shift, movable, valid)
    return problem._replace(free=problem.present & movable)


def _block_totals(block: Block, plan: Plan) -> tuple:
    weight = jnp.where(block.weight >= 0, block.weight, jnp.nan)
    if block.offset is not None:
        weight += 0 * block.offset.sum(axis=1)  # NaN if the offset is not finite
    z = jnp.zeros((losses.n_logits(plan.n_classes), len(weight)), weight.dtype)
    shares = losses.class_shares(losses.targets(block.y, z))
    counted = (weight > 0).astype(weight.dtype)
    magnitudes: Any = abs(block.x)
    return shares @ weight, counted.sum(), (counted[None] @ magnitudes)[0]


def starting_point(problem: Problem, guess: Theta) -> Theta:
    """The guess, with the base rates as its bias wherever that is NaN."""
    log_prior = jnp.log(jnp.where(problem.prior > 0, problem.prior, 1))
    base_rates = log_prior[1:] - log_prior[0] if len(guess) == 1 else log_prior
    is_bias = jnp.arange(guess.shape[1]) == guess.shape[1] - 1
    theta = jnp.where(jnp.isnan(guess), base_rates[:, None] * is_bias, guess)
    theta = centre(problem, jnp.where(problem.free, theta, 0))
    return jnp.where(~problem.present & is_bias, ABSENT_BIAS, theta)


def centre(problem: Problem, v: Theta) -> Theta:
    """Softmax ignores what all classes share, and without L1 the penalty wants it to be zero."""
    if len(v) == 1:
        return v
    present = problem.present
    mean = (present.T / present.sum()).astype(v.dtype) @ v
    return v - jnp.where(present & (problem.l1 == 0), mean, 0)


def evaluate(rows: Rows, problem: Problem, theta: Theta) -> tuple[Scalar, Theta]:
    """The objective, and the gradient of all but its L1 term, in one pass."""
    return _add_penalty(problem, theta, *rows.reduce(_block_loss, theta))


@partial(jax.jit, inline=True)
def _add_penalty(problem: Problem, theta: Theta, loss: Scalar, gradient: Theta) -> tuple:
    penalty = problem.l2 * theta * theta / 2
    if problem.plan.has_l1:
        penalty += problem.l1 * jnp.abs(theta)
    total = problem.total_weight
    return loss / total + penalty.sum(), gradient / total + problem.l2 * theta


def _block_loss(block: Block, theta: Theta) -> tuple[Scalar, Theta]:
    z = block_logits(theta, block)
    t = losses.targets(block.y, z)
    loss = jnp.sum(losses.cross_entropy(z, t) * block.weight)
    return loss, pull_back(tails.residual(z, t) * block.weight, block)


def hessian_times(rows: Rows, problem: Problem, logits: Logits, v: Theta) -> Theta:
    """The Hessian at `logits`, over the free parameters, times v."""
    v = jnp.where(problem.free, v, 0)
    product = rows.reduce(_block_hessian_times, logits, v) / problem.total_weight + problem.l2 * v
    return jnp.where(problem.free, product, 0)


def _block_hessian_times(block: Block, logits: Logits, v: Theta) -> Theta:
    slopes = tails.curvature_times(logits(block), change_in_logits(v, block))
    return pull_back(slopes * block.weight, block)


def dot(a: Any, b: Any) -> Scalar:
    return jnp.vdot(a, b)
