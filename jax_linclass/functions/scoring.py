"""`score`: how well one model, or many, predict some rows."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jax_linclass.core import losses
from jax_linclass.core.arrays import namespace
from jax_linclass.core.model import Params
from jax_linclass.functions.checked import logits
from jax_linclass.functions.operands import as_labels, is_label_matrix
from jax_linclass.functions.scores import METRICS, mean_score
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Features, Matrix, Numbers
from jax_linclass.inputs.guards import valid_weights
from jax_linclass.inputs.hints import public
from jax_linclass.runtime.tracing import has_tracer

MOST_LOGITS = 2**22  # at a time


@public
def score(
    params: Params,
    x: Features,
    y: Features,
    metric: Literal["accuracy", "log_loss", "auc"] = "accuracy",
    sample_weight: Numbers | None = None,
    *,
    offset: Numbers | None = None,
    multilabel: bool | None = None,
) -> Array:
    """A score on the rows x (n, d), with the leading axes of `params`, and under jit or vmap too.

    Args:
        y: labels, as for `fit`. For the models (..., L) of many labels, their label matrix (n, L),
            with NaN where a label is not known.
        metric: the log loss has no penalty. The AUC of several classes is the mean of each against
            the rest, and that of rows from one class is NaN. So is any score of a fit that failed.
        multilabel: whether y is a label matrix, if it could also be one-hot labels of two classes.

    >>> x, y = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 0, 1]
    >>> score(lc.path(x, y, l2=[10.0, 0.01]).params, x, y)
    array([0.75, 1.  ])
    """
    if metric not in METRICS:
        raise ValueError(f"metric must be one of {METRICS}, not {metric!r}.")
    x, params = checks.matched(params, x), checks.as_params(params, many=True)
    batch = checks.as_batch(x, y, sample_weight, offset)
    each = is_label_matrix(params, batch.y, multilabel)
    y, (*models, k) = batch.y, params.b.shape
    checks.check_batch(batch._replace(y=np.zeros(len(y))) if each else batch, max(k, 2))
    if checks.readable(batch.sample_weight):
        checks.check_some_weight(batch.sample_weight.sum())

    def of_models(some: Params) -> Matrix:
        z: Matrix = logits(some, batch.x, batch.offset)
        if has_tracer(z, batch.y, batch.sample_weight):
            z = jnp.asarray(z)
        else:  # where long sums keep their digits, and nothing is compiled
            z = np.asarray(z, np.float64)
        return scored(metric, z, batch.y, batch.sample_weight, each)

    size = max(MOST_LOGITS * params.b.shape[0] // (len(y) * params.b.size), 1)
    if len(models) <= each or size >= models[0]:
        return of_models(params)[()]
    starts = range(0, models[0], size)
    parts = [of_models(Params(*(a[start : start + size] for a in params))) for start in starts]
    return namespace(parts[0]).concatenate(parts)


def scored(metric: str, z: Matrix, y: Matrix, weight: Matrix, each: bool = False) -> Matrix:
    """From logits (*models, n, k). With `each`, the last axis of models is that of y's columns."""
    xp = namespace(z)
    z, y = xp.moveaxis(z, -1, 0), xp.asarray(as_labels(y))
    weight = xp.ones(len(y), z.dtype) if weight is None else xp.asarray(weight, z.dtype)
    if each:
        y = y.T.astype(z.dtype)
        t, weight = xp.where(y == y, y, 0)[None], weight * (y == y)
    else:
        weight = valid_weights(y, weight, max(len(z), 2))
        y = xp.stack([1 - 1.0 * y, y], axis=1) if len(z) == 2 and y.ndim == 1 else y
        t = losses.targets(y, z)
    t = t.reshape(len(t), *[1] * (z.ndim - t.ndim), *t.shape[1:])
    return mean_score(metric, z, t, weight)
