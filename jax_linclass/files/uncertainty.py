"""What a model keeps of its training rows so that `inspect` can report on it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jax_linclass.core.model import Params
from jax_linclass.files.features.encoding import Feature
from jax_linclass.files.inspection import errors_of, reported
from jax_linclass.files.spool import Spool
from jax_linclass.files.tables.table import listed
from jax_linclass.functions.goodness import Goodness
from jax_linclass.inference.information import UnidentifiedError, information
from jax_linclass.inference.null_model import goodness
from jax_linclass.inference.profile import profiles
from jax_linclass.inference.spread import FEWEST_GROUPS, LoneGroupError
from jax_linclass.inference.standard_errors import in_users_units, own_covariance
from jax_linclass.rows.weights import read_weights
from jax_linclass.solver.result import FirthFit, Fit

MOST_PARAMETERS = 1000  # beyond this, standard errors would take longer than the fit
MOST_PROFILE_WORK = 1e10  # rows times logits times parameters cubed, which is about half a minute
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


class Uncertainty(NamedTuple):
    """As a `Model` keeps them."""

    errors: Params | str
    covariance: np.ndarray | None = None
    goodness: Goodness | None = None
    profile: np.ndarray | None = None


def uncertainty(
    result: Fit | None,
    rows: Spool,
    features: list[Feature],
    aliased: np.ndarray,
    sampling: bool,
    groups: np.ndarray | None,
    show: Callable[[str], None],
) -> Uncertainty:
    """Standard errors in the user's units, or why there are none."""
    n_groups = None if groups is None else len(np.unique(groups))
    if result is None:
        return Uncertainty("SGD stops short of the optimum")
    if result.l1:
        return Uncertainty("they have no meaning under an L1 penalty")
    if result.params.w.size > MOST_PARAMETERS:
        return Uncertainty(f"the model has more than {MOST_PARAMETERS:,} weights")
    if n_groups is not None and n_groups < FEWEST_GROUPS:
        return Uncertainty("there are too few groups")
    if groups is not None and rows.whole().y is None:
        return Uncertainty("errors by group need rows that fit in memory")
    kept, firth = np.append(~aliased, True), isinstance(result, FirthFit)
    try:
        info = information(result, rows.whole(~aliased if firth else None), None)
        reading = read_weights(info.data, "counts" if firth else "sampling" if sampling else None)
        own = own_covariance(info, "classical", reading, groups)
    except UnidentifiedError:
        return Uncertainty("some columns are nearly collinear, so their weights are not identified")
    except LoneGroupError as error:
        terms = [term for feature in features for term in feature.terms]
        return Uncertainty(
            f"one group alone decides {listed((terms[j] for j in error.columns), 3)}"
        )

    k, found = len(info.theta), np.nan_to_num(in_users_units(info, own))
    covariance = np.zeros((k, len(kept)) * 2)
    places = np.ix_(np.arange(k), kept, np.arange(k), kept)
    covariance[places] = found if firth else found[places]
    errors = errors_of(np.einsum("aiaj->ija", covariance), features, {}, standardised=False)
    profile = None
    if firth and rows.n_rows * k * info.theta.size**3 < MOST_PROFILE_WORK:
        show("profile intervals")
        terms_map = reported(np.eye(len(kept)), features, {}, standardised=False)[:, kept]
        quantities = np.einsum("ca,im->icam", np.eye(k) - (k > 1) / k, terms_map)
        profile = profiles(info, quantities.reshape(-1, *info.theta.shape), 0.95).reshape(3, -1, k)
    fit = goodness(info, None if own is info.inverse else own, n_groups)
    return Uncertainty(Params(errors[1:], errors[0]), covariance, fit, profile)  # type: ignore[arg-type]
