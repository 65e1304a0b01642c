"""`summary`: the coefficient table that statisticians expect."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jax.sharding import Mesh

from jax_linclass.functions import wald
from jax_linclass.inference.spread import count_groups
from jax_linclass.inference.standard_errors import class_index, covariance_from, errors_from, inform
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
class Summary:
    """A table to print. Its arrays are (terms, classes), with the bias as the first term.

    Coefficients are log odds of each class in `classes` against `reference`. With an L2 penalty,
    `degrees_of_freedom` and so `aic` count the effective number of parameters. `weights` is how
    the row weights were read: "counts", "sampling", or None if there were none. With `n_groups`,
    intervals and p-values are from Student's t with one degree of freedom fewer.
    """

    terms: list[str]
    classes: list[str]
    reference: str
    coefficient: np.ndarray
    standard_error: np.ndarray
    level: float
    kind: str
    penalised: bool
    total_weight: float
    log_likelihood: float
    degrees_of_freedom: float
    weights: str | None
    n_groups: int | None = None

    @property
    def z(self) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.coefficient / self.standard_error

    @property
    def p_value(self) -> np.ndarray:
        return wald.p_value(self.coefficient, self.standard_error, wald.freedom(self.n_groups))

    @property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        return wald.interval(
            self.coefficient, self.standard_error, self.level, wald.freedom(self.n_groups)
        )

    @property
    def odds_ratio(self) -> np.ndarray:
        return wald.odds(self.coefficient)

    @property
    def aic(self) -> float:
        return 2 * (self.degrees_of_freedom - self.log_likelihood)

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
        lines = [
            f"{self.total_weight:g} rows, log-likelihood {self.log_likelihood:.4f}, "
            f"AIC {self.aic:.2f}, {self.kind} standard errors"
        ]
        if self.weights == "counts":
            lines.append("The weights were read as counts.")
        if self.weights == "sampling":  # whose scale, and so that of the likelihood, means nothing
            lines = [f"The weights were read as sampling weights, with {self.kind} errors."]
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
    feature_names: Sequence | None = None,
    class_names: Sequence | None = None,
    mesh: Mesh | None = None,
) -> Summary:
    """Coefficients with intervals at `level`, odds ratios and p-values, against a reference class.

    A data frame names its own features, and a fitted estimator its classes. `reference`, by
    default the first class, may be a name. The other arguments are those of `standard_errors`.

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
    errors = errors_from(covariance_from(info, kind, reading, reference, groups))
    kind = "sandwich" if reading.weights == "sampling" else kind
    values, spread = (np.vstack([b, w]).astype(np.float64) for w, b in (result.params, errors))
    if n_classes == 2:
        values, spread = np.c_[0 * values, values], np.c_[spread, spread]
    others = [c for c in range(n_classes) if c != reference and info.problem.prior[c] > 0]
    shown = slice(0 if result.bias else 1, None)
    return Summary(
        terms=terms[shown],
        classes=[classes[c] for c in others],
        reference=classes[reference],
        coefficient=(values[:, others] - values[:, [reference]])[shown].copy(),
        standard_error=spread[shown][:, others].copy(),
        level=level,
        kind=kind if groups is None else "cluster-robust",
        penalised=bool(np.any(result.l2)),
        total_weight=float(info.problem.total_weight),
        log_likelihood=info.log_likelihood,
        degrees_of_freedom=info.degrees_of_freedom,
        weights=reading.weights if reading.weighted or weights else None,
        n_groups=None if groups is None else count_groups(info, groups),
    )
