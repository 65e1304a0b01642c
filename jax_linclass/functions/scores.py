"""Scores of predictions on rows that the model has not seen, on NumPy or JAX.

Classes run along the first axis and rows along the last, with any axes of models between.
"""

import math

import jax
import numpy as np
from jaxtyping import Bool, Float

from jax_linclass.core import losses
from jax_linclass.core.arrays import Array, log_softmax, namespace
from jax_linclass.core.losses import PerLogit

PerRow = Float[Array, "*models rows"]
PerModel = Float[Array, "*models"]

METRICS = ("log_loss", "accuracy", "auc")
# The bias of a class with no weight: its probability is exactly zero, and 0 * bias is not NaN.
ABSENT_BIAS = -1e9


def is_absent(logits: Array) -> Bool[Array, "..."]:
    """Whether a bias, or a logit made with it, is that of a class with no weight."""
    return logits < ABSENT_BIAS / 2


@np.errstate(all="ignore")
def mean_score(metric: str, z: PerLogit, t: PerLogit, weight: PerRow) -> PerModel:
    """NaN for a model whose logits are not finite. The AUC of several classes is the mean of each
    against the rest."""
    xp = namespace(z)
    if metric == "auc":
        # The logarithm ranks as the probability does, and is not rounded to a tie.
        found = defined_mean(auc(z if len(z) == 1 else log_softmax(z), t, weight))
    else:
        by_row = held_out_losses(z, t) if metric == "log_loss" else hits(z, t)
        found = (by_row * weight).sum(axis=-1) / weight.sum(axis=-1)
    return xp.where(xp.isfinite(z).all(axis=(0, -1)), found, np.nan)


def held_out_losses(z: PerLogit, t: PerLogit) -> PerRow:
    """A class that the model never saw costs what a probability of eps would, under any penalty."""
    unseen, cost = (is_absent(z) & (t > 0)).any(axis=0), -math.log(np.finfo(np.float64).eps)
    return namespace(z).where(unseen, cost, losses.cross_entropy(z, t))


def hits(z: PerLogit, t: PerLogit) -> PerRow:
    """Each row's share in the class that is predicted."""
    xp, shares = namespace(z), losses.class_shares(t)
    shares = xp.broadcast_to(shares, (len(shares), *z.shape[1:]))
    return xp.take_along_axis(shares, losses.decision(z)[None], axis=0)[0]


@np.errstate(all="ignore")
def auc(scores: PerRow, share: PerRow, weight: PerRow) -> PerModel:
    """The chance that a row of the class outscores one of another, with ties as half.

    `share` is each row's share of the class. The area is NaN if either side has no weight.
    """
    xp = namespace(scores)
    order = xp.argsort(scores, axis=-1)
    ranked, inside, outside = (
        xp.take_along_axis(xp.broadcast_to(values, scores.shape), order, axis=-1)
        for values in (scores, weight * share, weight * (1 - 1.0 * share))
    )
    below = _weight_before(ranked, outside)
    above = _weight_before(ranked[..., ::-1], outside[..., ::-1])[..., ::-1]
    pairs = inside.sum(axis=-1) * outside.sum(axis=-1)
    return (1 + (inside * (below - above)).sum(axis=-1) / pairs) / 2


def _weight_before(ranked: PerRow, weight: PerRow) -> PerRow:
    """Of the rows that come before each, and do not tie with it."""
    xp = namespace(ranked)
    before = xp.where(ranked != xp.roll(ranked, 1, axis=-1), weight.cumsum(axis=-1) - weight, 0)
    if xp is np:
        return np.maximum.accumulate(before, axis=-1)
    return jax.lax.cummax(before, before.ndim - 1)


@np.errstate(all="ignore")
def defined_mean(values: Float[Array, "K *models"]) -> PerModel:
    """Over the first axis, of what is not NaN."""
    defined = values == values
    return namespace(values).where(defined, values, 0).sum(axis=0) / defined.sum(axis=0)
