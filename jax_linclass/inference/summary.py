"""`summary`: the coefficient table that statisticians expect."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from jax.sharding import Mesh

from jax_linclass.functions import wald
from jax_linclass.functions.goodness import Assessed, Goodness
from jax_linclass.inference.null_model import goodness
from jax_linclass.inference.profile import profiles
from jax_linclass.inference.spread import count_groups
from jax_linclass.inference.standard_errors import (
    class_index,
    in_users_units,
    inform,
    own_covariance,
)
from jax_linclass.inputs.batch import Batch, Features, Numbers, Source
from jax_linclass.inputs.frames import Frame
from jax_linclass.inputs.hints import public
from jax_linclass.output.text import printable
from jax_linclass.solver.result import Fit

COLUMNS = (
    "coefficient", "standard_error", "z", "p_value", "low", "high", "odds_ratio", "odds_low",
    "odds_high",
)  # fmt: skip


@dataclass(frozen=True, repr=False)
class Summary(Assessed):
    """A table to print. Its arrays are (terms, classes), with the bias as the first term.

    Coefficients are log odds of each class in `classes` against `reference`. `weights` is how the
    row weights were read: "counts", "sampling", or None if there were none. With `n_groups`,
    intervals and p-values are from Student's t with one degree of freedom fewer. For Firth's fit
    they are from its `profile`.

    It also has `log_likelihood`, `null_log_likelihood`, McFadden's `pseudo_r2`, `aic`, `bic` and
    `null_test`. With an L2 penalty, `degrees_of_freedom` is the effective number of parameters.
    """

    terms: list[str]
    classes: list[str]
    reference: str
    coefficient: np.ndarray
    standard_error: np.ndarray
    level: float
    kind: str
    penalised: bool
    weights: str | None
    n_groups: int | None
    goodness: Goodness
    covariance: np.ndarray  # (terms, classes, terms, classes)
    profile: np.ndarray | None  # (3, terms, classes): the intervals' ends, and the p-values

    def test(self, terms: str | int | Iterable[str | int]) -> wald.Test:
        """Wald's test that these terms are zero in all classes. A category's name stands for all
        its dummies."""
        places = wald.places_of(self.terms, terms)
        values, covariance = self.coefficient[places].ravel(), self.covariance[places][:, :, places]
        return wald.joint_test(values, covariance.reshape(len(values), -1), self.n_groups)

    @property
    def z(self) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.coefficient / self.standard_error

    @property
    def p_value(self) -> np.ndarray:
        if self.profile is not None:
            return self.profile[2]
        return wald.p_value(self.coefficient, self.standard_error, wald.freedom(self.n_groups))

    @property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        if self.profile is not None:
            return self.profile[0], self.profile[1]
        return wald.interval(
            self.coefficient, self.standard_error, self.level, wald.freedom(self.n_groups)
        )

    @property
    def odds_ratio(self) -> np.ndarray:
        return wald.odds(self.coefficient)

    @property
    def odds_interval(self) -> tuple[np.ndarray, ...]:
        return tuple(map(wald.odds, self.interval))

    def to_frame(self) -> Frame:
        """A pandas frame with a row for each class and term."""
        import pandas as pd

        index = pd.MultiIndex.from_product([self.classes, self.terms], names=["class", "term"])
        return pd.DataFrame(
            dict(zip(COLUMNS, (field.T.ravel() for field in self._fields()))), index
        )

    def _fields(self) -> tuple[np.ndarray, ...]:
        tested = self.coefficient, self.standard_error, self.z, self.p_value
        return *tested, *self.interval, self.odds_ratio, *self.odds_interval

    def __repr__(self) -> str:
        ends = f"{50 * (1 - self.level):g}%", f"{50 * (1 + self.level):g}%"
        titles = (
            "coefficient",
            "std. error",
            "t" if self.n_groups else "z",
            "p",
            *ends,
            "odds ratio",
            *ends,
        )
        cells, terms = np.stack(self._fields(), axis=-1), [*map(printable, self.terms)]
        width = max(map(len, terms))
        lines = [f"{self.total_weight:g} rows, {self.kind} standard errors"]
        if self.weights == "counts":
            lines.append("The weights were read as counts.")
        if self.weights == "sampling":
            lines = [f"The weights were read as sampling weights, with {self.kind} errors."]
        lines += self.goodness.lines(scaled=self.weights != "sampling")
        if self.profile is not None:
            lines.append("Firth's fit: intervals and p-values are from the penalised likelihood.")
            if np.isnan(self.p_value).any():
                lines.append(
                    "Where p is nan, the fit is a local optimum, and better without that term."
                )
        if self.n_groups:
            lines.append(
                f"{self.n_groups} groups, so t has {self.n_groups - 1} degrees of freedom."
            )
        if self.penalised:
            lines.append("The penalty shrinks the coefficients, and the intervals with them.")
        for column, name in enumerate(self.classes):
            lines += ["", printable(f"Class {name} against class {self.reference}")]
            lines.append(" " * width + "".join(f"{title:>12}" for title in titles))
            for term, values in zip(terms, cells[:, column]):
                lines.append(term.ljust(width) + "".join(f"{value:12.4g}" for value in values))
        return "\n".join(lines)


@public
def summary(
    result: Fit,
    x: Features | Source,
    y: Numbers | None = None,
    sample_weight: Numbers | None = None,
    offset: Numbers | None = None,
    *,
    kind: str = "classical",
    reference: int | str | None = None,
    weights: str | None = None,
    groups: Numbers | None = None,
    level: float = 0.95,
    profile: bool = True,
    feature_names: Sequence | None = None,
    class_names: Sequence | None = None,
    mesh: Mesh | None = None,
) -> Summary:
    """Coefficients with intervals at `level`, odds ratios and p-values, against a reference class.

    A data frame names its own features, and a fitted estimator its classes. `reference`, by
    default the first class, may be a name. The other arguments are those of `standard_errors`.
    Firth's fit gets `profile` intervals, which take some tens of fits for each coefficient.

    >>> from jax_linclass import fit
    >>> x, y = [[0.0], [0.0], [0.0], [1.0], [1.0], [1.0]], [0, 0, 1, 0, 1, 1]
    >>> summary(fit(x, y), x, y).odds_ratio.round(3)
    array([[0.5],
           [4. ]])
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}.")
    labels = getattr(result, "classes_", None)
    class_names = labels if class_names is None else class_names
    if feature_names is None:
        feature_names = getattr(result, "feature_names_in_", None)
    result, info, reading = inform(result, Batch(x, y, sample_weight, offset), weights, mesh)
    d, n_classes = info.data.n_features, info.data.n_classes
    if feature_names is None:
        feature_names = info.data.names or [f"x{j}" for j in range(d)]
    terms = ["bias", *map(str, feature_names)]
    classes = [*map(str, range(n_classes) if class_names is None else class_names)]
    if (len(terms) - 1, len(classes)) != (d, n_classes):
        raise ValueError(f"The model needs {d} feature names and {n_classes} class names.")

    reference = class_index(reference, classes if isinstance(reference, str) else labels) or 0
    own = own_covariance(info, kind, reading, groups)
    covariance = np.nan_to_num(in_users_units(info, own, reference))
    kind = "sandwich" if reading.weights == "sampling" else kind
    n_groups = None if groups is None else count_groups(info, groups)

    others = [c for c in range(n_classes) if c != reference and info.problem.prior[c] > 0]
    logits = np.eye(n_classes)[:, -len(info.theta) :]
    contrasts = logits[others] - logits[reference]
    shown = np.arange(-1 if result.bias else 0, d)  # the bias first
    covariance = covariance[:, shown][..., shown]
    covariance = np.einsum("ca,aibj,eb->icje", contrasts, covariance, contrasts, optimize=True)
    values = np.vstack(result.params).astype(np.float64)[shown] @ contrasts.T
    profiled = None
    if info.firth and profile:
        quantities = np.einsum("ca,im->icam", contrasts, np.eye(d + 1)[shown])
        profiled = profiles(info, quantities.reshape(-1, *info.theta.shape), level)
    return Summary(
        terms=terms[not result.bias :],
        classes=[classes[c] for c in others],
        reference=classes[reference],
        coefficient=values,
        standard_error=np.sqrt(np.maximum(np.einsum("icic->ic", covariance), 0), order="C"),
        level=level,
        kind=kind if groups is None else "cluster-robust",
        penalised=bool(np.any(result.l2)),
        weights=reading.weights if reading.weighted or weights else None,
        n_groups=n_groups,
        goodness=goodness(info, None if own is info.inverse else own, n_groups),
        covariance=covariance,
        profile=None if profiled is None else profiled.reshape(3, *values.shape),
    )
