"""Intervals and tests from the normal approximation or, given degrees of freedom, Student's."""

import math
import re
from collections.abc import Iterable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

LEAST_EIGENVALUE = 1e-10  # of a correlation matrix; below it, an estimate is tied to the others


class Test(NamedTuple):
    """`statistic` is a chi-squared."""

    statistic: float
    degrees_of_freedom: float
    p_value: float

    def __str__(self) -> str:
        freedom = f"{self.degrees_of_freedom:.4g} degree(s) of freedom"
        return f"chi-squared {self.statistic:.4g} on {freedom}, p = {self.p_value:.4g}"


def chi_squared(statistic: float, count: float) -> Test:
    from scipy.special import chdtrc

    return Test(float(statistic), count, float(chdtrc(count, statistic)) if count else math.nan)


def joint_test(values: np.ndarray, covariance: np.ndarray, n_groups: int | None) -> Test:
    """Wald's, that all these values are zero. With groups, its p-value is from F."""
    from scipy.special import fdtrc

    estimated = covariance.diagonal() > 0
    errors = np.sqrt(covariance.diagonal()[estimated])
    sizes, axes = np.linalg.eigh(covariance[estimated][:, estimated] / np.outer(errors, errors))
    if n_groups is not None and len(errors) >= n_groups:
        raise ValueError(f"{n_groups} groups are too few to test {len(errors)} weights at once.")
    kept = sizes > LEAST_EIGENVALUE
    statistic = np.sum((values[estimated] / errors @ axes[:, kept]) ** 2 / sizes[kept])
    test = chi_squared(statistic, count := int(kept.sum()))
    if n_groups is None or not count:
        return test
    return test._replace(p_value=float(fdtrc(count, freedom(n_groups), statistic / count)))


def places_of(terms: list[str], wanted: str | int | Iterable[str | int]) -> list[int]:
    """By name or place. A category's name stands for its dummies, as pandas, formulas and the
    command name them."""

    def places(name: str | int) -> list[int]:
        if isinstance(name, int | np.integer) and -len(terms) <= name < len(terms):
            return [int(name) % len(terms)]
        own = re.escape(str(name))
        for pattern in (rf"{own}(=.*)?", rf"({own}|C\({own}(,.*)?\))\[[^]]*\]", rf"{own}_.+"):
            if found := [i for i, term in enumerate(terms) if re.fullmatch(pattern, term)]:
                return found
        raise ValueError(f"{name!r} is none of the terms: {terms[:20]}{'...' * (len(terms) > 20)}.")

    wanted = [wanted] if isinstance(wanted, str | int | np.integer) else [*wanted]
    if not wanted:
        raise ValueError("Name at least one term to test.")
    return sorted({place for name in wanted for place in places(name)})


def freedom(n_groups: int | None) -> float:
    """Errors from G groups rest on G - 1 independent values."""
    return math.inf if n_groups is None else n_groups - 1


def interval(
    values: np.ndarray, errors: np.ndarray, level: float, freedom: float = math.inf
) -> tuple[np.ndarray, np.ndarray]:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}.")
    if freedom == math.inf:
        margin = NormalDist().inv_cdf((1 + level) / 2) * errors
    else:
        from scipy.special import stdtrit  # which is slow to import

        margin = stdtrit(freedom, (1 + level) / 2) * errors
    return values - margin, values + margin


@np.errstate(invalid="ignore", divide="ignore")
def p_value(values: np.ndarray, errors: np.ndarray, freedom: float = math.inf) -> np.ndarray:
    """Two-sided."""
    if freedom == math.inf:
        return np.vectorize(math.erfc, [float])(abs(values / errors) / math.sqrt(2))
    from scipy.special import stdtr

    return 2 * stdtr(freedom, -abs(values / errors))


@np.errstate(over="ignore")
def odds(log_odds: np.ndarray) -> np.ndarray:
    return np.exp(log_odds)
