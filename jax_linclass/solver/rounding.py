"""How far rounding may have moved the gradient, and what rounding the parameters would cost."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jax_linclass.core import losses
from jax_linclass.core.arrays import Array, namespace
from jax_linclass.core.losses import Scalar
from jax_linclass.rows.block import Block, Rows
from jax_linclass.runtime.arrays import eps_of, set_at
from jax_linclass.solver.objective import Probabilities, Problem, Theta, per_fit

SAFETY = 4  # on the cost of rounding, whose errors may all point one way
N_PROBES = 2
UNDERFLOWS = 1e3  # times the least normal number
OUTLIER = 1e3  # in a row's chi-squared


class Rounding(NamedTuple):
    noise: Theta  # in the gradient
    sensitivity: Scalar  # the rise in the objective if each parameter is off by e, over e squared
    # Under L1, what it costs to mix the targets into the probabilities: the usual rows' mean
    # chi-squared, and the mean loss of the others.
    mixing: Float[Array, "2"] | None = None


def with_rounding(gap: Scalar, sensitivity: Scalar, eps: float) -> Scalar:
    """The bound once the parameters are rounded. Near the optimum, roots of gaps add as norms."""
    return (gap**0.5 + eps * sensitivity**0.5) ** 2


def worst_rounding(problem: Problem, theta: Theta) -> Rounding:
    """With no pass, as no residual exceeds 1 and no column's mean size exceeds 2.

    That will nearly always do in float64.
    """
    most = 2 * problem.heaviest
    largest_logit = 2 * problem.n_rows * per_fit(abs(theta) * problem.free * (1 + problem.shift))
    sensitivity = most * largest_logit**2 / problem.n_rows + per_fit(problem.l2 * theta * theta)
    return Rounding(eps_of(theta) * most * problem.free, SAFETY / 2 * sensitivity)


def measured_rounding(rows: Rows, problem: Problem, theta: Theta, here: Probabilities) -> Rounding:
    """From the sizes of the terms that add up to the gradient and to each logit, in one pass."""
    xp, total = namespace(theta), problem.total_weight
    reach = xp.where(problem.free, abs(theta), 0).max(axis=0)
    reach = set_at(reach, (..., -1), reach[..., -1] + (reach * problem.shift).sum(axis=-1))
    lasso_theta = None if problem.l1 is None else theta
    terms, sensitivity, mixing = rows.reduce(_block_terms, here, reach, lasso_theta, copies=True)
    noise = eps_of(theta) * terms / total + UNDERFLOWS * np.finfo(theta.dtype).tiny
    sensitivity = sensitivity / total + per_fit(problem.l2 * theta * theta)
    return Rounding(noise, SAFETY / 2 * sensitivity, None if mixing is None else mixing / total)


def probes(noise: Theta) -> Float[Array, "k probes *fits m"]:
    """Errors of that size, with no pattern."""
    return noise[:, None] * _patternless(noise.shape, noise.dtype)


@lru_cache(4)
def _patternless(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    k, *fits, m = shape
    uniform = np.random.default_rng(0).random((k, N_PROBES, *[1] * len(fits), m), np.float32)
    return (5 * uniform - 2.5).astype(dtype)


def _block_terms(block: Block, here: Probabilities, reach: Array, theta: Theta | None) -> tuple:
    xp, p, absolute = namespace(reach), here(block), block.design.absolute()
    t = block.targets(1 if len(p) == 2 else len(p))
    size = (abs(losses.residual(p, t)) + t * (1 - t)) * block.weight
    sensitivity = ((xp.sqrt(size.sum(axis=0)) * absolute.times(reach[None])[0]) ** 2).sum(axis=-1)
    if theta is None:
        return absolute.pull_back(size), sensitivity, None
    shares, loss = losses.class_shares(t), losses.cross_entropy_given(p, block.logits(theta), t)
    squares = xp.where(shares != p, (shares - p) ** 2 / p, 0).sum(axis=0)
    usual = squares < OUTLIER
    mixing = xp.stack([xp.where(usual, squares, 0), xp.where(usual, 0, loss)]) @ block.weight
    return absolute.pull_back(size), sensitivity, mixing
