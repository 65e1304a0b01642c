"""A model's coefficients in the units of the user's own columns."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from jax_linclass.core.model import Params
from jax_linclass.files.features.encoding import Category, Feature, Indexed, Number
from jax_linclass.files.model import Model
from jax_linclass.files.tables.table import listed
from jax_linclass.files.tables.values import name_key
from jax_linclass.functions import wald
from jax_linclass.functions.goodness import Assessed, Goodness

References = Mapping[str, str]  # a level for each of some columns


class _Columns(NamedTuple):
    terms: list[str]
    classes: list[str]
    values: np.ndarray
    standard_errors: np.ndarray | None


class Coefficients(_Columns, Assessed):
    """What one unit of each term adds to the logit of each class.

    Attributes:
        terms: "bias", then one name per number and per level but the reference.
        classes: the class of each logit, but for any reference class: of two, the first.
        values: (terms, k). With no reference class, each row sums to zero unless there is L1.
        standard_errors: (terms, k), or None where they have no meaning. NaN for a term that the
            terms before it determine, whose value is then 0.
        profile: for Firth's fit against the usual references, the intervals' ends and the p-values.

    It also has a `Summary`'s figures of the whole model, such as `pseudo_r2` and `null_test`.
    """

    model: Model
    profile: np.ndarray | None
    references: dict[str, int]
    standardised: bool

    @property
    def goodness(self) -> Goodness:
        if self.model.goodness is None:
            raise ValueError(f"The model has no likelihood figures: {why_no_errors(self.model)}.")
        return self.model.goodness

    def test(self, terms: str | int | Iterable[str | int]) -> wald.Test:
        """Wald's test that these terms, or all those of these columns, are zero in all classes."""
        model, places = self.model, wald.places_of(self.terms, terms)
        if model.covariance is None:
            raise ValueError(f"Terms cannot be tested: {why_no_errors(model)}.")
        identity, k = np.eye(model.covariance.shape[1]), len(model.covariance)
        rows = reported(identity, model.features, self.references, self.standardised)[places]
        weights = np.kron(np.eye(1) if k == 1 else np.eye(k)[1:] - np.eye(k)[0], rows)
        covariance = weights @ model.covariance.reshape(weights.shape[1], -1) @ weights.T
        values = weights @ np.vstack(model.params).T.ravel()
        return wald.joint_test(values, covariance, model.n_groups)

    @property
    def odds_ratio(self) -> np.ndarray:
        return wald.odds(self.values)

    @property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the values, at 95%. NaN with no standard errors."""
        if self.profile is not None:
            return self.profile[0], self.profile[1]
        return wald.interval(self.values, self._errors, 0.95, wald.freedom(self.model.n_groups))

    @property
    def p_value(self) -> np.ndarray:
        if self.profile is not None:
            return self.profile[2]
        return wald.p_value(self.values, self._errors, wald.freedom(self.model.n_groups))

    @property
    def _errors(self) -> np.ndarray:
        return self.values * np.nan if self.standard_errors is None else self.standard_errors


def inspect(
    model: Model, reference: References | None = None, standardised: bool = False
) -> Coefficients:
    """Each category against its first level, or against the one that `reference` names.

    `reference` may also name a class for the target. A number's coefficient is per unit, a date's
    per day, and if `standardised` both are per standard deviation.
    """
    chosen, (w, b) = reference_places(model, reference), model.params
    classes, contrasts = _class_contrasts(model, chosen.get(model.target.name))
    terms = ["bias", *(term for term, _ in ranked_terms(model, reference))]
    values = reported(np.vstack([w, b]) @ contrasts.T, model.features, chosen, standardised)
    if model.covariance is not None:
        own = np.einsum("ca,aibj,cb->ijc", contrasts, model.covariance, contrasts, optimize=True)
        errors = errors_of(own, model.features, chosen, standardised)
    elif isinstance(model.errors, Params) and not reference:  # all that version 1 kept
        scale = np.concatenate([feature.units()[1] for feature in model.features])[:, None]
        errors = np.vstack([model.errors.b, model.errors.w * (scale if standardised else 1)])
        errors[0] *= np.nan if standardised else 1
    else:
        errors = None
    found = Coefficients(terms, classes, values, errors)
    found.model, found.references, found.standardised = model, chosen, standardised
    found.profile = model.profile if chosen == reference_places(model, None) else None
    if found.profile is not None and standardised:
        scale = np.concatenate([[np.nan], *(feature.units()[1] for feature in model.features)])
        found.profile = found.profile * np.stack([scale, scale, scale / scale])[..., None]
    return found


def why_no_errors(model: Model) -> str:
    return model.errors if isinstance(model.errors, str) else "train the model again for them"


def reference_places(model: Model, reference: References | None) -> dict[str, int]:
    """The place of the reference level of each category, and of the target's if one is named."""
    categories = {f.name: f for f in (*model.features, model.target) if isinstance(f, Category)}
    # Errors that come with no covariance are those of the model's own terms.
    tied = model.covariance is None and isinstance(model.errors, Params) and not reference
    chosen = {n: 0 for n, f in categories.items() if f is not model.target and f.reference >= tied}
    by_key = {name_key(name): feature for name, feature in categories.items()}
    for name, level in (reference or {}).items():
        if (found := categories.get(name) or by_key.get(name_key(name))) is None:
            raise ValueError(f"{name!r} is none of the model's categories: {listed(categories)}.")
        place = found.labels.index(level) if level in found.labels else found.code(str(level))
        if place < 0:
            raise ValueError(f"{found.name!r} has no level {level!r}, only {listed(found.labels)}.")
        chosen[found.name] = place
    return chosen


def reference_levels(model: Model, reference: References | None) -> dict[str, str]:
    """The same by name. The first of two classes is one too."""
    places = {model.target.name: 0} if len(model.classes) == 2 else {}
    places |= reference_places(model, reference)
    named = (f for f in (model.target, *model.features) if isinstance(f, Category))
    return {f.name: f.labels[places[f.name]] for f in named if f.name in places}


def _class_contrasts(model: Model, reference: int | None) -> tuple[list[str], np.ndarray]:
    """The classes to report, and the weights (classes, k) of the logits that make up each."""
    classes, k = model.classes, len(model.params.b)
    if reference is None:
        return classes[-k:], np.eye(k)
    logits = np.eye(len(classes))[:, -k:]
    others = [c for c in range(len(classes)) if c != reference]
    return [classes[c] for c in others], logits[others] - logits[reference]


def _spans(features: list[Feature]) -> Iterator[tuple[Feature, slice]]:
    start = 0
    for feature in features:
        yield feature, slice(start, start := start + feature.width)


def _all_levels(category: Category, rows: np.ndarray) -> np.ndarray:
    return np.concatenate([0 * rows[: int(category.reference)], rows])


def reported(
    theta: np.ndarray, features: list[Feature], chosen: dict[str, int], standardised: bool
) -> np.ndarray:
    """The linear map, along the first axis, from weights with the bias last to what is shown."""
    bias, parts = theta[-1], []
    for feature, span in _spans(features):
        rows, (centre, scale) = theta[span], feature.units()
        if isinstance(feature, Category) and feature.name in chosen:
            rows, place = _all_levels(feature, rows), chosen[feature.name]
            bias, rows = bias + rows[place], np.delete(rows, place, axis=0) - rows[place]
        elif not standardised:
            rows = (rows.T / scale).T
            bias = bias - np.tensordot(centre, rows, 1)
        parts.append(rows)
    return np.concatenate([bias[None], *parts])


def errors_of(
    covariances: np.ndarray, features: list[Feature], chosen: dict[str, int], standardised: bool
) -> np.ndarray:
    """(terms, classes), from each class's own covariance (d + 1, d + 1, classes)."""
    half = reported(covariances, features, chosen, standardised).swapaxes(0, 1)
    variances = np.diagonal(reported(half, features, chosen, standardised)).T
    return np.sqrt(np.where(variances > 0, variances, np.nan))


def ranked_terms(model: Model, reference: References | None = None) -> list[tuple[str, float]]:
    """Each term, and the spread of what it adds to a logit over the training rows.

    That is fair between numbers and levels: a rare level moves few rows, however large its weight.
    """
    chosen, w, found = reference_places(model, reference), np.asarray(model.params.w), []
    for feature, span in _spans(model.features):
        even = 1 / len(feature.levels) if isinstance(feature, Category) else 0
        guess = np.array([[even], [even or 1]]).repeat(feature.width, axis=1)
        mean, square = guess if model.moments is None else model.moments[:, span]
        if isinstance(feature, Category) and feature.name in chosen:
            rows = _all_levels(feature, w[span])
            shares = np.r_[[1 - mean.sum()] * feature.reference, mean]
            sizes = abs(rows - shares @ rows).max(axis=1) * np.sqrt(abs(shares / (1 - shares)))
            terms = [*zip((f"{feature.name}={label}" for label in feature.labels), sizes)]
            found += terms[: chosen[feature.name]] + terms[chosen[feature.name] + 1 :]
        else:
            found += zip(feature.terms, abs(w[span]).max(axis=1) * np.sqrt(abs(square - mean**2)))
    return found


def weights_by_column(model: Model) -> np.ndarray:
    """(columns, k): the weight of each standardised number, and zero for the other columns."""
    if isinstance(model.features[0], Indexed):
        return np.asarray(model.params.w)
    places = {name: i for i, name in enumerate(c for c in model.columns if c != model.target.name)}
    weights = np.zeros((len(places), len(model.params.b)))
    for feature, span in _spans(model.features):
        if isinstance(feature, Number) and feature.spread:
            weights[places[feature.name]] = model.params.w[span.start]
    return weights
