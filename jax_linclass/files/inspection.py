"""A model's coefficients in the units of the user's own columns."""

from typing import NamedTuple

import numpy as np

from jax_linclass.core.model import Params
from jax_linclass.features.encoding import Feature, Indexed, Number
from jax_linclass.files.model import Model
from jax_linclass.inference.information import UnidentifiedError, information
from jax_linclass.inference.standard_errors import errors_from
from jax_linclass.inputs.batch import Batch
from jax_linclass.rows.weights import read_weights
from jax_linclass.solver.result import Fit

MOST_PARAMETERS = 1000  # beyond this, standard errors would take longer than the fit


class Coefficients(NamedTuple):
    """What one unit of each term adds to the logit of each class.

    Attributes:
        terms: "bias", then one name per feature.
        classes: the class of each logit: of two classes, only the second.
        values: (terms, k). Under softmax, each row sums to zero unless there is an L1 penalty.
        standard_errors: (terms, k), or None where they have no meaning.
    """

    terms: list[str]
    classes: list[str]
    values: np.ndarray
    standard_errors: np.ndarray | None


def inspect(model: Model) -> Coefficients:
    """Undo the standardisation. A date's coefficient is per day."""
    (w, b), (centre, scale) = model.params, _units(model.features)
    values = np.vstack([b - (centre / scale) @ w, w / scale[:, None]])
    errors = np.vstack(model.errors[::-1]) if isinstance(model.errors, Params) else None
    return Coefficients(["bias", *model.terms], model.classes[-len(b) :], values, errors)


def weights_by_column(model: Model) -> np.ndarray:
    """(columns, k): the weight of each standardised number, and zero for the other columns."""
    if isinstance(model.features[0], Indexed):
        return np.asarray(model.params.w)
    places = {name: i for i, name in enumerate(c for c in model.columns if c != model.target.name)}
    weights, start = np.zeros((len(places), len(model.params.b))), 0
    for feature in model.features:
        if isinstance(feature, Number) and feature.spread:
            weights[places[feature.name]] = model.params.w[start]
        start += feature.width
    return weights


def errors_in_user_units(result: Fit | None, batch: Batch, features: list[Feature]) -> Params | str:
    """Standard errors, or why there are none."""
    if result is None:
        return "SGD stops short of the optimum"
    if result.l1:
        return "they have no meaning under an L1 penalty"
    if result.params.w.size > MOST_PARAMETERS:
        return f"the model has more than {MOST_PARAMETERS:,} weights"
    try:
        info = information(result, batch, None)
    except UnidentifiedError:
        return "some columns are collinear, so their weights are not identified"
    centre, scale = _units(features)
    shifted = info.coordinates._replace(shift=info.coordinates.shift + centre / scale)
    w, b = errors_from(
        info._replace(coordinates=shifted), "classical", None, read_weights(info.data, None)
    )
    return Params(w / scale[:, None], b)


def _units(features: list[Feature]) -> tuple[np.ndarray, np.ndarray]:
    centres, scales = zip(*(feature.units() for feature in features))
    return np.concatenate(centres), np.concatenate(scales)
