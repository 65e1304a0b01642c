"""Scores of predictions on rows that the model has not seen."""

import math

import numpy as np
from jaxtyping import Array, Bool, Float

from jax_linclass.core import losses
from jax_linclass.core.arrays import namespace

# The bias of a class with no weight: its probability is exactly zero, and 0 * bias is not NaN.
ABSENT_BIAS = -1e9


def is_absent(logits: Array) -> Bool[Array, "..."]:
    """Whether a bias, or a logit made with it, is that of a class with no weight."""
    return logits < ABSENT_BIAS / 2


def held_out_losses(z: losses.PerLogit, t: losses.PerLogit) -> Float[Array, " rows"]:
    """A class that the model never saw costs what a probability of eps would, under any penalty."""
    unseen, cost = (is_absent(z) & (t > 0)).any(axis=0), -math.log(np.finfo(np.float64).eps)
    return namespace(z).where(unseen, cost, losses.cross_entropy(z, t))


def auc(scores: np.ndarray, share: np.ndarray, weight: np.ndarray) -> float:
    """The chance that a row of the class outscores one of another, with ties as half.

    `share` is each row's share of the class. The area is NaN if either side has no weight.
    """
    ranks = np.unique(scores, return_inverse=True)[1]
    inside, outside = (np.bincount(ranks, weight * side) for side in (share, 1 - share * 1.0))
    pairs = inside.sum() * outside.sum()
    return float(inside @ (outside.cumsum() - outside / 2) / pairs) if pairs else math.nan


def defined_mean(values: np.ndarray) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else math.nan
