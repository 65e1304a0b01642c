"""`standard_errors` and `covariance`: classical, sandwich and clustered."""

import numpy as np
from jax.sharding import Mesh

from jax_linclass.core.model import Params
from jax_linclass.inference.information import Information, as_fitted, information
from jax_linclass.inference.spread import cluster_spread, row_spread
from jax_linclass.inputs.batch import Batch, Features, Matrix, Numbers, Source
from jax_linclass.inputs.hints import public
from jax_linclass.rows.weights import Reading, read_weights
from jax_linclass.runtime.tracing import has_tracer
from jax_linclass.solver.result import Fit

KINDS = ("classical", "sandwich")


@public
def standard_errors(
    result: Fit,
    x: Features | Source,
    y: Numbers | None = None,
    sample_weight: Numbers | None = None,
    offset: Numbers | None = None,
    *,
    kind: str = "classical",
    reference: int | None = None,
    weights: str | None = None,
    groups: Numbers | None = None,
    mesh: Mesh | None = None,
) -> Params:
    """The standard errors of `result.params`: `w` (d, k) and `b` (k,).

    Pass the data that was fitted. `result` may be a fitted estimator.

    Args:
        kind: "classical" is from the inverse of the Hessian, penalty included. "sandwich" stays
            valid when the model is wrong.
        reference: for softmax, a class's index or an estimator's label. The errors are then those
            of the differences from it.
        weights: how to read `sample_weight`. "counts" are repeated rows, or the trials behind a
            proportion. "sampling" weights always get the sandwich, whatever their scale. Unless
            this is given, whole numbers are counts and any others are sampling weights.
        groups: (n,), for errors that are robust to any dependence among the rows of a group.
            There must be three groups or more, and no column may single one out.

    Raises:
        ValueError: under an L1 penalty, for unidentified weights, or for other data than the fit's.

    >>> from jax_linclass import fit
    >>> x, y = [[0.0], [0.0], [0.0], [1.0], [1.0], [1.0]], [0, 0, 1, 0, 1, 1]
    >>> standard_errors(fit(x, y), x, y).w.round(4)  # the root of 1/2 + 1/1 + 1/1 + 1/2
    array([[1.7321]])
    """
    _, info, reading = inform(result, Batch(x, y, sample_weight, offset), weights, mesh)
    reference = class_index(reference, getattr(result, "classes_", None))
    return errors_from(in_users_units(info, own_covariance(info, kind, reading, groups), reference))


@public
def covariance(
    result: Fit,
    x: Features | Source,
    y: Numbers | None = None,
    sample_weight: Numbers | None = None,
    offset: Numbers | None = None,
    *,
    kind: str = "classical",
    reference: int | None = None,
    weights: str | None = None,
    groups: Numbers | None = None,
    mesh: Mesh | None = None,
) -> np.ndarray:
    """That of `result.params`, (k, d + 1, k, d + 1), with the bias last. See `standard_errors`.

    >>> x, y = [[0.0], [0.0], [0.0], [1.0], [1.0], [1.0]], [0, 0, 1, 0, 1, 1]
    >>> covariance(lc.fit(x, y), x, y)[0, :, 0].round(4)
    array([[ 3. , -1.5],
           [-1.5,  1.5]])
    """
    _, info, reading = inform(result, Batch(x, y, sample_weight, offset), weights, mesh)
    reference = class_index(reference, getattr(result, "classes_", None))
    return in_users_units(info, own_covariance(info, kind, reading, groups), reference)


def inform(
    result: Fit, batch: Batch, weights: str | None, mesh: Mesh | None
) -> tuple[Fit, Information, Reading]:
    if getattr(result, "class_weight", None) is not None:  # which repeats no row, however whole
        weights = weights or "sampling"
    result, batch = as_fitted(result, batch)
    if not has_tracer(result.l1) and np.any(result.l1):
        raise ValueError(
            "Standard errors have no meaning under an L1 penalty, which picks the columns from the "
            "same data and puts weights at exactly zero. Use bootstrap to see how stable they are."
        )
    info = information(result, batch, mesh)
    return result, info, read_weights(info.data, weights)


def class_index(reference: Matrix, labels: Matrix) -> int | None:
    """With `labels`, the reference is one of them. Otherwise it is an index."""
    if reference is None or (labels is None and isinstance(reference, int | np.integer)):
        return reference if reference is None else int(reference)
    known = [] if labels is None else np.asarray(labels).tolist()
    if reference not in known:
        raise ValueError(
            f"reference must be one of {known or 'the class indices'}, not {reference!r}."
        )
    return known.index(reference)


def errors_from(covariance: np.ndarray) -> Params:
    variances = np.einsum("kjkj->kj", covariance)
    errors = np.sqrt(np.maximum(variances, 0))
    return Params(errors[:, :-1].T.copy(), errors[:, -1].copy())


def own_covariance(
    info: Information, kind: str, reading: Reading, groups: Numbers | None
) -> np.ndarray:
    """Of `theta.ravel()`. If it is classical, that is `info.inverse` itself."""
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, not {kind!r}.")
    if groups is None and kind == "classical" and reading.weights == "counts":
        return info.inverse
    if info.firth:
        raise ValueError(
            "Firth's fit is for independent rows, so it has no sandwich or clustered errors. If "
            'weights that are not whole do count rows, pass weights="counts".'
        )
    spread = row_spread(info, reading) if groups is None else cluster_spread(info, reading, groups)
    return info.inverse @ spread @ info.inverse


def in_users_units(info: Information, own: np.ndarray, reference: int | None = None) -> np.ndarray:
    """A covariance of theta as (k, d + 1, k, d + 1). NaN for a class with no rows."""
    (k, order), present = info.theta.shape, info.problem.prior > 0
    if reference is not None and not (0 <= reference < len(present) and present[reference]):
        raise ValueError(f"reference must be a class that has rows, not {reference}.")

    def to_user(matrix: np.ndarray) -> np.ndarray:
        """The linear map from the solver's parameters to those reported, on each column."""
        mapped = matrix.reshape(k, order, -1) / np.append(info.coordinates.scale, 1)[:, None]
        mapped[:, -1] -= info.coordinates.shift @ mapped[:, :-1]
        if k > 1:
            mapped -= mapped[present if reference is None else [reference]].mean(axis=0)
        return mapped.reshape(k * order, -1)

    covariance = to_user(to_user(own).T).reshape(k, order, k, order)
    if k > 1:
        covariance[~present], covariance[:, :, ~present] = np.nan, np.nan
    return covariance
