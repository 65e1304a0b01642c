"""What a model keeps of its training rows so that `inspect` can report on it."""

import numpy as np
from scipy import sparse

from jax_linclass.core.model import Params
from jax_linclass.files.features.encoding import Feature
from jax_linclass.files.inspection import errors_of
from jax_linclass.files.spool import Spool
from jax_linclass.files.tables.table import listed
from jax_linclass.inference.information import UnidentifiedError, information
from jax_linclass.inference.spread import FEWEST_GROUPS, LoneGroupError
from jax_linclass.inference.standard_errors import covariance_from
from jax_linclass.rows.weights import read_weights
from jax_linclass.solver.result import Fit

MOST_PARAMETERS = 1000  # beyond this, standard errors would take longer than the fit
ALIASED = 1e-11  # of a term's square that the terms before it leave unexplained


def moments(rows: Spool) -> np.ndarray:
    sums = sum(np.array([weight @ x, weight @ x**2]) for x, _, weight, _ in rows)
    return np.asarray(sums) / rows.weight


def aliased_terms(rows: Spool, width: int) -> np.ndarray:
    """(d,): those that the bias and the terms before them determine, which R also drops."""
    if width > MOST_PARAMETERS:
        return np.zeros(width, bool)
    mean, left = moments(rows)[0], np.zeros((width, width))
    for x, _, weight, _ in rows:
        products = x.T @ (x * (weight[:, None] / rows.weight))
        left += products.toarray() if sparse.issparse(products) else products
    size, aliased = left.diagonal().copy(), np.zeros(width, bool)
    left -= np.outer(mean, mean)
    for j in range(width):
        aliased[j] = left[j, j] <= ALIASED * size[j]
        if not aliased[j]:
            left[j:, j:] -= np.outer(left[j:, j], left[j, j:] / left[j, j])
    return aliased


def uncertainty(
    result: Fit | None,
    rows: Spool,
    features: list[Feature],
    aliased: np.ndarray,
    sampling: bool,
    groups: np.ndarray | None,
) -> tuple[Params | str, np.ndarray | None]:
    """Standard errors in the user's units and the covariance, or why there are none."""
    if result is None:
        return "SGD stops short of the optimum", None
    if result.l1:
        return "they have no meaning under an L1 penalty", None
    if result.params.w.size > MOST_PARAMETERS:
        return f"the model has more than {MOST_PARAMETERS:,} weights", None
    if groups is not None and len(np.unique(groups)) < FEWEST_GROUPS:
        return "there are too few groups", None
    if groups is not None and rows.whole().y is None:
        return "errors by group need rows that fit in memory", None
    try:
        info = information(result, rows.whole(), None)
    except UnidentifiedError:
        return "some columns are nearly collinear, so their weights are not identified", None
    reading = read_weights(info.data, "sampling" if sampling else None)
    try:
        covariance = covariance_from(info, "classical", reading, groups=groups)
    except LoneGroupError as error:
        terms = [term for feature in features for term in feature.terms]
        return f"one group alone decides {listed((terms[j] for j in error.columns), 3)}", None
    kept = np.append(~aliased, True)
    covariance = np.nan_to_num(covariance) * kept[:, None, None] * kept
    errors = errors_of(np.einsum("aiaj->ija", covariance), features, {}, standardised=False)
    return Params(errors[1:], errors[0]), covariance  # type: ignore[arg-type]
