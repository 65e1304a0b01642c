"""`predict_interval`: how sure a predicted probability is."""

import numpy as np
from scipy import sparse
from scipy.special import expit

from jax_linclass.core.arrays import softmax
from jax_linclass.core.losses import class_logits
from jax_linclass.core.model import Params
from jax_linclass.functions import checked, wald
from jax_linclass.functions.scores import ABSENT_BIAS
from jax_linclass.inputs import checks
from jax_linclass.inputs.batch import Features, Matrix, Numbers
from jax_linclass.inputs.hints import public

PIECE_ENTRIES = 2**22
LEAST_SHARE = 1e-13  # of the terms that cancel in a variance, which leaves it two digits or more


@public
def predict_interval(
    params: Params,
    covariance: Numbers,
    x: Features,
    offset: Numbers | None = None,
    *,
    level: float = 0.95,
    n_groups: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The ends, each (n, K), of an interval on each probability that `predict_proba` gives.

    It is the delta method on each class's log odds against the rest, so it stays within 0 and 1.
    With a clustered covariance, pass `n_groups` for Student's t in place of the normal.

    >>> x, y = [[0.0], [0.0], [0.0], [1.0], [1.0], [1.0]], [0, 0, 1, 0, 1, 1]
    >>> result = lc.fit(x, y)
    >>> low, high = predict_interval(result.params, lc.covariance(result, x, y), [[1.0]])
    >>> print(low[0, 1].round(3), high[0, 1].round(3))
    0.154 0.957
    """
    x = checks.as_matrix(checks.matched(params, x))
    d, k = checks.as_params(params, x.shape[-1]).w.shape
    if getattr(covariance, "shape", None) != (k, d + 1) * 2:
        raise ValueError(f"covariance needs shape {(k, d + 1) * 2}, as lc.covariance gives it.")
    matrix = np.asarray(covariance, float)
    z = np.asarray(checked.logits(params, x, offset), float)
    absent, one_row = np.asarray(params[1]) == ABSENT_BIAS, x.ndim == 1
    matrix = np.where(absent[:, None, None, None] | absent[:, None], 0, matrix)
    x, z = x.reshape(z.size // k, d), z.reshape(-1, k)
    size, ends = max(PIECE_ENTRIES // (k * k * (d + 1)), 1), np.empty((2, len(z), max(k, 2)))
    for rows in (slice(start, start + size) for start in range(0, len(z), size)):
        dense = x[rows].toarray() if sparse.issparse(x) else np.asarray(x[rows], float)
        design = np.c_[dense, np.ones(len(dense))]
        ends[:, rows] = _of_rows(design, z[rows], matrix, level, wald.freedom(n_groups))
    return tuple(ends[:, 0] if one_row else ends)


def _of_rows(
    design: np.ndarray, z: Matrix, covariance: np.ndarray, level: float, freedom: float
) -> Matrix:
    k, order = covariance.shape[:2]
    halfway = (design @ covariance.reshape(-1, order).T).reshape(-1, k, order, k)
    of_logits, z = np.einsum("naib,ni->nab", halfway, design), class_logits(z.T)
    own = np.eye(len(z), dtype=bool)[..., None]
    rest: Matrix = np.where(own, -np.inf, z[:, None])  # (others, class, rows)
    log_odds = z - np.logaddexp.reduce(rest, axis=0)
    slopes = (own - softmax(rest))[-k:]
    variance = np.einsum("acn,nab,bcn->cn", slopes, of_logits, slopes, optimize=True)
    terms = (abs(design) @ np.sqrt(abs(np.einsum("aiai->ia", covariance)))).max(axis=1)
    if not (variance >= LEAST_SHARE * terms**2).all():
        raise ValueError(
            "The variance of a prediction is lost in rounding, or covariance is invalid. If a "
            "column of x has a large offset, as Unix times do, subtract it and fit again."
        )
    ends = wald.interval(log_odds, np.sqrt(variance), level, freedom)
    return [expit(end.T) for end in ends]
